"""Top-label calibration errors over equal-width bins, from netcal.

A bin's gap is |accuracy - mean confidence|. Naeini, Cooper and Hauskrecht, "Obtaining Well
Calibrated Probabilities Using Bayesian Binning", 2015; CE as in Valdenegro-Toro, "I Find Your
Lack of Uncertainty in Computer Vision Disturbing", 2021.
"""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from uqbench import Floats, Metric, Outcomes, hookimpl

from ._calibrated import calibrated_gaps


class _BinnedGap(Metric):
    citation = "Naeini, Cooper and Hauskrecht 2015"
    needs = frozenset({"probability", "loss"})
    higher_is_better = False
    loss_kinds = frozenset({"binary"})

    def if_calibrated(self, outcomes: Outcomes, draws: int, rng: np.random.Generator) -> Floats:
        probability = outcomes.probability
        return self._combined(*calibrated_gaps(probability, _bins(outcomes), draws, rng))

    @abstractmethod
    def _combined(self, gaps: Floats, shares: Floats) -> Floats:
        """Reduce draws x bins gaps to one value for each draw."""

    def _netcal(self, measure: str, outcomes: Outcomes) -> float:
        # netcal is only right on float64 confidences in one column, against 0 or 1.
        confidence = np.array(outcomes.probability, dtype=np.float64)
        from netcal import metrics

        right = (outcomes.loss == 0).astype(np.int64)
        return float(getattr(metrics, measure)(bins=outcomes.bins).measure(confidence, right))


class Ce(_BinnedGap):
    """The sum of the gaps of the non-empty bins."""

    name = "ce"
    citation = "Valdenegro-Toro 2021, arXiv:2104.08188"

    def compute(self, outcomes: Outcomes) -> float:
        return self._netcal("ACE", outcomes) * int(np.count_nonzero(np.bincount(_bins(outcomes))))

    def _combined(self, gaps: Floats, shares: Floats) -> Floats:
        return np.asarray(gaps.sum(1))


class Ece(_BinnedGap):
    """The mean gap, with each bin weighted by its share of the samples."""

    name = "ece"

    def compute(self, outcomes: Outcomes) -> float:
        return self._netcal("ECE", outcomes)

    def _combined(self, gaps: Floats, shares: Floats) -> Floats:
        return gaps @ shares


class Mce(_BinnedGap):
    """The largest gap."""

    name = "mce"

    def compute(self, outcomes: Outcomes) -> float:
        return self._netcal("MCE", outcomes)

    def _combined(self, gaps: Floats, shares: Floats) -> Floats:
        return np.asarray(gaps.max(1))


def _bins(outcomes: Outcomes) -> NDArray[np.intp]:
    return np.linspace(0, 1, outcomes.bins + 1)[1:-1].searchsorted(outcomes.probability, "right")


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [Ce, Ece, Mce]
