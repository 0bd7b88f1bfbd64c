"""MetaErr and softmax response together."""

import torch
from torch.nn.functional import logsigmoid

from uqbench import Batch, Scorer, Scores, hookimpl


class MetaErrSr(Scorer):
    """The mean of the model's own confidence and that of a network which predicts its errors.

    The mean of the two probabilities: (p_metaerr + p_sr) / 2.
    Both members score in log-odds, and so does this. "MetaErr: Towards Predicting Error
    Patterns in Deep Neural Networks".
    """

    name = "metaerr-sr"
    citation = "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks"
    members = ("metaerr", "sr")

    def score(self, batch: Batch) -> Scores:
        members = torch.stack([scores.score for scores in batch.members.values()])
        odds = logsigmoid(members).logsumexp(0) - logsigmoid(-members).logsumexp(0)
        return Scores(odds, odds.sigmoid())


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [MetaErrSr]
