"""The plugin that turns per-sample outcomes into one number."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from uqbench.base.errors import Skip
from uqbench.base.plugin import Plugin
from uqbench.data.fields import Batch
from uqbench.kinds.task import LossKind
from uqbench.stats.resampled_curves import Blocks, Curves
from uqbench.stats.resampling import Counts
from uqbench.stats.risk_coverage import Curve, Floats

COLUMNS = frozenset({"loss", "labels", "predictions", "score", "probability", "ood", "size"})
"""The needs that arrive in `Outcomes`. Any other is a field for `Metric.per_sample`."""

Benchmark = Literal["scorers", "ssl"]
"""What a run ranks: scorers, or semi-supervised methods."""
_Of = Literal["loss", "ood", "oracle"]


class Outcomes:
    """Read-only arrays with one entry per sample, for one split and perhaps one scorer."""

    loss: Floats
    labels: NDArray[Any]
    predictions: NDArray[Any]
    score: Floats
    probability: Floats
    values: Floats
    """What the metric's own `per_sample` returned."""
    ood: NDArray[np.bool_]
    """For a metric of scope `ood`: which samples are the OOD set's. Their loss is 1."""
    size: Floats
    """For scope `sets`: the size of each set. `loss` is the share of the truth that it misses."""
    units: NDArray[np.intp]
    """For scope `sets`: the number of each sample's group, or else of the sample."""

    def __init__(self, *, bins: int = 15, tally: Any = None, **columns: Any) -> None:
        self.bins = bins
        self.tally = tally
        """The sum of what the metric's own `tally` returned."""
        self._columns = {name: np.asarray(column).view() for name, column in columns.items()}
        for column in self._columns.values():
            column.flags.writeable = False
        self._blocks: dict[_Of, Blocks] = {}
        self._curves: dict[str, tuple[Counts, Curves]] = {}

    def __getattr__(self, name: str) -> Any:
        if name == "probability" and name not in self._columns:
            raise Skip("the scorer gives no probability")
        if name.startswith("_") or name not in self._columns:
            raise AttributeError(f"the outcomes have no {name!r}")
        return self._columns[name]

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        """All its arrays, by name."""
        return dict(self._columns)

    @cached_property
    def curve(self) -> Curve:
        """The risk-coverage curve, sorted once for all metrics."""
        return Curve(self.score, self.loss)

    def curves(self, counts: Counts, of: _Of = "loss") -> Curves:
        """Return the curve of each resample: of the loss, of being OOD, or in the best order."""
        if of not in self._blocks:
            loss = self.ood.astype(float) if of == "ood" else self.loss
            self._blocks[of] = Blocks(-loss if of == "oracle" else self.score, loss)
        if of not in self._curves or self._curves[of][0] is not counts:
            self._curves[of] = counts, Curves(self._blocks[of], counts)
        return self._curves[of][1]

    def trace(self, counts: Counts) -> None:
        """Compute ahead, for new resamples, the curves that were asked of earlier ones."""
        for of in self._blocks:
            self.curves(counts, of)

    def release(self) -> None:
        """Free the curves of the latest resamples."""
        self._curves.clear()

    def extended(self, **more: Any) -> "Outcomes":
        """Add one metric's `values` or `tally`."""
        return Outcomes(bins=self.bins, **self._columns, **more)

    def repeated(self, counts: Counts) -> "Outcomes":
        """Repeat each sample as often as `counts` says."""
        columns: Mapping[str, Any] = {k: v.repeat(counts, axis=0) for k, v in self._columns.items()}
        return Outcomes(bins=self.bins, tally=self.tally, **columns)


class Metric(Plugin, ABC):
    """Subclasses set `name`, `needs` and `higher_is_better`, and implement `compute`."""

    needs: ClassVar[frozenset[str]] = frozenset({"score", "loss"})
    higher_is_better: ClassVar[bool | None] = None
    """None if neither direction is better; then nothing can be ranked by it."""
    scope: ClassVar[Literal["model", "scorer", "ood", "sets"]] = "scorer"
    """What the value belongs to: the model, a scorer, a scorer against an OOD set, or sets."""
    loss_kinds: ClassVar[frozenset[LossKind]] = frozenset({"binary", "bounded", "unbounded"})
    benchmark: ClassVar[Benchmark] = "scorers"
    """In `ssl` there is no loss, and `score` is minus the number of classes above the true one."""
    family: ClassVar[str] = ""
    """The metrics of a family also get a file of that name, in percent."""

    @abstractmethod
    def compute(self, outcomes: Outcomes) -> float:
        """Return the value, or raise `Skip` with the reason why there is none."""

    def per_sample(self, batch: Batch) -> Tensor:
        """Reduce the wide fields in `needs`, such as `logits`, to one number per sample."""
        raise NotImplementedError(f"implement per_sample to read {', '.join(self.needs - COLUMNS)}")

    def tally(self, batch: Batch, bins: int) -> Tensor | None:
        """In place of `per_sample`: return counts or sums, which are added up over the batches."""
        return None

    def join(self, earlier: Any, new: Any) -> Any:
        """Put a batch's tally together with that of the batches before it."""
        return earlier + new

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        """Compute the value for each row of `counts`, a resample. Override it only for speed."""
        values = np.full(len(counts), np.nan)
        for index, row in enumerate(counts):
            with suppress(Skip):
                values[index] = self.compute(outcomes.repeated(row))
        return values

    def if_wrong(self, count: int) -> float:
        """Return a likely `per_sample` of an error, for a split of `count` that has almost none.

        Without it the interval allows for nothing worse than the worst sample seen.
        """
        return np.nan

    def if_calibrated(self, outcomes: Outcomes, draws: int, rng: np.random.Generator) -> Floats:
        """Draw the values that perfectly calibrated probabilities would show.

        Implement it for a biased measure, which then gets that band in place of an interval.
        """
        raise NotImplementedError

    def exact_interval(self, outcomes: Outcomes) -> tuple[float, float] | None:
        """For scope `sets`: return a 95% interval, where resampling would give a wrong one."""
        return None

    @property
    def band(self) -> Literal["interval", "calibrated"] | None:
        """What stands beside the value. A sum over batches cannot be resampled."""
        if type(self).if_calibrated is not Metric.if_calibrated:
            return "calibrated"
        return "interval" if type(self).tally is Metric.tally else None
