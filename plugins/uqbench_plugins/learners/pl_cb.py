"""Pseudo-labelling that guards against confirmation bias."""

import math
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from uqbench import Learner, Lesson, Network, hookimpl

from ._mixing import TwoStreams, WarmStarted, mixup


class PlCb(WarmStarted):
    """Soft pseudo-labels, renewed each epoch, under mixup and two regularisers.

    One pulls a batch's mean prediction to the uniform prior, and one lowers each prediction's
    entropy. Every batch keeps a share of labelled images. Arazo et al., "Pseudo-Labeling and
    Confirmation Bias in Deep Semi-Supervised Learning", 2020.
    """

    name = "pl-cb"
    citation = "Arazo et al. 2020, arXiv:1908.02983"

    alpha: PositiveFloat = 1.0
    prior_weight: NonNegativeFloat = 0.8
    entropy_weight: NonNegativeFloat = 0.4
    labelled_share: Annotated[float, Field(gt=0, lt=1)] = 0.25

    def objective(self, network: Network, lesson: Lesson) -> TwoStreams:
        return _Objective(network, lesson, self)


class _Objective(TwoStreams):
    soft_labels: Tensor

    def __init__(self, network: Network, lesson: Lesson, method: PlCb) -> None:
        super().__init__(network, lesson, method.labelled_share)
        self.method = method
        self.register_buffer("soft_labels", torch.zeros(len(self.pool), self.classes))

    def before_epoch(self, epoch: int, epochs: int) -> None:
        self.soft_labels.copy_(self.pool.run(self.network)[0].softmax(1))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        rows, unlabelled = self.pool.draw(self.drawn)
        wanted = torch.cat([one_hot(targets, self.classes), self.soft_labels[rows]])
        mixed, wanted = mixup(self.method.alpha, torch.cat([inputs, unlabelled]), wanted)
        log_probs: Tensor = self.network(mixed).float().log_softmax(1)
        log_mean = log_probs.logsumexp(0) - math.log(len(log_probs))
        from_prior = -math.log(self.classes) - log_mean.mean()
        entropy = -(log_probs.exp() * log_probs).sum(1).mean()
        penalty = self.method.prior_weight * from_prior + self.method.entropy_weight * entropy
        return cross_entropy(log_probs, wanted) + penalty


@hookimpl
def uqbench_learners() -> list[type[Learner]]:
    return [PlCb]
