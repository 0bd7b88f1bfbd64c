"""The Laplace approximation of the last layer."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Batch, FitData, Scorer, Scores, hookimpl, log_odds, precise

from ._fitted import Fitted

_BOUNDS = (1e-8, 1e8)


class Laplace(Fitted):
    """The model's confidence, lowered where training left its last layer's weights uncertain.

    The probability of the predicted class under softmax(z / sqrt(1 + pi / 8 var z)).
    var z comes from a Gaussian over the head's weights, whose precision is the prior's plus the
    Kronecker-factored curvature of the training loss. These are laplace-torch's defaults.
    Daxberger et al., "Laplace Redux: Effortless Bayesian Deep Learning", 2021.
    """

    name = "laplace"
    citation = "Daxberger et al. 2021, arXiv:2106.14806"
    tasks = frozenset({"classification"})
    needs = frozenset({"features", "logits", "predictions"})
    fit_needs = frozenset({"head"})
    fit_split = "train"
    learnt = ("axes", "of_weights", "of_bias")

    prior_precision: PositiveFloat | None = None
    """By default the one with the greatest marginal likelihood."""

    def fit(self, data: FitData) -> None:
        head = next(iter(data)).head
        weight, has_bias = precise(head.weight.detach()), head.bias is not None
        of_inputs, of_outputs = (weight.new_zeros(size, size) for size in weight.shape[::-1])
        for batch in data:
            features, probs = precise(batch.features), precise(batch.logits).softmax(1)
            of_inputs.addmm_(features.T, features, alpha=1 / len(data))
            of_outputs.addmm_(probs.T, probs, alpha=-1).diagonal().add_(probs.sum(0))
        inputs, self._axes = torch.linalg.eigh(of_inputs)
        outputs, by_class = torch.linalg.eigh(of_outputs)
        # The bias is a block of its own, whose input is always 1.
        inputs = torch.cat([inputs, inputs.new_full((1,), has_bias)])
        curvatures = inputs.clamp(min=0)[:, None] * outputs.clamp(min=0)
        size = sum(float(precise(values.detach()).square().sum()) for values in head.parameters())
        prior = self.prior_precision or _likeliest(curvatures, size)
        data.notes.append(f"prior precision {prior:.3g}{', at its bound' * (prior in _BOUNDS)}")
        variances = (curvatures + prior).reciprocal() @ by_class.square().T
        self._of_weights, self._of_bias = variances[:-1], variances[-1] * has_bias

    def score(self, batch: Batch) -> Scores:
        along = precise(batch.features) @ self._axes
        variances = along.square() @ self._of_weights + self._of_bias
        tempered = precise(batch.logits) / (1 + math.pi / 8 * variances).sqrt()
        odds = log_odds(tempered, batch.predictions)
        return Scores(odds, odds.sigmoid())


def _likeliest(curvatures: Tensor, size: float) -> float:
    """Return the prior precision d at which d |weights|^2 = sum c / (c + d)."""
    from scipy.optimize import brentq

    def slope(log_prior: float) -> float:
        prior = math.exp(log_prior)
        return float((curvatures / (curvatures + prior)).sum()) - prior * size

    low, high = map(math.log, _BOUNDS)
    if slope(low) <= 0 or slope(high) >= 0:
        return _BOUNDS[slope(low) > 0]
    return math.exp(brentq(slope, low, high, xtol=1e-9))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Laplace]
