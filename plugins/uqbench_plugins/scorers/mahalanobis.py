"""The Mahalanobis distance."""

from collections.abc import Mapping
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Batch, FitData, Scorer, Skip, hookimpl, precise


class Mahalanobis(Scorer):
    """Minus the least (f - mean_c)' inv(S + eI) (f - mean_c), with one S for all classes.

    e is `ridge` times the mean variance. Lee et al., "A Simple Unified Framework for Detecting
    Out-of-Distribution Samples and Adversarial Attacks", 2018, on the last layer alone.
    """

    name = "mahalanobis"
    citation = "Lee et al. 2018, arXiv:1807.03888"
    needs = frozenset({"features"})
    fit_needs = frozenset({"labels"})
    fit_split = "train"

    ridge: PositiveFloat = 1e-6

    def fit(self, data: FitData) -> None:
        features, labels = data.gather("features"), data.gather("labels")
        classes = labels.unique()
        means, scatter = [], precise(features.new_zeros(features.shape[1], features.shape[1]))
        for label in classes:
            members = precise(features[labels == label])
            means.append(members.mean(0))
            scatter.addmm_((members - means[-1]).T, members - means[-1])
        variances, axes = torch.linalg.eigh(scatter / len(data))
        if variances.mean() <= 0:
            raise Skip("the features do not vary within any class")
        self._whitening = axes / (variances.clamp(min=0) + self.ridge * variances.mean()).sqrt()
        self._centres = torch.stack(means) @ self._whitening

    def score(self, batch: Batch) -> Tensor:
        return (
            -torch.cdist(precise(batch.features) @ self._whitening, self._centres).amin(1).square()
        )

    def state_dict(self) -> dict[str, Any]:
        return {"whitening": self._whitening, "centres": self._centres}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._whitening, self._centres = state["whitening"], state["centres"]


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Mahalanobis]
