"""The Python twins of the commands."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from uqbench.config import Config, load_config
from uqbench.data import ROLE_NAMES
from uqbench.errors import InputError
from uqbench.loading import load_dataset, load_predictions
from uqbench.matching import ID_NAMES
from uqbench.pipeline import run_pipeline
from uqbench.plan import Plan, make_plan
from uqbench.progress import showing_progress
from uqbench.result import Result, check_out
from uqbench.saved import title_of
from uqbench.settings import suggest
from uqbench.table import plain_name

DEFAULT_PRESET = "digits"
_ONLY_FOR_RUN = ("dataset", "model", "training", "splits", "split_seed")


def run(
    config: str | Path | None = None,
    *overrides: Mapping[str, Any],
    weights: str | Path | None = None,
    class_map: object = None,
    soft_labels: object = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Run the benchmark of a preset or a TOML file, and write it to `out` if that is given.

    With neither a config nor a dataset, the preset is `digits`. Every key of a config file is a
    keyword, such as `dataset`, `model`, `predictions`, `scorers` or `seeds`. `overrides` are
    tables of further settings, applied in order after the keywords.
    """
    if config is None and not any(map(_names_a_dataset, (settings, *overrides))):
        config = DEFAULT_PRESET
    if settings.get("predictions") is not None and (weights or settings.get("model") is not None):
        raise InputError("give either a model or its predictions, not both")
    shortcuts = _task_options(class_map=class_map, soft_labels=soft_labels)
    shortcuts["model"] = weights and {"weights": weights}
    plan = make_plan(load_config(config, settings, shortcuts, *overrides))
    return _carry_out(lambda: _run(plan), plan, out, overwrite=overwrite, progress=progress)


def evaluate(
    source: object = None,
    *overrides: Mapping[str, Any],
    probe: object = None,
    calibration: object = None,
    soft_labels: object = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **keywords: Any,
) -> Result:
    """Rank scorers on saved predictions; by default every installed one that they support.

    `source`, `probe` and `calibration` are each a file, a DataFrame or a dict of arrays. In place
    of `source`, pass the columns as keywords: `labels` with `logits`, `probs`, or `predictions`
    and `confidence`. Other keywords are config keys, such as `scorers` or `score_columns`.
    """
    keys = Config.model_fields.keys() - {"predictions"}
    arrays = {k: v for k, v in keywords.items() if k not in keys and hasattr(v, "__len__")}
    settings = {k: v for k, v in keywords.items() if k not in arrays}
    if (source is None) == (not arrays):
        unknown = f" These keywords are no settings: {', '.join(arrays)}" if arrays else ""
        raise InputError(
            f"give either a file or table, or arrays such as logits and labels.{unknown}"
        )
    if misplaced := [key for key in _ONLY_FOR_RUN if any(key in t for t in (settings, *overrides))]:
        raise InputError(f"{misplaced[0]} is a setting of run, not of evaluate")
    test = arrays or source
    plan = make_plan(
        load_config(
            None,
            {"scorers": [], "predictions": test},
            settings,
            _task_options(soft_labels=soft_labels),
            *overrides,
        )
    )
    usable = {*plan.task.column_names(), *ID_NAMES, *map(plain_name, plan.config.score_columns)}
    for key in arrays:
        if plain_name(key) not in usable:
            raise InputError(
                f"{key} is neither a known column nor a setting. {suggest(key, keys | usable)}"
            )
    given = {"probe": probe, "calibration": calibration, "test": test}

    def work() -> Result:
        return run_pipeline(plan, load_predictions(plan, given), title_of(test), "saved")

    return _carry_out(work, plan, out, overwrite=overwrite, progress=progress)


def _run(plan: Plan) -> Result:
    model = plan.model
    title = model.title if model else title_of(plan.config.predictions)
    if model and model.weights:
        title += f" ({model.weights.name})"
    return run_pipeline(plan, *load_dataset(plan), title)


def _names_a_dataset(settings: Mapping[str, Any]) -> bool:
    dataset = settings.get("dataset")
    return (
        bool({"name", *ROLE_NAMES} & dataset.keys())
        if isinstance(dataset, Mapping)
        else dataset is not None
    )


def _task_options(**options: object) -> dict[str, Any]:
    return {"task": {key: value for key, value in options.items() if value is not None}}


def _carry_out(
    work: Callable[[], Result],
    plan: Plan,
    out: str | Path | None,
    *,
    overwrite: bool,
    progress: bool,
) -> Result:
    if out is not None:
        tables = [f"{metric.family}.csv" for metric in plan.metrics if metric.family]
        check_out(Path(out).expanduser(), tables, overwrite=overwrite)
    with showing_progress(enabled=progress):
        result = work()
    if out is not None:
        result.save(out, overwrite=overwrite)
    return result
