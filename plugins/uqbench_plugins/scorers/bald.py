"""Bayesian active learning by disagreement."""

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl

from ._uncertainty import epistemic


class Bald(Scorer):
    """How well the model's dropout passes agree with each other.

    Minus the mutual information of dropout passes: mean_t H(p_t) - H(mean_t p_t).
    Houlsby et al., "Bayesian Active Learning for Classification and Preference Learning", 2011.
    """

    name = "bald"
    tasks = frozenset({"classification"})
    citation = "Houlsby et al. 2011, arXiv:1112.5745"
    needs = frozenset({"samples"})
    sampler = "dropout"

    def score(self, batch: Batch) -> Tensor:
        return -epistemic(batch.samples)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Bald]
