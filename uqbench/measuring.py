"""Compute metrics from the rows of a split."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from uqbench.config import Config
from uqbench.errors import InputError, Skip, explain
from uqbench.metric import Metric, Outcomes
from uqbench.registry import Registry
from uqbench.samples import Samples
from uqbench.task import Task

FAILED = "failed: "


class Value(NamedTuple):
    """One number, or NaN and the reason. `scorer` is empty if the metric is the model's."""

    scorer: str
    metric: str
    value: float
    note: str


def choose_metrics(config: Config, registry: Registry, task: Task) -> list[Metric]:
    """Resolve the config's metrics, by default all that suit the task, and the one to rank by."""
    installed = sorted(registry.installed(Metric), key=_reading_order)
    unique = registry.names(Metric)
    specs: list[Any] = config.metrics or [
        metric.name
        for metric in installed
        if task.loss_kind in metric.loss_kinds and metric.name in unique
    ]
    chosen: dict[str, Metric] = {}
    for spec in (*specs, config.rank_by, *config.metric):
        for one in [m.name for m in installed if m.table and m.table == spec] or [spec]:
            name = one if isinstance(one, str) else getattr(one, "name", "")
            if name not in chosen:
                metric = chosen[name] = registry.create(Metric, one, config.metric.get(name))
                if task.loss_kind not in metric.loss_kinds:
                    raise InputError(f"the metric {name} does not apply to {task.name}")
    ranking = chosen.get(config.rank_by)
    if ranking is None or ranking.scope != "scorer" or not hasattr(ranking, "higher_is_better"):
        raise InputError(f"rank_by must name one metric of scorers, not {config.rank_by!r}")
    return list(chosen.values())


def measure(
    samples: Samples, labels: Sequence[str], metrics: Sequence[Metric], bins: int
) -> Iterator[Value]:
    """Compute the model's metrics once, and the others for each scorer in `labels`."""
    table = samples.table
    for label in ("", *labels):
        names = {name: name for name in ("loss", "labels", "predictions")}
        names |= {name: f"{name}:{label}" for name in ("score", "probability")}
        outcomes = Outcomes(bins=bins, **{k: table[v] for k, v in names.items() if v in table})
        for metric in metrics:
            if (metric.scope == "model") == (not label):
                yield Value(label, metric.name, *_value(metric, outcomes, samples, names["score"]))


def _value(metric: Metric, outcomes: Outcomes, samples: Samples, score: str) -> tuple[float, str]:
    own = f"metric:{metric.name}"
    problem = samples.problems.get(score) or samples.problems.get(own)
    if problem is None:
        try:
            if own in samples.table:
                outcomes = outcomes.with_values(samples.table[own].to_numpy())
            value = float(metric.compute(outcomes))
        except Exception as error:
            problem = error
        else:
            if not math.isnan(value):
                return value, "; ".join(samples.notes.get(score, ()))
            problem = Skip("the metric is undefined here")
    return math.nan, explain(problem) if isinstance(problem, Skip) else FAILED + explain(problem)


def _reading_order(metric: type[Metric]) -> tuple[object, ...]:
    """The model's metrics, then ranking, calibration and tables, with `@20` before `@100`."""
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(9), metric.name)
    return metric.scope, metric.table, "probability" in metric.needs, name
