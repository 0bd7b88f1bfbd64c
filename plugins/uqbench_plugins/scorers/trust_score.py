"""The Trust Score."""

from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from uqbench import Batch, FitData, Scorer, Skip, hookimpl

from ._fitted import OfClassFeatures
from ._neighbours import in_order_of, nearest, squared_distances

_RANK = 2
_QUERIES = 1024


class TrustScore(OfClassFeatures):
    """How much nearer the features are to the predicted class than to any other.

    The distance to the nearest other class, over the distance to the predicted class.
    As in the authors' code, the distance to a class is that to its second nearest training
    features, and nothing is filtered by default. A predicted class without samples scores 0.
    Jiang et al., "To Trust Or Not To Trust A Classifier", 2018.
    """

    name = "trust-score"
    citation = "Jiang et al. 2018, arXiv:1805.11783"
    needs = frozenset({"features", "predictions"})
    learnt = ("bank", "classes", "counts")

    alpha: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of each class to leave out, from where it is sparsest."""
    k: PositiveInt = 10
    """Sparseness is the distance to the k-th nearest of the class, counting the sample itself."""

    def fit(self, data: FitData) -> None:
        labels = data.gather("labels")
        self._classes, counts = labels.unique(return_counts=True)
        if len(counts) == 1:
            raise Skip(f"the {data.split} split has only one class")
        self._bank = in_order_of(labels, (batch.features for batch in data))
        self._counts: list[int] = counts.tolist()
        if self.alpha:
            kept = [self._dense(members) for members in self._bank.split(self._counts)]
            self._bank, self._counts = self._bank[torch.cat(kept)], [int(k.sum()) for k in kept]
        if single := self._counts.count(1):
            data.notes.append(f"{single} of {len(counts)} classes have only one sample")
        if absent := int((~torch.isin(data.gather("predictions").unique(), self._classes)).sum()):
            data.note_fallback(f"no sample of {absent} of the predicted classes, which score 0")

    def score(self, batch: Batch) -> Tensor:
        by_class = self._bank.split(self._counts)
        distances = torch.stack([_distance(batch.features, one, _RANK) for one in by_class], 1)
        predicted = (batch.predictions[:, None] == self._classes).to(distances.device)
        own = distances.where(predicted, torch.inf).amin(1)
        return distances.where(~predicted, torch.inf).amin(1) / (own + 1e-12)

    def _dense(self, members: Tensor) -> Tensor:
        radii = torch.cat([_distance(some, members, self.k) for some in members.split(_QUERIES)])
        return (radii <= radii.quantile(1 - self.alpha)).to(members.device)


def _distance(queries: Tensor, bank: Tensor, k: int) -> Tensor:
    """Return the distance to the k-th nearest, or to the farthest if there are fewer."""
    rows = nearest(queries, bank, min(k, len(bank)), lambda one, other: -torch.cdist(one, other))
    return squared_distances(queries, bank[rows[:, -1]]).sqrt()


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [TrustScore]
