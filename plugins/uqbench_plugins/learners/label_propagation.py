"""Label propagation on a graph of the network's own features."""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from uqbench import Learner, Lesson, Network, Skip, hookimpl

from ._mixing import TwoStreams, WarmStarted

_ITERATIONS = 20
_BLOCK = 1024


class LabelPropagation(WarmStarted):
    """Each epoch, labels diffuse over the kNN graph of the features: (I - alpha S) Z = Y.

    A pseudo-label counts by its certainty, 1 - H(z) / log C, and every label by the inverse of its
    class's size. Iscen et al., "Label Propagation for Deep Semi-supervised Learning", 2019.
    """

    name = "label-propagation"
    citation = "Iscen et al. 2019, arXiv:1904.04717"

    k: PositiveInt | None = None
    """By default the paper's 50, or a tenth of the mean class size if that is less."""
    gamma: PositiveFloat = 3.0
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.99

    def objective(self, network: Network, lesson: Lesson) -> TwoStreams:
        return _Objective(network, lesson, self)

    def diffuse(self, features: Tensor, labels: Tensor, classes: int) -> Tensor:
        """Return each row's class distribution. The first rows are those of the `labels`."""
        from scipy import sparse
        from scipy.sparse.linalg import cg

        count, features = len(features), normalize(features)
        k = min(self.k or min(50, max(2, count // classes // 10)), count - 1)
        nearest = []
        for start, block in zip(range(0, count, _BLOCK), features.split(_BLOCK), strict=True):
            similarities = block @ features.T
            similarities.diagonal(start).fill_(-1)
            nearest.append(similarities.topk(k))
        weights, columns = (torch.cat(part).cpu().flatten() for part in zip(*nearest, strict=True))
        entries = weights.clamp(min=0).pow(self.gamma).numpy(), columns.numpy()
        graph = sparse.csr_array((*entries, np.arange(count + 1) * k), (count, count))
        graph = graph + graph.T
        scale = sparse.diags_array(np.maximum(graph.sum(1), 1e-12) ** -0.5)
        system = sparse.eye_array(count) - self.alpha * (scale @ graph @ scale)
        seeds = np.zeros((classes, count))
        known = one_hot(labels.cpu(), classes).T.numpy()
        seeds[:, : len(labels)] = known / np.maximum(known.sum(1, keepdims=True), 1)
        spread = np.stack([cg(system, one, maxiter=_ITERATIONS)[0] for one in seeds], 1)
        return normalize(torch.from_numpy(spread).clamp(min=1e-30), p=1, eps=0).to(features)


class _Objective(TwoStreams):
    labels: Tensor
    pseudo_labels: Tensor
    certainty: Tensor
    class_weights: Tensor

    def __init__(self, network: Network, lesson: Lesson, method: LabelPropagation) -> None:
        super().__init__(network, lesson, method.labelled_share)
        self.method, self.labelled = method, lesson.pool(lesson.labelled.images)
        self.register_buffer("labels", lesson.labelled.labels.clone())
        self.register_buffer("pseudo_labels", torch.zeros(len(self.pool), dtype=torch.long))
        self.register_buffer("certainty", torch.zeros(len(self.pool)))
        self.register_buffer("class_weights", torch.ones(self.classes))

    def before_epoch(self, epoch: int, epochs: int) -> None:
        known, unknown = (pool.run(self.network)[1] for pool in (self.labelled, self.pool))
        if known is None or unknown is None:
            raise Skip("the model does not end in a linear layer; name one in model.feature_layer")
        spread = self.method.diffuse(torch.cat([known, unknown]), self.labels, self.classes)
        spread = spread[len(known) :]
        certainty = 1 - torch.special.entr(spread).sum(1) / math.log(self.classes)
        self.certainty.copy_(certainty.clamp(min=0) / certainty.max().clamp(min=1e-12))
        self.pseudo_labels.copy_(spread.argmax(1))
        sizes = torch.cat([self.labels, self.pseudo_labels]).bincount(minlength=self.classes)
        self.class_weights.copy_(sizes.sum() / self.classes / sizes.clamp(min=1))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        rows, unlabelled = self.pool.draw(self.drawn)
        wanted = torch.cat([targets, self.pseudo_labels[rows]])
        weights = torch.cat([torch.ones_like(targets), self.certainty[rows]])
        losses = cross_entropy(
            self.network(torch.cat([inputs, unlabelled])), wanted, reduction="none"
        )
        return (losses * weights * self.class_weights[wanted]).mean()


@hookimpl
def uqbench_learners() -> list[type[Learner]]:
    return [LabelPropagation]
