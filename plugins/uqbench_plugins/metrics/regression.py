"""How well a regression's standard deviations describe its errors, taken as Gaussian."""

import math
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from uqbench import Batch, Metric, Outcomes, Skip, hookimpl, precise

from ._means import Mean

_Z90 = NormalDist().inv_cdf(0.95)
_LEVELS = torch.arange(1, 20) / 20


class _Gaussian(Metric):
    scope = "model"
    tasks = frozenset({"regression"})
    loss_kinds = frozenset({"unbounded"})
    needs = frozenset({"std", "residuals"})
    higher_is_better: ClassVar[bool | None] = False


class GaussianNll(_Gaussian, Mean):
    """The mean negative log-likelihood of a target."""

    name = "gaussian_nll"

    def per_sample(self, batch: Batch) -> Tensor:
        terms = precise(batch.residuals).square() / 2 + precise(batch.std).log()
        return terms.mean(1) + math.log(2 * math.pi) / 2


class Coverage(_Gaussian, Mean):
    """The share of targets within the central 90% interval. It should be 0.9."""

    name = "coverage@90"
    higher_is_better = None

    def per_sample(self, batch: Batch) -> Tensor:
        return (batch.residuals.abs() <= _Z90).float().mean(1)


class Width(_Gaussian, Mean):
    """The mean width of that interval, in the targets' units."""

    name = "width@90"

    def per_sample(self, batch: Batch) -> Tensor:
        return 2 * _Z90 * precise(batch.std).mean(1)


class QuantileError(_Gaussian):
    """The mean gap between a level p and the share of targets below their p-quantile.

    The levels are 5%, 10% ... 95%. Kuleshov, Fenner and Ermon, "Accurate Uncertainties for Deep
    Learning Using Calibrated Regression", 2018.
    """

    name = "quantile_error"
    citation = "Kuleshov, Fenner and Ermon 2018, arXiv:1807.00263"

    def tally(self, batch: Batch, bins: int) -> Tensor:
        below: Tensor = batch.residuals.cpu()[..., None] <= torch.special.ndtri(_LEVELS)
        return below.double().mean(1).sum(0)

    def compute(self, outcomes: Outcomes) -> float:
        return float(abs(outcomes.tally / len(outcomes.loss) - _LEVELS.numpy()).mean())


class Ence(_Gaussian):
    """netcal's ENCE: over bins of the std, the mean of |RMSE - root mean variance| / the latter.

    Levi et al., "Evaluating and Calibrating Uncertainty Prediction in Regression Tasks", 2022.
    """

    name = "ence"
    citation = "Levi et al. 2022, arXiv:1905.11659"

    def tally(self, batch: Batch, bins: int) -> Tensor:
        return torch.stack([batch.residuals * batch.std, batch.std], 1).cpu().double()

    def join(self, earlier: Any, new: Any) -> Any:
        return np.concatenate([earlier, new])

    def compute(self, outcomes: Outcomes) -> float:
        from netcal.metrics import ENCE

        errors, stds = np.moveaxis(outcomes.tally, 1, 0)
        if not np.ptp(stds, axis=0).all():
            raise Skip("the std is the same for every sample")
        return float(np.mean(ENCE(outcomes.bins).measure((0 * errors, stds), errors)))


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [GaussianNll, Coverage, Width, QuantileError, Ence]
