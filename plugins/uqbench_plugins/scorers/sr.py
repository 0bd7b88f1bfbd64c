"""Softmax response."""

from uqbench import Batch, Scorer, Scores, hookimpl


class SoftmaxResponse(Scorer):
    """The model's own confidence: its probability of the predicted class, max softmax(z).

    Ranked by log(p / (1 - p)), which has the same order and does not round to a tie at 1.
    Geifman and El-Yaniv, "Selective Classification for Deep Neural Networks", 2017.
    """

    name = "sr"
    citation = "Geifman and El-Yaniv 2017, arXiv:1705.08500"
    needs = frozenset({"log_odds", "confidence"})

    def score(self, batch: Batch) -> Scores:
        return Scores(batch.log_odds, batch.confidence)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [SoftmaxResponse]
