"""Interpolation consistency training."""

import copy
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss, one_hot

from uqbench import Learner, Lesson, Network, hookimpl

from ._mixing import TwoStreams, mixup

_RAMP = 0.25


class Ict(Learner):
    """The prediction at a blend of unlabelled images must be that blend of a mean teacher's.

    The labelled images are blended too, and the weight of the consistency rises over the first
    quarter of the steps. As in the authors' code, the teacher is evaluated. Verma et al.,
    "Interpolation Consistency Training for Semi-Supervised Learning", 2019.
    """

    name = "ict"
    citation = "Verma et al. 2019, arXiv:1903.03825"

    alpha: PositiveFloat = 1.0
    """The authors' value on CIFAR-10. On SVHN they use 0.1."""
    weight: NonNegativeFloat = 100.0
    """Of the squared error, which is a mean over the classes too."""
    decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The teacher's: by default the paper's 0.999, or less so that it spans 2% of the steps."""

    def fit(self, lesson: Lesson) -> Network:
        objective = _Objective(lesson.new_network(), lesson, self)
        lesson.train(objective, lesson.labelled, batch_share=0.5)
        return objective.teacher


class _Objective(TwoStreams):
    step: Tensor

    def __init__(self, network: Network, lesson: Lesson, method: Ict) -> None:
        super().__init__(network, lesson, 0.5)
        self.method, self.steps = method, lesson.steps
        self.register_buffer("step", torch.zeros(()))
        self.teacher = copy.deepcopy(network).requires_grad_(requires_grad=False)
        self.decay = method.decay or min(0.999, max(0.5, 1 - 50 / lesson.steps))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        _, unlabelled = self.pool.draw(self.drawn)
        with torch.no_grad():
            for old, new in zip(self.teacher.parameters(), self.network.parameters(), strict=True):
                old.lerp_(new, 1 - self.decay)
            # Blended probabilities keep each class's share. The authors' code blends logits, which
            # favour whatever class is often second, until that class takes over.
            guessed = self.teacher(unlabelled).float().softmax(1)
        alpha = self.method.alpha
        inputs, wanted = mixup(alpha, inputs, one_hot(targets, self.classes).float())
        unlabelled, guessed = mixup(alpha, unlabelled, guessed)
        logits = self.network(torch.cat([inputs, unlabelled])).float()
        ramp = (-5 * (1 - self.step.add_(1) / (_RAMP * self.steps)).clamp(min=0).square()).exp()
        consistency = mse_loss(logits[len(inputs) :].softmax(1), guessed)
        return (
            cross_entropy(logits[: len(inputs)], wanted) + self.method.weight * ramp * consistency
        )


@hookimpl
def uqbench_learners() -> list[type[Learner]]:
    return [Ict]
