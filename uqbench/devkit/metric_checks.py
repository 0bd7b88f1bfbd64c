"""Check that a metric keeps the contract."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.errors import Skip
from uqbench.board.sets import with_values
from uqbench.devkit.findings import Finding, expect, run_checks
from uqbench.devkit.problem import Problem
from uqbench.kinds.metric import Metric, Outcomes
from uqbench.scoring.score_table import METRIC, score_split
from uqbench.scoring.scorer_runner import ScorerRunner

_RESAMPLES = 8
_OOD_SHARE = 0.3


def examine_metric(spec: Any, problem: Problem) -> list[Finding]:
    """Run every check on a metric's class or name."""
    options = problem.config.metric.get(getattr(spec, "name", spec))
    exam = _Exam(problem.registry.create(Metric, spec, options), problem)
    checks = {
        "value": exam.value,
        "direction": exam.direction,
        "determinism": exam.determinism,
        "row order": exam.row_order,
        "batch size": exam.batch_size,
        "weighted": exam.weighted,
    }
    return run_checks(checks)


class _Exam:
    def __init__(self, metric: Metric, problem: Problem) -> None:
        self.metric, self.problem, self.plan = metric, problem, problem.plan()
        problem.prepare()

    @cached_property
    def outcomes(self) -> Outcomes:
        task, metric = self.plan.task, self.metric
        if metric.benchmark != "scorers":
            raise Skip("it is for semi-supervised runs")
        if not (metric.serves(task.name) and task.loss_kind in metric.loss_kinds):
            raise Skip(f"it is not for {task.name}")
        return self._outcomes(None)

    @cached_property
    def usual(self) -> float:
        return float(self.metric.compute(self.outcomes))

    def value(self) -> str:
        if np.isnan(self.usual):
            raise Skip("it is undefined here")
        expect(np.isfinite(self.usual), "it is infinite on ordinary outcomes")
        return f"{self.usual:.4g} on {len(self.outcomes.loss)} samples"

    def direction(self) -> str:
        higher, columns = self.metric.higher_is_better, self.outcomes.columns
        if higher is None:
            raise Skip("it has no higher_is_better, so nothing can be ranked by it")
        if "score" in columns:
            what, good = "a good scorer and its reverse", self.usual
            flipped = {"score": -columns["score"], "probability": 1 - columns["probability"]}
            bad = self._computed(columns | flipped)
        else:
            what, low = "good predictions and bad ones", columns["loss"] < columns["loss"].mean()
            good, bad = self._of_rows(low), self._of_rows(~low)
        if not (good < bad or bad < good):
            raise Skip(f"it does not tell apart {what}")
        found = f"{what} get {good:.4g} and {bad:.4g}"
        expect((good > bad) == higher, f"{found}, yet higher_is_better is {higher}")
        return found

    def determinism(self) -> str:
        expect(self._computed(self.outcomes.columns) == self.usual, "two calls gave two values")
        return "the same outcomes give the same value"

    def row_order(self) -> str:
        loss = self.outcomes.loss
        for rows in (np.argsort(loss), np.argsort(-loss)):
            changed = "the value changes with the order of the rows; average over tied scores"
            expect(_close(self._of_rows(rows), self.usual), changed)
        return "no effect, even among tied scores" if "score" in self.outcomes.columns else "none"

    def batch_size(self) -> str:
        if self.outcomes.tally is None and "values" not in self.outcomes.columns:
            return "it reads no batches"
        value = self.metric.compute(self._outcomes(7))
        expect(np.isclose(value, self.usual, 1e-3, 1e-5), "the value changes in batches of 7")
        return "no effect"

    def weighted(self) -> str:
        if type(self.metric).weighted is Metric.weighted:
            return "it has no weighted form, so each resample calls compute"
        size = len(self.outcomes.loss)
        drawn = np.random.default_rng(1).multinomial(size, np.full(size, 1 / size), _RESAMPLES)
        counts = drawn.astype(np.int32)
        fast = np.asarray(self.metric.weighted(self.outcomes, counts))
        expect(fast.shape == (_RESAMPLES,), "it must return one value for each row of counts")
        repeated = Metric.weighted(self.metric, self.outcomes, counts)
        gap = f"weighted is up to {abs(fast - repeated).max():.3g} from compute on repeated rows"
        expect(_close(fast, repeated), gap)
        return "equals compute on repeated rows"

    def _outcomes(self, batch_size: int | None) -> Outcomes:
        """Take the model's real outcomes, and make up a scorer for them."""
        plan, own = self.plan, METRIC + self.metric.name
        source = self.problem.source(plan)
        source = replace(source, batch_size=batch_size or source.batch_size)
        runner = ScorerRunner([], source, plan.find_model)
        scored = score_split(runner, "test", [self.metric], plan.config.bins)
        if own in scored.problems:
            raise scored.problems[own]
        table = scored.table.rename(columns={own: "values"})
        table = table.filter(["loss", "labels", "predictions", "values"])
        if self.metric.scope == "sets":
            return with_values(_of_sets(table), self.metric)
        if self.metric.scope != "model":
            table = _with_scorer(table, ood=self.metric.scope == "ood")
        columns = {str(name): table[name] for name in table}
        return Outcomes(bins=plan.config.bins, tally=scored.tallies.get(own), **columns)

    def _of_rows(self, rows: Any) -> float:
        return self._computed({name: one[rows] for name, one in self.outcomes.columns.items()})

    def _computed(self, columns: dict[str, Any]) -> float:
        outcomes = Outcomes(bins=self.outcomes.bins, tally=self.outcomes.tally, **columns)
        return float(self.metric.compute(outcomes))


def _with_scorer(table: pd.DataFrame, *, ood: bool) -> pd.DataFrame:
    """Add scores that are good, calibrated and often tied."""
    rng = np.random.default_rng(0)
    if ood:
        outside = rng.random(len(table)) < _OOD_SHARE
        table = table.drop(columns=["labels", "predictions"], errors="ignore")
        table = table.assign(ood=outside, loss=table["loss"].mask(outside, 1.0))
    good = table["loss"] < table["loss"].mean()
    score = (rng.normal(size=len(table)) + 2 * good).mul(2).round()
    return table.assign(score=score, probability=good.groupby(score).transform("mean"))


def _of_sets(table: pd.DataFrame) -> Outcomes:
    """Make up sets that miss where the model errs most, and are larger there."""
    missed, rows = (table["loss"] > table["loss"].mean()).to_numpy(float), np.arange(len(table))
    size = (1 + rows % 3) * (1 + 4 * missed)
    labels: dict[str, Any] = {"labels": table["labels"]} if "labels" in table else {}
    return Outcomes(loss=missed, size=size, units=rows, **labels)


def _close(one: Any, other: Any) -> bool:
    return bool(np.allclose(one, other, 1e-5, 1e-8, equal_nan=True))
