"""Predictive entropy."""

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl, precise

from ._uncertainty import entropy


class Entropy(Scorer):
    """How concentrated the class probabilities are, by their entropy.

    Minus the entropy of the class probabilities: sum p log p.
    Shannon, "A Mathematical Theory of Communication", 1948.
    """

    name = "entropy"
    citation = "Shannon 1948"
    needs = frozenset({"log_probs"})

    def score(self, batch: Batch) -> Tensor:
        return -entropy(precise(batch.log_probs).softmax(-1))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Entropy]
