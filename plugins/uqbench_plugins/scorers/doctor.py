"""DOCTOR."""

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl, precise


class Doctor(Scorer):
    """How concentrated the class probabilities are, by the sum of their squares.

    It is g = sum p^2, ranked by log(g / (1 - g)), which is minus the log of the paper's statistic.
    Granese et al., "DOCTOR: A Simple Method for Detecting Misclassification Errors", 2021, in
    its black-box form.
    """

    name = "doctor"
    citation = "Granese et al. 2021, arXiv:2106.02395"
    needs = frozenset({"log_probs"})

    def score(self, batch: Batch) -> Tensor:
        probs = precise(batch.log_probs).softmax(1)
        top, index = probs.max(1)
        others = probs.scatter_(1, index[:, None], 0)
        rest, squares = others.sum(1), others.square_().sum(1)
        # 1 - g, with no subtraction from 1 to round it to nothing.
        return (top.square() + squares).log() - (rest * (1 + top) - squares).log()


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Doctor]
