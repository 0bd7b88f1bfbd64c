"""Tell the task from the data's keys, and put its defaults under the user's settings."""

import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from uqbench.config import Config, load_config
from uqbench.data import Dataset
from uqbench.errors import InputError
from uqbench.registry import Registry
from uqbench.table import plain_name
from uqbench.task import Task
from uqbench.weights import read_tensors

_UNSAID = "<unsaid>"
_HEAD = 1 << 16


def task_config(
    source: str | Path | None, *overrides: Mapping[str, Any], all_scorers: bool = False
) -> Config:
    """Load a config whose task, unless it names one, suits its dataset or its predictions.

    With `all_scorers`, a task that has no list of its own gets every installed one.
    """
    config = load_config(source, *overrides, under={"task": _UNSAID})
    registry, usual = Registry(config.plugins, config.block), load_config(None).task.name
    if (task := config.task.name) == _UNSAID:
        with suppress(InputError, OSError):  # Reading the data will name the cause.
            dataset = config.dataset and registry.create(Dataset, config.dataset)
            keys = dataset.keys() if dataset else keys_of(config.predictions)
            task = next((one.name for one in registry.installed(Task) if one.suits(keys)), usual)
        task = usual if task == _UNSAID else task
    usual_scorers: dict[str, Any] = {"scorers": []} if all_scorers else {}
    defaults = registry.create(Task, task).defaults
    return load_config(source, *overrides, under={**usual_scorers, **defaults, "task": task})


def keys_of(source: object) -> set[str]:
    """Peek at the plain names of a table's columns, without reading its values."""
    if isinstance(source, list):
        return {"json"}
    names: Any = source if isinstance(source, Mapping | pd.DataFrame) else ()
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        with suppress(ValueError, zipfile.BadZipFile):
            names = _names_in(path)
    return {plain_name(str(name)) for name in names}


def _names_in(path: Path) -> Any:
    match path.suffix.lower():
        case ".npz":
            with zipfile.ZipFile(path) as archive:
                return [name.removesuffix(".npy") for name in archive.namelist()]
        case ".parquet":
            from pyarrow import parquet

            return parquet.read_schema(path).names
        case ".safetensors" | ".pt" | ".pth":
            return content if isinstance(content := read_tensors(path), Mapping) else ()
        case ".json":
            return ["json"]
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(_HEAD).splitlines()
    # The header may have a title above it.
    rows = (re.split(r"[,;\t|]", line) for line in lines)
    return next((cells for cells in rows if sum(map(bool, cells)) > 1), ())
