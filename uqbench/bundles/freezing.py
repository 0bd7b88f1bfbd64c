"""The Python twin of `uqbench freeze`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from uqbench.base.errors import InputError
from uqbench.base.progress import showing_progress
from uqbench.bundles.writing import write_bundle
from uqbench.planning.config import load_config
from uqbench.planning.idle_settings import require_taken
from uqbench.planning.locations import data_folders
from uqbench.records.folders import check_writable
from uqbench.records.replay import adopt_stored, adopting, is_code, where_it_ran
from uqbench.records.runs import Run, one_run


def freeze(
    folder: str | Path,
    out: str | Path,
    *,
    dataset: object = None,
    model: object = None,
    weights: str | Path | None = None,
    plugins: Sequence[object] = (),
    withhold_labels: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Path:
    """Write a bundle of a run's splits and weights, which `run` takes in place of a config.

    `dataset` and `model` say which run is meant where `folder` has several. They and other config
    keys, such as `ood`, also hand over again what has moved or was a Python object. With
    `withhold_labels`, only `train` and `probe` keep their labels, IDs and order.
    """
    require_taken("freeze", settings)
    run = one_run(Path(folder).expanduser(), dataset, model)
    config, has_model = run.manifest.config, run.manifest.plugins.model
    if (weights or is_code(model)) and not has_model:
        raise InputError(f"{folder} is a run on saved predictions, so it takes no model or weights")
    if weights and not run.manifest.supplied:
        raise InputError(f"{folder} holds the weights that it trained; leave --weights out")
    settings["dataset"] = _handed_over(run, dataset)
    settings["model"] = weights and {"weights": Path(weights).expanduser().absolute()}
    given = {key: value for key, value in settings.items() if value is not None}
    out, code = Path(out).expanduser(), model if is_code(model) else None
    registry = adopting(plugins)
    with where_it_ran(run):
        stored = () if registry.adopted else config.plugins
        adopt_stored(registry, stored, run.manifest.origin.code, run.folder)
        dataset, ood = given.get("dataset", config.dataset), given.get("ood", config.ood)
        inputs = data_folders(registry, dataset, load_config(None, {"ood": ood}).ood)
    check_writable(out, inputs)
    with showing_progress(enabled=progress):
        write_bundle(run, out, given, code, plugins, withhold=withhold_labels, overwrite=overwrite)
    return out


def _handed_over(run: Run, dataset: object) -> object:
    """Return the data that `dataset` stands for, or None if it only says which run is meant."""
    if not isinstance(dataset, str | Path):
        return dataset
    # A folder here may well have the name of a built-in dataset: that of its results does.
    built_in = run.manifest.public and dataset == run.manifest.dataset
    path = Path(dataset).expanduser().absolute()
    return path if path.exists() and not built_in else None
