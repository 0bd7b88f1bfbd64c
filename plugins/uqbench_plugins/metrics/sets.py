"""How often prediction sets hold the truth, and how large they are."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from uqbench import Batch, Counts, Floats, Metric, Outcomes, Skip, hookimpl

from ._means import Mean, resampled_mean

_TAIL = 0.025
_OF_CLASSES = frozenset({"classification"})


class _SetMean(Mean):
    scope: ClassVar[Any] = "sets"
    needs = frozenset({"size"})


class SetCoverage(_SetMean):
    """The share of sets that hold the truth. For pixels or labels, the mean share that they hold.

    It should be at least the promised coverage. Images without any label do not count.
    """

    name = "set_coverage"
    needs = frozenset({"loss"})

    def per_sample(self, batch: Batch) -> Tensor:
        return 1 - batch.loss

    def compute(self, outcomes: Outcomes) -> float:
        if np.isnan(outcomes.values).all():
            raise Skip("no sample has anything to cover")
        return float(np.nanmean(outcomes.values))

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        counted = ~np.isnan(outcomes.values)
        with np.errstate(invalid="ignore"):
            return resampled_mean(outcomes.values[counted], counts[:, counted])


class SetSize(_SetMean):
    """The mean size of a set: classes, classes per pixel, or the width of an interval."""

    name = "set_size"
    higher_is_better = False

    def per_sample(self, batch: Batch) -> Tensor:
        size: Tensor = batch.size
        return size


class EmptySets(_SetMean):
    """The share of sets that hold no class."""

    name = "set_empty"
    tasks = _OF_CLASSES
    _count = 0

    def per_sample(self, batch: Batch) -> Tensor:
        found: Tensor = batch.size == self._count
        return found.double()


class SingleSets(EmptySets):
    """The share of sets that hold exactly one class."""

    name = "set_single"
    higher_is_better = True
    _count = 1


class WorstClass(Metric):
    """The coverage of the true class that is covered least often.

    By chance alone it lies below the mean, the more so with few samples. Its interval allows for
    that, as resampling would not.
    """

    name = "set_worst_class"
    scope = "sets"
    tasks = _OF_CLASSES
    needs = frozenset({"loss", "labels"})
    higher_is_better: ClassVar[bool | None] = True

    def compute(self, outcomes: Outcomes) -> float:
        return float(self._shares(outcomes)[0].min())

    def exact_interval(self, outcomes: Outcomes) -> tuple[float, float]:
        """Join Clopper-Pearson bounds. The upper end takes them all to hold, and the lower, one."""
        from scipy.special import betaincinv

        shares, counts = self._shares(outcomes)
        held, missed = shares * counts, (1 - shares) * counts
        low = np.where(held > 0, betaincinv(held, missed + 1, _TAIL), 0)
        high = np.where(missed > 0, betaincinv(held + 1, missed, 1 - _TAIL / len(shares)), 1)
        return float(low.min()), float(high.min())

    def _strata(self, outcomes: Outcomes) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        """Return the rows that count, and what parts them."""
        return np.ones(len(outcomes.loss), bool), outcomes.labels

    def _shares(self, outcomes: Outcomes) -> tuple[Floats, Floats]:
        """Return each stratum's coverage, and its effective number of groups or samples."""
        rows, strata = self._strata(outcomes)
        codes, units = np.unique_inverse(strata[rows]).inverse_indices, outcomes.units[rows]
        sizes, width = np.bincount(codes), units.max() + 1
        pairs, together = np.unique_counts(codes * width + units)
        shares = 1 - np.bincount(codes, outcomes.loss[rows]) / sizes
        return shares, sizes**2 / np.bincount(pairs // width, together**2)


class _BySize(WorstClass):
    needs = frozenset({"loss", "size"})
    higher_is_better = None
    sizes: ClassVar[tuple[float, float]]

    def _strata(self, outcomes: Outcomes) -> tuple[NDArray[np.bool_], NDArray[Any]]:
        rows = (self.sizes[0] <= outcomes.size) & (outcomes.size <= self.sizes[1])
        if not rows.any():
            raise Skip("no set has this size")
        return rows, rows


def _by_size(name: str, least: float, most: float) -> type[Metric]:
    about = f"The coverage of the sets of size {name}."
    members = {"name": f"set_coverage@{name}", "sizes": (least, most), "__doc__": about}
    return type("CoverageBySize", (_BySize,), members | {"__module__": __name__})


_SIZES = {"1": (1, 1), "2-3": (2, 3), "4-10": (4, 10), "11+": (11, np.inf)}
_BY_SIZE = [_by_size(name, *ends) for name, ends in _SIZES.items()]


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [SetCoverage, SetSize, EmptySets, SingleSets, WorstClass, *_BY_SIZE]
