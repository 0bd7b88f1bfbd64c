"""The Python twins of the commands."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from uqbench.base.crashes import watching
from uqbench.base.errors import InputError
from uqbench.base.helper_modules import drop_aliases
from uqbench.base.paths import cache_folder
from uqbench.base.progress import showing_progress
from uqbench.base.settings import suggest
from uqbench.board.presenters import Presenters
from uqbench.board.result import Result
from uqbench.formats.table import GROUP_NAMES, Table, plain_name
from uqbench.planning.config import Config
from uqbench.planning.idle_settings import require_taken, require_used
from uqbench.planning.locations import files_among, inputs_of
from uqbench.planning.plan import make_ssl_plan
from uqbench.planning.predictions import npy_path
from uqbench.records.folders import Out, check_results
from uqbench.records.runs import RUNS
from uqbench.running.commands import names_a_dataset, plan_matrix, plan_run, plan_saved
from uqbench.running.leaderboards import OF_SEVERAL
from uqbench.running.pipeline import run_pipeline
from uqbench.running.preview import preview
from uqbench.running.seeds import Work
from uqbench.scoring.loading import load_predictions

DEFAULT_SSL_PRESET = "ssl-digits"


def run(
    config: str | Path | None = None,
    *overrides: Mapping[str, Any],
    weights: str | Path | None = None,
    class_map: object = None,
    soft_labels: object = None,
    out: Out = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Run the benchmark of a preset, a TOML file or a bundle, and write it to any `out`.

    With neither a config nor a dataset, the preset is `digits`. Every key of a config file is a
    keyword, such as `dataset`, `model`, `predictions`, `scorers` or `seeds`. `overrides` are
    tables of further settings, applied in order after the keywords.
    """
    works = plan_run(config, settings, _shortcuts(weights, class_map, soft_labels), *overrides)
    return _carry_out(works, out, overwrite=overwrite, progress=progress)


def dry_run(
    config: str | Path | None = None,
    *overrides: Mapping[str, Any],
    weights: str | Path | None = None,
    class_map: object = None,
    soft_labels: object = None,
    **settings: Any,
) -> pd.DataFrame:
    """List the jobs that `run` would carry out, and what the cache has of each."""
    return preview(
        plan_run(config, settings, _shortcuts(weights, class_map, soft_labels), *overrides)
    )


def ssl(
    config: str | Path | None = None,
    *overrides: Mapping[str, Any],
    methods: object = None,
    labels: float | None = None,
    steps: int | None = None,
    out: Out = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Run the semi-supervised benchmark. With neither a config nor a dataset, it is on digits.

    `methods`, `labels` and `steps` are the keys of the `ssl` table; other keywords are as in `run`.
    """
    protocol = {"methods": methods, "labels": labels, "steps": steps}
    tables = (settings, {"ssl": {k: v for k, v in protocol.items() if v is not None}}, *overrides)
    require_taken("ssl", *tables)
    if config is None and not any(map(names_a_dataset, tables)):
        config = DEFAULT_SSL_PRESET
    works = plan_matrix(config, tables, make_ssl_plan)
    return _carry_out(works, out, overwrite=overwrite, progress=progress)


def evaluate(
    source: object = None,
    *overrides: Mapping[str, Any],
    probe: object = None,
    calibration: object = None,
    probe_labels: object = None,
    calibration_labels: object = None,
    annotations: object = None,
    class_map: object = None,
    soft_labels: object = None,
    out: Out = None,
    overwrite: bool = False,
    progress: bool = True,
    **keywords: Any,
) -> Result:
    """Rank scorers on saved predictions; by default every installed one that they support.

    `source`, `probe` and `calibration` are each a file, a DataFrame or a dict of arrays. In place
    of `source`, pass the columns as keywords: `labels` with `logits`, `probs`, or `predictions`
    and `confidence`. Other keywords are config keys, such as `scorers` or `score_columns`.
    Beside an `.npy` file, `labels`, `probe_labels` or `calibration_labels` gives its labels.
    """
    keys = Config.model_fields.keys() - {"predictions"}
    labels = {"probe": probe_labels, "calibration": calibration_labels}
    labels["test"] = None if source is None else keywords.pop("labels", None)
    arrays = {k: v for k, v in keywords.items() if k not in keys and _is_column(v)}
    settings = {k: v for k, v in keywords.items() if k not in arrays}
    if (source is None) == (not arrays):
        unknown = f" These keywords are no settings: {', '.join(arrays)}" if arrays else ""
        raise InputError(
            f"give either a file or table, or arrays such as logits and labels.{unknown}"
        )
    require_taken("evaluate", settings, *overrides)
    given = {"test": arrays or source, "probe": probe, "calibration": calibration}
    shortcuts = _shortcuts(None, class_map, soft_labels)
    if annotations is not None:
        shortcuts["task"] = (shortcuts["task"] or {}) | {
            "annotations": annotations
            if isinstance(annotations, Mapping)
            else {"test": annotations}
        }
    with watching(cache_folder()):
        plan, given = plan_saved(given, labels, settings, shortcuts, *overrides)
    require_used([plan], {}, settings, *overrides)
    usable = {
        *plan.task.column_names(),
        *Table.ID_NAMES,
        *GROUP_NAMES,
        *map(plain_name, plan.config.score_columns),
    }
    for key in arrays:
        if plain_name(key) not in usable:
            raise InputError(
                f"{key} is neither a known column nor a setting. {suggest(key, keys | usable)}"
            )
    work = Work(plan, partial(load_predictions, given=given))
    files = files_among(list(given.values()))
    return _carry_out([work], out, *files, overwrite=overwrite, progress=progress)


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") or bool(npy_path(value))


def _shortcuts(weights: object, class_map: object, soft_labels: object) -> dict[str, Any]:
    task = {"class_map": class_map, "soft_labels": soft_labels}
    task = {key: value for key, value in task.items() if value is not None}
    return {"task": task or None, "model": weights and {"weights": weights}}


def _carry_out(
    works: Sequence[Work], out: Out, *files: Path, overwrite: bool, progress: bool
) -> Result:
    plan = works[0].plan
    inputs = [*files, *(path for work in works for path in inputs_of(work.plan))]
    tables = [metric.family for work in works for metric in work.plan.metrics]
    tables += [*(OF_SEVERAL if len(works) > 1 else ()), *(["rounds"] if plan.learners else ())]
    tables += ["sets"] if any(work.plan.sets for work in works) else []
    with watching(cache_folder()):
        presenters = Presenters().add_installed(plan.config, plan.registry, tables)
    names = [RUNS if len(works) > 1 else "samples", *presenters.files]
    check_results(out, names, overwrite=overwrite, inputs=inputs)
    with showing_progress(enabled=progress):
        result = replace(run_pipeline(works), inputs=inputs, presenters=presenters)
    return _saved(result, out, overwrite=overwrite)


def _saved(result: Result, out: Out, *, overwrite: bool) -> Result:
    if out is not None:
        result.save(out, overwrite=overwrite)
    drop_aliases()
    return result
