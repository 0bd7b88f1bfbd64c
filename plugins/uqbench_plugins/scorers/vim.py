"""Virtual-logit matching."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from uqbench import Batch, FitData, Scorer, Skip, hookimpl, precise

from ._fitted import Fitted


class Vim(Fitted):
    """How strongly the model responds, less how much of the features is unlike any in training.

    The energy, less the scaled length of the features outside their `dimensions` main axes.
    Wang et al., "ViM: Out-Of-Distribution with Virtual-logit Matching", 2022.
    """

    name = "vim"
    citation = "Wang et al. 2022, arXiv:2203.10807"
    needs = frozenset({"features", "logits"})
    fit_needs = frozenset({"head"})
    fit_split = "train"
    learnt = ("origin", "residual")

    dimensions: PositiveInt | None = None
    """By default half of the features' width, or of the number of samples if that is less."""

    def fit(self, data: FitData) -> None:
        head = next(iter(data)).head
        weight = precise(head.weight)
        bias = weight.new_zeros(len(weight)) if head.bias is None else precise(head.bias)
        self._origin = -torch.linalg.pinv(weight) @ bias
        width = len(self._origin)
        moments = weight.new_zeros(width, width)
        for batch in data:
            centred = precise(batch.features) - self._origin
            moments.addmm_(centred.T, centred)
        main = self.dimensions or min(width, len(data)) // 2
        if main >= min(width, len(data)):
            raise Skip(f"{main} main axes leave nothing of these features")
        self._residual = torch.linalg.eigh(moments).eigenvectors[:, : width - main]
        logits, lengths = torch.stack(
            [torch.stack([precise(b.logits).amax(1).sum(), self._length(b).sum()]) for b in data]
        ).sum(0)
        self._residual = self._residual * (logits.abs() / lengths.clamp(min=1e-12))

    def score(self, batch: Batch) -> Tensor:
        return precise(batch.logits).logsumexp(1) - self._length(batch)

    def _length(self, batch: Batch) -> Tensor:
        outside: Tensor = (precise(batch.features) - self._origin) @ self._residual
        return outside.square().sum(1).sqrt()


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Vim]
