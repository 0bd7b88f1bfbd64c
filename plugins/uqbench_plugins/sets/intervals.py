"""Conformal intervals for regression.

Lei et al., "Distribution-Free Predictive Inference for Regression", 2018.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench import Batch, Calibration, SetMethod, hookimpl, precise


class Interval(SetMethod):
    """The prediction, plus and minus a margin that is the same for every input.

    The sets are N x targets x 2. Each target has its own margin, and its own coverage.
    """

    name = "split-interval"
    citation = "Lei et al. 2018, arXiv:1604.04173"
    tasks = frozenset({"regression"})
    needs = frozenset({"mean"})

    def nonconformity(self, batch: Batch) -> Tensor:
        mean = precise(batch.mean)
        return (precise(batch.labels).reshape(mean.shape) - mean).abs() / self._scale(batch)

    def calibrate(self, data: Calibration) -> None:
        targets = (replace(data, scores=scores[:, None]) for scores in data.scores.T)
        self.thresholds = np.array([one.threshold(self.coverage) for one in targets])

    def predict(self, batch: Batch) -> Tensor:
        mean = precise(batch.mean)
        margin = mean.new_tensor(self.thresholds) * self._scale(batch)
        # Errors that tie with the threshold must stay inside after rounding to float32.
        margin = margin + torch.finfo(torch.float32).eps * (margin + mean.abs())
        return torch.stack([mean - margin, mean + margin], 2)

    def as_lists(self, sets: Tensor, classes: Sequence[str]) -> list[Any]:
        return sets.squeeze(1).tolist()

    def _scale(self, batch: Batch) -> Tensor | float:
        return 1.0


class NormalisedInterval(Interval):
    """The prediction, plus and minus a multiple of the model's own standard deviation."""

    name = "normalised-interval"
    needs = frozenset({"mean", "std"})

    def _scale(self, batch: Batch) -> Tensor | float:
        return precise(batch.std).clamp(min=torch.finfo(torch.float32).tiny)


@hookimpl
def uqbench_set_methods() -> list[type[SetMethod]]:
    return [Interval, NormalisedInterval]
