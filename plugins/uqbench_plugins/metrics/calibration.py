"""Top-label calibration errors over equal-width bins, from netcal.

A bin's gap is |accuracy - mean confidence|. Naeini, Cooper and Hauskrecht, "Obtaining Well
Calibrated Probabilities Using Bayesian Binning", 2015; CE as in Valdenegro-Toro, "I Find Your
Lack of Uncertainty in Computer Vision Disturbing", 2021.
"""

from typing import ClassVar

import numpy as np

from uqbench import Floats, Metric, Outcomes, hookimpl

from ._calibrated import BinnedGap


class _EqualWidth(BinnedGap):
    citation = "Naeini, Cooper and Hauskrecht 2015"
    measure: ClassVar[str]
    """The class in `netcal.metrics`."""

    def compute(self, outcomes: Outcomes) -> float:
        from netcal import metrics

        # netcal is only right on float64 confidences in one column, against 0 or 1.
        confidence = np.array(outcomes.probability, dtype=np.float64)
        right = (outcomes.loss == 0).astype(np.int64)
        return float(getattr(metrics, self.measure)(bins=outcomes.bins).measure(confidence, right))


class Ce(_EqualWidth):
    """Calibration error: the gaps between confidence and accuracy, summed over non-empty bins."""

    name = "ce"
    citation = "Valdenegro-Toro 2021, arXiv:2104.08188"
    measure = "ACE"

    def compute(self, outcomes: Outcomes) -> float:
        return super().compute(outcomes) * len(np.unique(self._bins(outcomes)))

    def _combined(self, gaps: Floats, shares: Floats) -> Floats:
        return np.asarray(gaps.sum(1))


class Ece(_EqualWidth):
    """Expected calibration error: the mean gap between confidence and accuracy.

    Each bin of confidence is weighted by its share of the samples.
    """

    name = "ece"
    measure = "ECE"


class Mce(_EqualWidth):
    """Maximum calibration error: the largest gap between confidence and accuracy in a bin."""

    name = "mce"
    measure = "MCE"

    def _combined(self, gaps: Floats, shares: Floats) -> Floats:
        return np.asarray(gaps.max(1))


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [Ce, Ece, Mce]
