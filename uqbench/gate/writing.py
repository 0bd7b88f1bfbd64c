"""Write a gate's decisions to a file, and replace nothing but earlier decisions."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.errors import InputError
from uqbench.gate.deciding import COLUMNS, SET
from uqbench.records.folders import write_csv


def check_free(out: Path, *, overwrite: bool) -> None:
    """Refuse a place that is taken."""
    if out.exists() and not _holds_decisions(out):
        raise InputError(f"{out} exists, and is no table of decisions; choose another --out")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; choose another --out, or add --overwrite")


def write_decisions(decisions: pd.DataFrame, out: Path, *, overwrite: bool) -> None:
    """Write the table, with sets and lists as JSON. Masks go into an `.npz` beside it."""
    masks: dict[str, Any] = {}
    beside = out.with_suffix(".sets.npz")

    def as_text(row: int, found: Any) -> Any:
        if isinstance(found, np.ndarray):
            masks[key := f"row_{row}"] = found
            return key
        return None if found is None else json.dumps(found, ensure_ascii=False)

    if decisions["prediction"].map(lambda found: isinstance(found, list)).any():
        decisions = decisions.assign(prediction=[as_text(0, p) for p in decisions["prediction"]])
    if SET in decisions:
        decisions = decisions.assign(**{SET: [as_text(*one) for one in enumerate(decisions[SET])]})
    if masks and beside.exists() and not (overwrite and out.exists()):
        raise InputError(f"{beside} exists, where the masks would go; choose another --out")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as scratch:
        write_csv(decisions, Path(scratch, out.name))
        if masks:
            np.savez_compressed(Path(scratch, beside.name), **masks)
            Path(scratch, beside.name).replace(beside)
        Path(scratch, out.name).replace(out)


def _holds_decisions(path: Path) -> bool:
    """Tell an earlier table by its header. An empty file has nothing to lose."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(1000)
    return (
        not first or first.rstrip().removesuffix(f",{SET}".encode()) == ",".join(COLUMNS).encode()
    )
