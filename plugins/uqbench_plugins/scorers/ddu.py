"""Deep deterministic uncertainty."""

import math

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Batch, FitData, Scorer, Skip, hookimpl, precise

from ._fitted import OfClassFeatures


class Ddu(OfClassFeatures):
    """How typical the input's features are of those seen in training.

    The feature density under one Gaussian per class: log sum_c prior_c N(f; mean_c, S_c + eI).
    e is `ridge` times the mean variance within the classes. Each S_c is kept as its
    eigenvectors, at most as many as the class has samples, which is exact and stays small.
    Mukhoti et al., "Deep Deterministic Uncertainty: A New Simple Baseline", 2023.
    """

    name = "ddu"
    citation = "Mukhoti et al. 2023, arXiv:2102.11582"
    learnt = ("jitter", "ranks", "means", "axes", "variances", "log_priors")

    ridge: PositiveFloat = 1e-3

    def fit(self, data: FitData) -> None:
        features, labels = data.gather("features"), data.gather("labels")
        classes, counts = labels.unique(return_counts=True)
        width, means, variances, used = features.shape[1], [], [], 0
        # One block for all classes, since joining their axes afterwards would double the memory.
        block = features.new_empty(int(counts.clamp(max=width).sum()), width)
        for label in classes:
            mean, axes, spread = _principal_axes(features[labels == label])
            block[used : used + len(axes)], used = axes, used + len(axes)
            means.append(mean)
            variances.append(spread)
        scatter = sum(float(v.sum()) * (int(n) - 1) for v, n in zip(variances, counts, strict=True))
        if scatter == 0:
            raise Skip("the features do not vary within any class")
        self._jitter = self.ridge * scatter / (len(features) - len(classes)) / width
        data.notes.append(f"regulariser {self._jitter:.3g}")
        self._means, self._axes = torch.stack(means), block[:used]
        self._variances, self._ranks = torch.cat(variances), list(map(len, variances))
        self._log_priors = (counts / len(features)).log()

    def score(self, batch: Batch) -> Tensor:
        features, densities = batch.features, []
        by_class = self._axes.split(self._ranks), self._variances.split(self._ranks)
        for mean, axes, variances in zip(self._means, *by_class, strict=True):
            centred = features - mean
            along = precise(centred @ axes.T).square()
            spread = precise(variances) + self._jitter
            energy = along @ spread.reciprocal() + spread.log().sum()
            if unspanned := len(mean) - len(axes):
                across = (precise(centred.square_().sum(1)) - along.sum(1)).clamp(min=0)
                energy += across / self._jitter + unspanned * math.log(self._jitter)
            densities.append(-0.5 * (energy + len(mean) * math.log(2 * math.pi)))
        return (torch.stack(densities, 1) + precise(self._log_priors)).logsumexp(1)


def _principal_axes(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the covariance's eigenvectors as rows, and their variances."""
    values = precise(features)
    count, width = values.shape
    centred = (values - values.mean(0)) / math.sqrt(max(count - 1, 1))
    if count > width:
        variances, vectors = torch.linalg.eigh(centred.T @ centred)
        axes = vectors.T
    else:
        # The smaller Gram matrix has the same non-zero eigenvalues.
        variances, vectors = torch.linalg.eigh(centred @ centred.T)
        spanned = variances > variances[-1] * 1e-12
        variances = variances[spanned]
        axes = vectors[:, spanned].T @ centred / variances.sqrt()[:, None]
    return values.mean(0).to(features), axes.to(features), variances.clamp(min=0).to(features)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Ddu]
