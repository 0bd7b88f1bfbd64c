"""Likelihood ratios of being right against being wrong, estimated from the features.

Heng and Soh, "Know When to Abstain: Optimal Selective Classification with Likelihood Ratios", 2025.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from uqbench import Batch, FitData, Scorer, Scores, Skip, hookimpl

from ._fitted import Fitted
from ._gaussians import class_moments, least_distance, whitening
from ._neighbours import in_order_of, nearest, squared_distances
from ._tuning import least_aurc

_CITATION = "Heng and Soh 2025, arXiv:2505.15008"
_K = 25
_AMPLE = 5
"""Samples for each neighbour, or for each dimension of a covariance."""
_POWERS = sorted(range(-6, 7), key=abs)


class _Delta(Fitted):
    """Learns from the right and the wrong predictions on train, and on probe if those are few."""

    citation = _CITATION
    tasks = frozenset({"classification"})
    needs = frozenset({"features"})
    fit_needs = frozenset({"labels", "loss"})
    train_needs = needs | fit_needs
    needs_train = False

    @abstractmethod
    def _enough(self, width: int) -> int:
        """Return how many errors the method needs, with features of this width."""

    @abstractmethod
    def _learn(self, features: Tensor, labels: Tensor, rights: int, data: FitData) -> None:
        """Fit on samples of which the first `rights` were predicted rightly."""

    @abstractmethod
    def score(self, batch: Batch) -> Tensor: ...

    def fit(self, data: FitData) -> None:
        sources = [data.train] if data.has_train else []
        errors = sum(int(source.gather("loss").sum()) for source in sources)
        pools = errors < self._enough(next(iter(data)).features.shape[1])
        sources += [data] * pools
        wrong = torch.cat([source.gather("loss") for source in sources])
        rights, names = int((wrong == 0).sum()), " and ".join(one.split for one in sources)
        if rights in {0, len(wrong)}:
            raise Skip(f"every prediction on {names} is {'right' if rights else 'wrong'}")
        why = f", with too few on train ({errors:,})" if pools and data.has_train else ""
        data.notes.append(f"errors on {names}: {len(wrong) - rights:,}{why}")
        features = in_order_of(wrong, (batch.features for source in sources for batch in source))
        labels = torch.cat([source.gather("labels") for source in sources])
        self._learn(features, labels[wrong.argsort(stable=True)], rights, data)
        if not pools:  # Spares a composite five more fits on the same train split.
            data.keep_held_out(Scores(torch.cat([self.score(batch) for batch in data])))


class DeltaKnn(_Delta):
    """How much nearer the input's features are to known right predictions than to known errors.

    The mean log(d^2 + 1e-6) of the k nearest errors, less that of the k nearest right ones.
    d is the distance between features that are scaled to length 1.
    """

    name = "delta-knn"
    learnt = ("bank", "rights", "k")

    k: PositiveInt | None = None
    """By default the authors' 25, or a fifth of the number of errors if that is less."""

    def _enough(self, width: int) -> int:
        return _AMPLE * (self.k or _K)

    def _learn(self, features: Tensor, labels: Tensor, rights: int, data: FitData) -> None:
        self._bank, self._rights = normalize(features, out=features), rights
        rarer = min(rights, len(features) - rights)
        self._k = min(self.k or min(_K, max(1, rarer // _AMPLE)), rarer)
        data.notes.append(f"k={self._k}")

    def score(self, batch: Batch) -> Tensor:
        queries = normalize(batch.features)

        def remoteness(bank: Tensor) -> Tensor:
            ranks = nearest(queries, bank, self._k).unbind(1)
            squares = torch.stack([squared_distances(queries, bank[rows]) for rows in ranks])
            return (squares + 1e-6).log().mean(0)

        return remoteness(self._bank[self._rights :]) - remoteness(self._bank[: self._rights])


class DeltaMahalanobis(_Delta):
    """How much more typical the features are of known right predictions than of known errors.

    The Mahalanobis score under the right predictions' Gaussians, less that under the errors'.
    Each side has a mean for each true class that it holds, and a covariance. Unless both have
    five samples for each feature beyond one for each mean, they share one covariance.
    """

    name = "delta-mahalanobis"
    learnt = ("of_right", "of_wrong", "right_centres", "wrong_centres")

    ridge: PositiveFloat = 1e-6

    def _enough(self, width: int) -> int:
        return _AMPLE * width

    def _learn(self, features: Tensor, labels: Tensor, rights: int, data: FitData) -> None:
        sides = slice(rights), slice(rights, None)
        (right, of_right), (wrong, of_wrong) = (
            class_moments(features[side], labels[side], labels[side].unique()) for side in sides
        )
        errors = len(labels) - rights
        if min(rights - len(right), errors - len(wrong)) >= self._enough(features.shape[1]):
            self._of_right = whitening(of_right / rights, self.ridge)
            self._of_wrong = whitening(of_wrong / errors, self.ridge)
        else:
            data.note_fallback("one covariance in place of two, for want of samples")
            self._of_right = whitening((of_right + of_wrong) / len(labels), self.ridge)
            self._of_wrong = self._of_right
        self._right_centres, self._wrong_centres = right @ self._of_right, wrong @ self._of_wrong

    def score(self, batch: Batch) -> Tensor:
        to_wrong = least_distance(batch.features, self._of_wrong, self._wrong_centres)
        return to_wrong - least_distance(batch.features, self._of_right, self._right_centres)


class _WithMargin(Scorer):
    citation = _CITATION
    tasks = frozenset({"classification"})
    fit_needs = frozenset({"members", "loss"})

    weight: PositiveFloat | None = None
    """By default chosen on probe, from 1/64 to 64 times the ratio of the two scores' spreads."""

    @property
    def fits(self) -> bool:
        return self.weight is None

    def fit(self, data: FitData) -> None:
        delta, margin = torch.cat([self._terms(batch) for batch in data], 1)
        spreads = [float(one[one.isfinite()].std()) for one in (delta, margin)]
        if not all(spread > 0 for spread in spreads):
            raise Skip("its members' scores do not vary on probe")
        weights = [2.0**power * spreads[0] / spreads[1] for power in _POWERS]
        sums = (delta + weight * margin for weight in weights)
        self.weight = least_aurc(weights, sums, data.gather("loss"))
        data.notes.append(f"weight={self.weight:.3g} chosen on probe")

    def score(self, batch: Batch) -> Tensor:
        assert self.weight
        delta, margin = self._terms(batch).unbind()
        return delta + self.weight * margin

    def state_dict(self) -> dict[str, Any]:
        return {"weight": self.weight}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.weight = state["weight"]

    def _terms(self, batch: Batch) -> Tensor:
        return torch.stack([batch.members[alias].score for alias in self.members])


class DeltaKnnMargin(_WithMargin):
    """Nearness to known right predictions and not to errors, plus the top class's lead.

    The delta-knn score plus `weight` times the logit margin.
    """

    name = "delta-knn-margin"
    members = ("delta-knn", "logit-margin")


class DeltaMahalanobisMargin(_WithMargin):
    """Likeness to known right predictions and not to errors, plus the top class's lead.

    The delta-mahalanobis score plus `weight` times the logit margin.
    """

    name = "delta-mahalanobis-margin"
    members = ("delta-mahalanobis", "logit-margin")


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [DeltaKnn, DeltaMahalanobis, DeltaKnnMargin, DeltaMahalanobisMargin]
