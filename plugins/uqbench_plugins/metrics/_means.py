"""Metrics of the model that are a mean over the samples."""

import numpy as np

from uqbench import Counts, Floats, Metric, Outcomes


class Mean(Metric):
    """The mean of `per_sample`, or of other `_terms`."""

    scope = "model"

    def _terms(self, outcomes: Outcomes) -> Floats:
        return outcomes.values

    def compute(self, outcomes: Outcomes) -> float:
        return float(self._terms(outcomes).mean())

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return np.asarray(counts @ self._terms(outcomes) / counts.sum(1))
