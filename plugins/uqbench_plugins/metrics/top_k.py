"""The accuracy of a semi-supervised method."""

from typing import ClassVar

import numpy as np

from uqbench import Counts, Floats, Metric, Outcomes, hookimpl

from ._means import resampled_mean


class Top1(Metric):
    """The share of test images whose true class is the likeliest."""

    name = "top1"
    needs = frozenset({"score"})
    higher_is_better = True
    benchmark = "ssl"
    k: ClassVar[int] = 1

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.mean(-outcomes.score < self.k))

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return resampled_mean(-outcomes.score < self.k, counts)


class Top5(Top1):
    """The share of test images whose true class is among the five likeliest."""

    name = "top5"
    k = 5


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [Top1, Top5]
