"""The margin between the two largest logits."""

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl, precise


class LogitMargin(Scorer):
    """How far the predicted class leads the runner-up, before the softmax.

    The largest logit less the second, also called RLog. It equals log(p1 / p2).
    Liang, Peng and Sun, "Selective Classification Under Distribution Shifts", 2024.
    """

    name = "logit-margin"
    citation = "Liang, Peng and Sun 2024, arXiv:2405.05160"
    needs = frozenset({"log_probs"})

    def score(self, batch: Batch) -> Tensor:
        first, second = precise(batch.log_probs.topk(2).values).unbind(1)
        return first - second


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [LogitMargin]
