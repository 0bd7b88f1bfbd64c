"""The mean probability of the predicted class over several passes."""

from torch import Tensor

from uqbench import Scores, log_odds, precise


def mean_probability(logits: Tensor, predictions: Tensor) -> Scores:
    """Average the softmax of N x passes x classes logits, and rank by its log-odds."""
    odds = log_odds(precise(logits).log_softmax(-1).logsumexp(1), predictions)
    return Scores(odds, odds.sigmoid())
