"""What follows from deferring each whole percentage of the inputs."""

from collections.abc import Sequence

import numpy as np

from uqbench.stats.risk_coverage import Curve, Floats

PERCENTS = np.arange(100)


class Deferral:
    """Means over the seeds. At index p of each array, the least trusted p% are deferred.

    Inputs that tie with a threshold are accepted by lot, as in all ranking metrics.
    """

    def __init__(self, scores: Sequence[Floats], losses: Sequence[Floats]) -> None:
        self._scores, self.size = scores, len(scores[0])
        self.accepted = -(-(100 - PERCENTS) * self.size // 100)
        totals = [Curve(s, loss).total for s, loss in zip(scores, losses, strict=True)]
        self.left: Floats = np.mean([total[self.accepted - 1] for total in totals], 0)
        """The summed loss of the accepted, which for a classifier is their number of errors."""
        self.risk: Floats = self.left / self.accepted
        self.caught: Floats = 1 - self.left / (self.left[0] or np.nan)
        """The share of the summed loss that is deferred."""

    def thresholds(self, seed: int = 0) -> Floats:
        """Return the lowest accepted score. Seeds differ in scale, so each has its own."""
        return np.asarray(np.sort(self._scores[seed])[self.size - self.accepted])

    def chances(self, percent: int, seed: int = 0) -> Floats:
        """Return the probability that each input is accepted."""
        thresholds, lots = self._lots(seed)
        score = self._scores[seed]
        tied, above = score == thresholds[percent], score > thresholds[percent]
        return np.asarray(np.where(tied, lots[percent], above))

    def passing(self, others: Sequence[Floats]) -> Floats:
        """Return the share of other inputs, with scores for each seed, that is accepted."""
        shares = []
        for seed, other in enumerate(others):
            thresholds, lots = self._lots(seed)
            above, equal = _above_and_equal(other, thresholds)
            shares.append((above + lots * equal) / len(other))
        return np.asarray(np.mean(shares, 0))

    def _lots(self, seed: int) -> tuple[Floats, Floats]:
        thresholds = self.thresholds(seed)
        above, equal = _above_and_equal(self._scores[seed], thresholds)
        return thresholds, (self.accepted - above) / equal


def _above_and_equal(scores: Floats, thresholds: Floats) -> tuple[Floats, Floats]:
    rising = np.sort(scores)
    below, up_to = rising.searchsorted(thresholds), rising.searchsorted(thresholds, "right")
    return (len(scores) - up_to).astype(float), (up_to - below).astype(float)
