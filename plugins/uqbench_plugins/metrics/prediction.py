"""How good the model's own predictions and probabilities are."""

import numpy as np
from torch import Tensor

from uqbench import Batch, Counts, Floats, Metric, Outcomes, Skip, hookimpl

from ._means import Mean


class _OfClasses(Mean):
    higher_is_better = False
    loss_kinds = frozenset({"binary"})


class MeanLoss(Mean):
    """The mean loss: the absolute error of a regression, 1 - IoU, or 1 - F1."""

    name = "mean_loss"
    needs = frozenset({"loss"})
    higher_is_better = False
    loss_kinds = frozenset({"bounded", "unbounded"})

    def _terms(self, outcomes: Outcomes) -> Floats:
        return outcomes.loss


class Accuracy(_OfClasses):
    """The share of right predictions."""

    name = "accuracy"
    needs = frozenset({"loss"})
    higher_is_better = True

    def _terms(self, outcomes: Outcomes) -> Floats:
        return 1 - outcomes.loss


class BalancedAccuracy(Metric):
    """The mean over the true classes of each one's share of right predictions.

    Brodersen et al., "The Balanced Accuracy and Its Posterior Distribution", 2010.
    """

    name = "balanced_accuracy"
    citation = "Brodersen et al. 2010"
    needs = frozenset({"loss", "labels"})
    higher_is_better = True
    scope = "model"
    loss_kinds = frozenset({"binary"})
    tasks = frozenset({"classification"})

    def compute(self, outcomes: Outcomes) -> float:
        return float(self.weighted(outcomes, np.ones((1, len(outcomes.loss)), np.int32))[0])

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        from scipy.sparse import csr_array

        classes, rows = np.unique(outcomes.labels, return_inverse=True)[1], range(counts.shape[1])
        members = csr_array((np.ones(len(rows), counts.dtype), (classes, rows)))
        sizes, errors = members @ counts.T, (members * (outcomes.loss > 0)) @ counts.T
        # A resample may lack a rare class, and is then judged on the others.
        return np.asarray(1 - (errors / np.maximum(sizes, 1)).sum(0) / (sizes > 0).sum(0))


class Nll(_OfClasses):
    """Negative log-likelihood: the mean of -log p[label]."""

    name = "nll"
    needs = frozenset({"log_probs", "labels"})

    def per_sample(self, batch: Batch) -> Tensor:
        return -batch.log_probs.gather(1, batch.labels[:, None])[:, 0]

    def if_wrong(self, count: int) -> float:
        return float(np.log(count))

    def _terms(self, outcomes: Outcomes) -> Floats:
        if impossible := np.isinf(outcomes.values).sum():
            raise Skip(f"it is infinite: the true class has probability 0 in {impossible} rows")
        return outcomes.values


class Brier(_OfClasses):
    """The mean of sum_c (p[c] - [c = label])^2, from 0 to 2.

    Brier, "Verification of Forecasts Expressed in Terms of Probability", 1950.
    """

    name = "brier"
    citation = "Brier 1950"
    needs = frozenset({"probs", "labels"})

    def per_sample(self, batch: Batch) -> Tensor:
        probs, labels = batch.probs, batch.labels[:, None]
        return probs.scatter_(1, labels, probs.gather(1, labels) - 1).square_().sum(1)

    def if_wrong(self, count: int) -> float:
        return 2.0


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [MeanLoss, Accuracy, BalancedAccuracy, Nll, Brier]
