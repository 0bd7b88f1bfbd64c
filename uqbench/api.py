"""The Python twins of the commands."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uqbench.config import load_config
from uqbench.data import Dataset
from uqbench.errors import InputError
from uqbench.pipeline import run_pipeline
from uqbench.plan import Plan, make_plan
from uqbench.progress import showing_progress
from uqbench.result import Result, check_out
from uqbench.splits import assign_roles

DEFAULT_PRESET = "digits"


def run(
    config: str | Path | None = None,
    *overrides: Mapping[str, Any],
    weights: str | Path | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Run the benchmark of a preset or a TOML file, and write it to `out` if that is given.

    With neither a config nor a dataset, the preset is `digits`.
    Every key of a config file is a keyword, such as `dataset`, `model`, `scorers` or `seeds`.
    `overrides` are tables of further settings, applied in order after the keywords.
    """
    if config is None and all(t.get("dataset") is None for t in (settings, *overrides)):
        config = DEFAULT_PRESET
    checkpoint = {"model": {"weights": weights}} if weights else {}
    plan = make_plan(load_config(config, settings, checkpoint, *overrides))
    return _carry_out(lambda: _run(plan), plan, out, overwrite=overwrite, progress=progress)


def _run(plan: Plan) -> Result:
    config = plan.config
    if config.dataset is None:
        raise InputError("the config names no dataset")
    dataset = plan.registry.create(Dataset, config.dataset)
    data = dataset.load(config.data_root)
    data = assign_roles(data, config.splits, config.split_seed, supplied=plan.supplied)
    assert plan.model
    return run_pipeline(plan, data, dataset.title, plan.model.title)


def _carry_out(
    work: Callable[[], Result],
    plan: Plan,
    out: str | Path | None,
    *,
    overwrite: bool,
    progress: bool,
) -> Result:
    if out is not None:
        tables = [f"{metric.table}.csv" for metric in plan.metrics]
        check_out(Path(out).expanduser(), tables, overwrite=overwrite)
    with showing_progress(enabled=progress):
        result = work()
    if out is not None:
        result.save(out, overwrite=overwrite)
    return result
