"""The largest logit."""

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl


class MaxLogit(Scorer):
    """The model's raw output for the predicted class, before the softmax.

    The score is max z.
    Hendrycks et al., "Scaling Out-of-Distribution Detection for Real-World Settings", 2022.
    """

    name = "max-logit"
    citation = "Hendrycks et al. 2022, arXiv:1911.11132"
    needs = frozenset({"logits"})

    def score(self, batch: Batch) -> Tensor:
        return batch.logits.amax(-1)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [MaxLogit]
