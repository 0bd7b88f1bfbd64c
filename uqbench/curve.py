"""The risk-coverage curve that every ranking metric reads."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Curve:
    """Losses in order of falling score, averaged over all orders of tied samples."""

    def __init__(self, score: Floats, loss: Floats) -> None:
        order = np.argsort(score)[::-1]
        ranked, total = score[order], np.cumsum(loss[order])
        ends = np.append(np.flatnonzero(ranked[1:] != ranked[:-1]), len(score) - 1)
        if len(ends) < len(score):
            # Within a tie the expected total grows in a straight line.
            total = np.interp(np.arange(len(score)), np.append(-1, ends), np.append(0, total[ends]))
        self.total: Floats = total
        """At index k - 1, the summed loss of the k most trusted samples."""

    @cached_property
    def risk(self) -> Floats:
        """At index k - 1, the mean loss of the k most trusted samples."""
        return self.total / np.arange(1, len(self.total) + 1)
