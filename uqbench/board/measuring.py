"""Compute metrics from the rows of a split."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from uqbench.base.crashes import running
from uqbench.base.errors import Skip, explain
from uqbench.data.dataset import is_labelled
from uqbench.kinds.metric import COLUMNS, Metric, Outcomes
from uqbench.kinds.scorer import FALLBACK
from uqbench.scoring.score_table import METRIC, PROBABILITY, SCORE, ScoreTable

FAILED = "failed: "
RESULTS = ["dataset", "split", "model", "scorer", "seed", "metric", "value", "note"]


class Value(NamedTuple):
    """One number, or NaN and the reason. `scorer` is empty if the metric is the model's."""

    scorer: str
    metric: Metric
    value: float
    note: str
    outcomes: Outcomes | None = None
    """What the number was computed from."""

    @property
    def key(self) -> tuple[str, str]:
        """What it shares with the other seeds' values."""
        return self.scorer, self.metric.name


def measure(
    splits: Mapping[str, ScoreTable],
    role: str,
    aliases: Sequence[str],
    metrics: Sequence[Metric],
    bins: int,
) -> Iterator[Value]:
    """Compute the metrics of one split: the model's once, and the others for each of `aliases`."""
    samples = splits[role] if is_labelled(role) else _mixed(splits["test"], splits[role])
    table = samples.table
    for alias in ("", *aliases):
        scope = "model" if not alias else "scorer"
        if not is_labelled(role):
            scope = "ood" if alias else ""
        names = {name: name for name in ("loss", "labels", "predictions", "ood")}
        names |= {"score": SCORE + alias, "probability": PROBABILITY + alias}
        outcomes = Outcomes(bins=bins, **{k: table[v] for k, v in names.items() if v in table})
        for metric in metrics:
            if metric.scope == scope:
                yield _value(alias, metric, outcomes, samples)


def group_means(results: pd.DataFrame, split: str) -> pd.DataFrame:
    """Average the results of several OOD sets into one split, such as `ood:near`."""
    told = results["value"].isna() | results["note"].str.contains(FALLBACK, regex=False)
    results = results.assign(split=split, note=results["note"].where(told, ""))
    by_value = results.groupby(list(results.columns.drop(["value", "note"])), sort=False)
    means = by_value.agg(
        value=("value", lambda values: values.mean(skipna=False)),
        note=("note", lambda notes: "; ".join(dict.fromkeys(filter(None, notes)))),
    )
    return means.reset_index()


def _mixed(test: ScoreTable, outside: ScoreTable) -> ScoreTable:
    """Join the test samples and an OOD set into one stream, where accepting the latter is wrong."""
    tables = [test.table.assign(ood=False), outside.table.assign(ood=True, loss=1.0)]
    table = pd.concat([table.drop(columns=["id", "group"]) for table in tables], join="inner")
    return ScoreTable(table, outside.problems | test.problems, test.notes)


def _value(alias: str, metric: Metric, outcomes: Outcomes, samples: ScoreTable) -> Value:
    own, score = METRIC + metric.name, SCORE + alias
    problem = samples.problems.get(score) or samples.problems.get(own) or samples.stale.get(own)
    reduced = own in samples.table or own in samples.tallies
    if problem is None and not reduced and metric.needs - COLUMNS:
        if metric.name in samples.settled:
            return Value(alias, metric, samples.settled[metric.name], "")
        problem = Skip("it needs the model's outputs, and the run did not compute it")

    def extended() -> Outcomes:
        if own in samples.table:
            return outcomes.extended(values=samples.table[own])
        return outcomes.extended(tally=samples.tallies[own]) if reduced else outcomes

    return value_of(alias, metric, problem or extended, samples.notes.get(score, ()))


def value_of(
    alias: str, metric: Metric, given: Callable[[], Outcomes] | Exception, notes: Sequence[str]
) -> Value:
    """Compute a metric from the outcomes that are `given`, or say why it has no value."""
    if isinstance(given, Exception):
        problem = given
    else:
        try:
            with running(f"the metric {metric.name}", metric):
                value = float(metric.compute(outcomes := given()))
        except Exception as error:
            problem = error
        else:
            if not math.isnan(value):
                return Value(alias, metric, value, "; ".join(notes), outcomes)
            problem = Skip("the metric is undefined here")
    reason = explain(problem) if isinstance(problem, Skip) else FAILED + explain(problem)
    return Value(alias, metric, math.nan, reason)
