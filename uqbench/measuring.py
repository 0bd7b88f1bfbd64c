"""Compute metrics from the rows of a split."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from uqbench.config import Config
from uqbench.data import OOD, is_labelled
from uqbench.errors import InputError, Skip, explain
from uqbench.metric import COLUMNS, Metric, Outcomes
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
        if task.loss_kind in metric.loss_kinds and (metric.family or metric.name in unique)
    ]
    ranking = {config.rank_by: "scorer"} | ({config.ood_rank_by: "ood"} if config.ood else {})
    chosen: dict[str, Metric] = {}
    for spec in (*specs, *ranking, *config.metric):
        for one in registry.expand(Metric, spec):
            name = one if isinstance(one, str) else getattr(one, "name", "")
            if name not in chosen:
                metric = chosen[name] = registry.create(Metric, one, config.metric.get(name))
                if task.loss_kind not in metric.loss_kinds:
                    raise InputError(f"the metric {name} does not apply to {task.name}")
    for name, scope in ranking.items():
        if (
            name not in chosen
            or chosen[name].scope != scope
            or chosen[name].higher_is_better is None
        ):
            key, what = ("rank_by", "scorers") if scope == "scorer" else ("ood_rank_by", "OOD sets")
            raise InputError(
                f"{key} must name one metric of {what} that has a direction, not {name!r}"
            )
    return list(chosen.values())


def measure(
    splits: Mapping[str, Samples],
    role: str,
    labels: Sequence[str],
    metrics: Sequence[Metric],
    bins: int,
) -> Iterator[Value]:
    """Compute the metrics of one split: the model's once, and the others for each of `labels`."""
    samples = splits[role] if is_labelled(role) else _mixed(splits["test"], splits[role])
    table = samples.table
    for label in ("", *labels):
        scope = "model" if not label else "scorer"
        if not is_labelled(role):
            scope = "ood" if label else ""
        names = {name: name for name in ("loss", "labels", "predictions", "ood")}
        names |= {name: f"{name}:{label}" for name in ("score", "probability")}
        outcomes = Outcomes(bins=bins, **{k: table[v] for k, v in names.items() if v in table})
        for metric in metrics:
            if metric.scope == scope:
                yield Value(label, metric.name, *_value(metric, outcomes, samples, names["score"]))


def with_group_means(results: pd.DataFrame, groups: Mapping[str, str]) -> pd.DataFrame:
    """Add the splits `ood:near` and `ood:far`: the mean over the OOD sets of each group."""
    grouped = results[results["split"].isin(groups)]
    if grouped.empty:
        return results
    grouped = grouped.assign(
        split=OOD + grouped["split"].map(groups),
        note=grouped["note"].where(grouped["value"].isna(), ""),
    )
    by_value = grouped.groupby(
        ["dataset", "split", "model", "scorer", "seed", "metric"], sort=False
    )
    means = by_value.agg(
        value=("value", lambda values: values.mean(skipna=False)), note=("note", "max")
    )
    return pd.concat([results, means.reset_index()], ignore_index=True)


def _mixed(test: Samples, outside: Samples) -> Samples:
    """Join the test samples and an OOD set into one stream, where accepting the latter is wrong."""
    tables = [test.table.assign(ood=False), outside.table.assign(ood=True, loss=1.0)]
    table = pd.concat([table.drop(columns=["id", "group"]) for table in tables], join="inner")
    return Samples(table, outside.problems | test.problems, test.notes)


def _value(metric: Metric, outcomes: Outcomes, samples: Samples, score: str) -> tuple[float, str]:
    own = f"metric:{metric.name}"
    problem = samples.problems.get(score) or samples.problems.get(own)
    if problem is None:
        try:
            if own in samples.table:
                outcomes = outcomes.extended(values=samples.table[own])
            elif own in samples.tallies:
                outcomes = outcomes.extended(tally=samples.tallies[own])
            value = float(metric.compute(outcomes))
        except Exception as error:
            problem = error
        else:
            if not math.isnan(value):
                return value, "; ".join(samples.notes.get(score, ()))
            problem = Skip("the metric is undefined here")
    return math.nan, explain(problem) if isinstance(problem, Skip) else FAILED + explain(problem)


def _reading_order(metric: type[Metric]) -> tuple[object, ...]:
    """The model's metrics, then ranking, calibration and families, with `@20` before `@100`."""
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(9), metric.name)
    scope = ("model", "scorer", "ood").index(metric.scope)
    return scope, metric.family, bool(metric.needs - COLUMNS), "probability" in metric.needs, name
