"""The Mahalanobis distance."""

from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from uqbench import Batch, FitData, Scorer, hookimpl, precise

from ._fitted import OfClassFeatures
from ._gaussians import class_moments, least_distance, whitening


class Mahalanobis(OfClassFeatures):
    """How near the input's features are to the centre of the nearest class.

    Minus the least (f - mean_c)' inv(S + eI) (f - mean_c), with one S for all classes.
    e is `ridge` times the mean variance. Lee et al., "A Simple Unified Framework for Detecting
    Out-of-Distribution Samples and Adversarial Attacks", 2018, on the last layer alone.
    """

    name = "mahalanobis"
    citation = "Lee et al. 2018, arXiv:1807.03888"
    learnt: ClassVar[tuple[str, ...]] = ("whitening", "centres")

    ridge: PositiveFloat = 1e-6

    def fit(self, data: FitData) -> None:
        features, labels = self._scaled(data.gather("features")), data.gather("labels")
        classes, counts = labels.unique(return_counts=True)
        means, scatter = class_moments(features, labels, classes)
        self._settle(means, precise(counts) / len(data), scatter / len(data))

    def _scaled(self, features: Tensor) -> Tensor:
        return features

    def _settle(self, means: Tensor, shares: Tensor, covariance: Tensor) -> None:
        self._whitening = whitening(covariance, self.ridge)
        self._centres = means @ self._whitening

    def score(self, batch: Batch) -> Tensor:
        return -least_distance(self._scaled(batch.features), self._whitening, self._centres)


class MahalanobisPlusPlus(Mahalanobis):
    """How near the features are to the nearest class's centre, by their direction alone.

    The Mahalanobis score of features that are scaled to length 1.
    Mueller and Hein, "Mahalanobis++: Improving OOD Detection via Feature Normalization", 2025.
    """

    name = "mahalanobis-pp"
    citation = "Mueller and Hein 2025, arXiv:2505.18032"

    def _scaled(self, features: Tensor) -> Tensor:
        return normalize(features, out=features)


class RelativeMahalanobis(Mahalanobis):
    """How much nearer the features are to one class than to the training images as a whole.

    The Mahalanobis score, plus the distance under one Gaussian of all classes together.
    Ren et al., "A Simple Fix to Mahalanobis Distance for Improving Near-OOD Detection", 2021.
    """

    name = "relative-mahalanobis"
    citation = "Ren et al. 2021, arXiv:2106.09022"
    learnt = (*Mahalanobis.learnt, "middle", "variances")

    def _settle(self, means: Tensor, shares: Tensor, covariance: Tensor) -> None:
        super()._settle(means, shares, covariance)
        # Once whitened, the two Gaussians differ only along the axes that the class means span.
        self._middle = shares @ self._centres
        centred = self._centres - self._middle
        _, spreads, axes = torch.linalg.svd(centred * shares.sqrt()[:, None], full_matrices=False)
        self._whitening, self._middle = self._whitening @ axes.T, self._middle @ axes.T
        self._centres, self._variances = self._centres @ axes.T, 1 + spreads.square()

    def score(self, batch: Batch) -> Tensor:
        offsets: Tensor = precise(batch.features) @ self._whitening - self._middle
        background: Tensor = offsets.square() @ self._variances.reciprocal()
        return super().score(batch) + background


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Mahalanobis, MahalanobisPlusPlus, RelativeMahalanobis]
