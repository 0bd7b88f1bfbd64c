"""Top-label calibration errors over equal-width bins, from netcal.

A bin's gap is |accuracy - mean confidence|. Naeini, Cooper and Hauskrecht, "Obtaining Well
Calibrated Probabilities Using Bayesian Binning", 2015; CE as in Valdenegro-Toro, "I Find Your
Lack of Uncertainty in Computer Vision Disturbing", 2021.
"""

import numpy as np

from uqbench import Metric, Outcomes, hookimpl


class _BinnedGap(Metric):
    citation = "Naeini, Cooper and Hauskrecht 2015"
    needs = frozenset({"probability", "loss"})
    higher_is_better = False
    loss_kinds = frozenset({"binary"})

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
        counts, _ = np.histogram(outcomes.probability, np.linspace(0, 1, outcomes.bins + 1))
        return self._netcal("ACE", outcomes) * int(np.count_nonzero(counts))


class Ece(_BinnedGap):
    """The mean gap, with each bin weighted by its share of the samples."""

    name = "ece"

    def compute(self, outcomes: Outcomes) -> float:
        return self._netcal("ECE", outcomes)


class Mce(_BinnedGap):
    """The largest gap."""

    name = "mce"

    def compute(self, outcomes: Outcomes) -> float:
        return self._netcal("MCE", outcomes)


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [Ce, Ece, Mce]
