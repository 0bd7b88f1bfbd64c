"""The margin between the two likeliest classes."""

import torch
from torch import Tensor

from uqbench import Batch, Scorer, hookimpl, precise


class Margin(Scorer):
    """How far the predicted class leads the runner-up in probability.

    The largest probability less the second, m, ranked by -log(1 - m), which does not saturate.
    Scheffer, Decomain and Wrobel, "Active Hidden Markov Models for Information Extraction", 2001.
    """

    name = "margin"
    citation = "Scheffer, Decomain and Wrobel 2001"
    needs = frozenset({"log_probs"})

    def score(self, batch: Batch) -> Tensor:
        log_probs = precise(batch.log_probs)
        others = log_probs.scatter(1, log_probs.argmax(1, keepdim=True), -torch.inf)
        return -torch.logaddexp(others.logsumexp(1), others.amax(1))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Margin]
