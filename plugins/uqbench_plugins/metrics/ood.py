"""How well a score tells the test samples from an out-of-distribution set."""

import numpy as np
from numpy.typing import NDArray

from uqbench import Curve, Metric, Outcomes, hookimpl


class _OodMetric(Metric):
    scope = "ood"
    needs = frozenset({"score", "ood"})


def _ties(
    score: NDArray[np.float64], marked: NDArray[np.bool_]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Count all samples, and the marked ones, at each distinct score from the lowest up."""
    _, level, sizes = np.unique(score, return_inverse=True, return_counts=True)
    return sizes, np.bincount(level[marked], minlength=len(sizes))


class OodAuroc(_OodMetric):
    """The chance that a test sample scores above an OOD sample; a tie counts half.

    Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution
    Examples in Neural Networks", 2017.
    """

    name = "ood_auroc"
    citation = "Hendrycks and Gimpel 2017, arXiv:1610.02136"
    higher_is_better = True

    def compute(self, outcomes: Outcomes) -> float:
        return Curve(outcomes.score, outcomes.ood.astype(float)).auroc


class OodAupr(_OodMetric):
    """Average precision at finding the OOD samples, from the least trusted up.

    Its expectation over ties is that of McSherry and Najork, "Computing Information Retrieval
    Performance Measures Efficiently in the Presence of Tied Scores", 2008.
    """

    name = "ood_aupr"
    higher_is_better = True

    def compute(self, outcomes: Outcomes) -> float:
        sizes, hits = _ties(outcomes.score, outcomes.ood)
        rank = np.arange(len(outcomes.score))
        within = rank - np.repeat(sizes.cumsum() - sizes, sizes)
        earlier = np.repeat(hits.cumsum() - hits, sizes)
        found = earlier + 1 + within * np.repeat((hits - 1) / np.maximum(sizes - 1, 1), sizes)
        return float(np.sum(np.repeat(hits / sizes, sizes) * found / (rank + 1)) / hits.sum())


class OodAccepted(_OodMetric):
    """The share of OOD samples accepted once 95% of the test samples are: most papers' FPR95."""

    name = "ood_accepted@95id"
    higher_is_better = False

    def compute(self, outcomes: Outcomes) -> float:
        sizes, inside = _ties(-outcomes.score, ~outcomes.ood)
        outside, wanted = sizes - inside, -(-95 * inside.sum() // 100)
        last = int(inside.cumsum().searchsorted(wanted))
        # In a tie, the m-th of a test samples has on average m / (a + 1) of the others before it.
        share = (wanted - inside[:last].sum()) / (inside[last] + 1)
        return float((outside[:last].sum() + share * outside[last]) / outside.sum())


class OodAurc(_OodMetric):
    """AURC on the test and OOD samples together, where accepting an OOD sample is an error.

    It depends on how many samples each set has.
    """

    name = "ood_aurc"
    needs = frozenset({"score", "loss"})
    higher_is_better = False
    loss_kinds = frozenset({"binary", "bounded"})

    def compute(self, outcomes: Outcomes) -> float:
        return outcomes.curve.area


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [OodAuroc, OodAupr, OodAccepted, OodAurc]
