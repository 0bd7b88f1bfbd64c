"""MetaErr with the probe's class labels as its training signal."""

import torch

from uqbench import Batch, FitData, Scorer, Scores, hookimpl, precise

from ._student import Student


class MetaErrTwin(Student):
    """One network guesses both the true class and the base model's: sum_c p(true = c) p(said = c).

    Like MetaErr it scores from the input alone, but it learns from two labels for each probe
    image instead of one bit.
    """

    name = "metaerr-twin"
    needs = frozenset({"inputs"})
    fit_needs = frozenset({"labels", "predictions"})

    def fit(self, data: FitData) -> None:
        both = torch.stack([data.gather("labels"), data.gather("predictions")], 1)
        # Only the classes that occur need outputs.
        classes, targets = (
            (both, both) if both.is_floating_point() else both.cpu().unique(return_inverse=True)
        )
        self._learn(data, targets, 2 * max(2, len(classes)), [torch.arange(len(data))])

    def score(self, batch: Batch) -> Scores:
        heads = precise(self._logits(batch.inputs)).reshape(len(batch), 2, -1)
        agreement = heads.log_softmax(2).sum(1).logsumexp(1).clamp(max=-1e-300)
        return Scores(agreement - (-agreement.expm1()).log(), agreement.exp())


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [MetaErrTwin]
