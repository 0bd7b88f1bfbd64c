"""How well a regression's standard deviations describe its errors, taken as Gaussian."""

import math
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqbench import Batch, Floats, Metric, Outcomes, Skip, hookimpl, precise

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
        covered: Tensor = batch.residuals.abs() <= _Z90
        return covered.float().mean(1)


class Width(_Gaussian, Mean):
    """The mean width of the central 90% interval, in the targets' units."""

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

    def if_calibrated(self, outcomes: Outcomes, draws: int, rng: np.random.Generator) -> Floats:
        # A row counts once, since the errors of its targets may go together.
        count, slices = len(outcomes.loss), len(_LEVELS) + 1
        below = rng.multinomial(count, [1 / slices] * slices, draws).cumsum(1)[:, :-1]
        return np.asarray(abs(below / count - _LEVELS.numpy()).mean(1))


class _Bins(NamedTuple):
    """Bins of equal count over the stds of one target. Tied stds share the bins that they span."""

    variances: Floats
    order: NDArray[np.intp]
    starts: NDArray[np.intp]
    """Where each run of sorted rows starts that lies in one bin, or is one tie."""
    shares: Floats
    """Runs x bins."""

    @classmethod
    def of(cls, stds: Floats, bins: int) -> "_Bins":
        order = stds.argsort()
        ranked, edges = stds[order], np.linspace(0, len(stds), min(bins, len(stds)) + 1)
        at_edges = ranked[edges[:-1].astype(int)]
        sides = [ranked.searchsorted(at_edges, side) for side in ("left", "right")]
        cuts = np.unique(np.concatenate([*sides, [len(stds)]]))
        overlaps = np.diff(edges.clip(cuts[:-1, None], cuts[1:, None]))
        return cls(stds**2, order, cuts[:-1], overlaps / np.diff(cuts)[:, None])

    def sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values[self.order], self.starts)

    def ence(self, squared_errors: Floats) -> Floats:
        """Take the sums of the runs, or a row of them for each draw."""
        ratios = (squared_errors @ self.shares) / (self.sums(self.variances) @ self.shares)
        return np.asarray(abs(np.sqrt(ratios) - 1).mean(-1))


class Ence(_Gaussian):
    """Over equal-count bins of the std, the mean of |RMSE - root mean variance| / the latter.

    Levi et al., "Evaluating and Calibrating Uncertainty Prediction in Regression Tasks", 2022.
    """

    name = "ence"
    version = "2"
    citation = "Levi et al. 2022, arXiv:1905.11659"

    def tally(self, batch: Batch, bins: int) -> Tensor:
        return torch.stack([batch.residuals * batch.std, batch.std], 1).cpu().double()

    def join(self, earlier: Any, new: Any) -> Any:
        return np.concatenate([earlier, new])

    def compute(self, outcomes: Outcomes) -> float:
        if not np.ptp(outcomes.tally[:, 1], axis=0).all():
            raise Skip("the std is the same for every sample")
        values = []
        for errors, stds in outcomes.tally.T:
            bins = _Bins.of(stds, outcomes.bins)
            values.append(bins.ence(bins.sums(errors**2)))
        return float(np.mean(values))

    def if_calibrated(self, outcomes: Outcomes, draws: int, rng: np.random.Generator) -> Floats:
        values = []
        for _, stds in outcomes.tally.T:
            bins = _Bins.of(stds, outcomes.bins)
            # One gamma with the mean and variance of a run's sum, so the cost is not N x draws.
            mean = bins.sums(bins.variances)
            scale = 2 * bins.sums(bins.variances**2) / mean
            values.append(bins.ence(rng.gamma(mean / scale, scale, (draws, len(mean)))))
        return np.asarray(np.mean(values, 0))


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [GaussianNll, Coverage, Width, QuantileError, Ence]
