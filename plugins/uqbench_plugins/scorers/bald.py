"""Bayesian active learning by disagreement."""

from torch import Tensor
from torch.special import entr

from uqbench import Batch, Scorer, hookimpl, precise


class Bald(Scorer):
    """Minus the mutual information: mean_t H(p_t) - H(mean_t p_t).

    Houlsby et al., "Bayesian Active Learning for Classification and Preference Learning", 2011.
    """

    name = "bald"
    citation = "Houlsby et al. 2011, arXiv:1112.5745"
    needs = frozenset({"samples"})

    def score(self, batch: Batch) -> Tensor:
        probs = precise(batch.samples).softmax(-1)
        information: Tensor = (entr(probs.mean(1)) - entr(probs).mean(1)).sum(-1)
        return -information.clamp(min=0)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Bald]
