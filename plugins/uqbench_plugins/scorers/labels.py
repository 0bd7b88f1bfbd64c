"""Scores of an image with several labels, from one sigmoid for each."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid, softplus

from uqbench import Batch, FitData, Scorer, Skip, hookimpl, precise

from .._shared.label_losses import LOSSES, UNKNOWN, expected_loss
from ._fitted import Fitted

_WIDEST = 20.0
"""Probabilities that were rounded to 0 or 1 have logits far beyond this."""
_PULL = (4.0, 1.0)
"""Of a label's slope and offset towards the shared ones: 1 over the variance of their prior."""
_STEPS = 50


class _OfLabels(Scorer):
    tasks = frozenset({"multi-label"})
    needs = frozenset({"label_logits"})


class LabelMargin(_OfLabels):
    """The distance of the least certain label from its threshold, in log-odds."""

    name = "label-margin"
    needs = frozenset({"label_margins"})

    def score(self, batch: Batch) -> Tensor:
        margins: Tensor = batch.label_margins
        return margins.abs().amin(1)


class LabelEntropy(_OfLabels):
    """Minus the sum of the labels' entropies."""

    name = "label-entropy"

    def score(self, batch: Batch) -> Tensor:
        return -_entropy(precise(batch.label_logits))


class LabelInformation(_OfLabels):
    """Minus the sum of the labels' mutual information, over dropout passes or ensemble members."""

    name = "label-information"
    needs = frozenset({"samples"})

    sampler: str = ""

    def score(self, batch: Batch) -> Tensor:
        samples = precise(batch.samples)
        mean = logsigmoid(samples).logsumexp(1) - logsigmoid(-samples).logsumexp(1)
        return _entropy(samples).mean(1) - _entropy(mean)


class JointEnergy(_OfLabels):
    """The sum of log(1 + exp(logit)) over the labels, for finding unknown inputs.

    Wang et al., "Can multi-label classification networks know what they don't know?", 2021.
    """

    name = "joint-energy"
    citation = "Wang et al. 2021, arXiv:2109.14162"

    def score(self, batch: Batch) -> Tensor:
        return softplus(precise(batch.label_logits)).sum(1)


class ExpectedLoss(_OfLabels):
    """Minus the loss to expect if the probabilities are right and the labels independent."""

    name = "expected-loss"
    needs = frozenset({"label_logits", "predictions", "loss_number"})

    def score(self, batch: Batch) -> Tensor:
        kind = LOSSES[int(batch.loss_number[0])]
        return -expected_loss(kind, batch.predictions, self._calibrated(batch.label_logits))

    def _calibrated(self, logits: Tensor) -> Tensor:
        return logits


class CalibratedLoss(ExpectedLoss, Fitted):
    """The expected loss after each label's probability is calibrated on the probe.

    Each logit gets a slope and an offset (Platt 1999). They are drawn towards a pair that all
    labels share, so a rare label needs no examples of its own.
    """

    name = "calibrated-loss"
    citation = "Platt 1999"
    fit_needs = frozenset({"labels"})
    learnt = ("weights",)

    def fit(self, data: FitData) -> None:
        logits = data.gather("label_logits").cpu().double().clamp(-_WIDEST, _WIDEST)
        labels = data.gather("labels").cpu()
        if not ((labels == 1).any() and (labels == 0).any()):
            raise Skip("the probe needs labels that are present, and ones that are absent")
        as_given = torch.tensor([1.0, 0.0], dtype=torch.float64)
        shared = _platt(logits.reshape(-1, 1), labels.reshape(-1, 1), as_given)
        self._weights = _platt(logits, labels, shared[0])

    def _calibrated(self, logits: Tensor) -> Tensor:
        logits = precise(logits).clamp(-_WIDEST, _WIDEST)
        slopes, offsets = self._weights.to(logits).T
        return logits.mul(slopes).add(offsets)


def _entropy(logits: Tensor) -> Tensor:
    size = logits.abs()
    return (softplus(-size) + size * (-size).sigmoid()).sum(-1)


def _platt(logits: Tensor, labels: Tensor, centre: Tensor) -> Tensor:
    """Fit each column's slope and offset, K x 2, by Newton steps that halve until they help."""
    true, known, pull = (labels == 1).double(), (labels != UNKNOWN).double(), centre.new(_PULL)

    def loss(weights: Tensor) -> Tensor:
        odds = weights[:, 0] * logits + weights[:, 1]
        terms = binary_cross_entropy_with_logits(odds, true, known, reduction="none")
        return terms.sum(0) + (weights - centre).square() @ pull / 2

    weights = centre.repeat(logits.shape[1], 1)
    now, rates = loss(weights), torch.ones_like(weights[:, 0])
    for _ in range(_STEPS):
        probs = (weights[:, 0] * logits + weights[:, 1]).sigmoid()
        errors, spread = (probs - true) * known, probs * (1 - probs) * known
        slope = torch.stack([(errors * logits).sum(0), errors.sum(0)], 1)
        bends = torch.stack([(spread * logits**power).sum(0) for power in (2, 1, 1, 0)], 1)
        step = torch.linalg.solve(
            bends.view(-1, 2, 2) + pull.diag(), slope + pull * (weights - centre)
        )
        if step.abs().max() < 1e-5:
            break
        moved = weights - rates[:, None] * step
        helps = (then := loss(moved)) <= now
        weights, now = moved.where(helps[:, None], weights), then.minimum(now)
        rates = (2 * rates).clamp(max=1).where(helps, rates / 2)
    return weights


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [LabelMargin, LabelEntropy, LabelInformation, JointEnergy, ExpectedLoss, CalibratedLoss]
