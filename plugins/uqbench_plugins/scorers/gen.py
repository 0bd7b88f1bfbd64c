"""Generalised entropy."""

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from uqbench import Batch, Scorer, hookimpl, precise


class Gen(Scorer):
    """How concentrated the class probabilities are, with much weight on the unlikely classes.

    Minus the sum of (p (1 - p))^gamma over the `top` likeliest classes.
    Liu, Lochman and Zach, "GEN: Pushing the Limits of Softmax-Based Out-of-Distribution
    Detection", 2023.
    """

    name = "gen"
    citation = "Liu, Lochman and Zach 2023"
    needs = frozenset({"log_probs"})

    gamma: PositiveFloat = 0.1
    top: PositiveInt = 100

    def score(self, batch: Batch) -> Tensor:
        ranked = precise(batch.log_probs.topk(min(self.top, batch.log_probs.shape[1])).values)
        rest = (-ranked.expm1()).log()
        # The likeliest class may round to 1, while the others still say what is left.
        others = batch.log_probs.scatter(1, batch.log_probs.argmax(1, keepdim=True), -torch.inf)
        rest[:, 0] = precise(others.logsumexp(1))
        return -(self.gamma * (ranked + rest)).exp().sum(1)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Gen]
