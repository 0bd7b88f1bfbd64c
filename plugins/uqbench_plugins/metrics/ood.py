"""How well a score tells the test samples from an out-of-distribution set."""

import numpy as np

from uqbench import Counts, Floats, Metric, Outcomes, hookimpl


class _OodMetric(Metric):
    scope = "ood"
    needs = frozenset({"score", "ood"})

    def compute(self, outcomes: Outcomes) -> float:
        return float(self.weighted(outcomes, np.ones((1, len(outcomes.score)), np.int32))[0])


class OodAuroc(_OodMetric):
    """The chance that a test input scores above an unknown (OOD) one; a tie counts half.

    Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution
    Examples in Neural Networks", 2017.
    """

    name = "ood_auroc"
    citation = "Hendrycks and Gimpel 2017, arXiv:1610.02136"
    higher_is_better = True

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return outcomes.curves(counts, "ood").auroc


class OodAupr(_OodMetric):
    """Average precision at finding the OOD samples, from the least trusted up.

    Its expectation over ties is that of McSherry and Najork, "Computing Information Retrieval
    Performance Measures Efficiently in the Presence of Tied Scores", 2008.
    """

    name = "ood_aupr"
    higher_is_better = True

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        curves = outcomes.curves(counts, "ood")
        sizes, hits = curves.sizes, curves.losses
        earlier, found = curves.count[:, None] - curves.ends, curves.loss[:, None] - curves.totals
        # Given a hit at rank k of a block, the hits so far are slope * k + intercept on average.
        slopes = (hits - 1) / np.maximum(sizes - 1, 1)
        intercepts = found + 1 - slopes * (earlier + 1)
        harmonic = curves.harmonic(earlier + sizes) - curves.harmonic(earlier)
        precisions = slopes + intercepts * harmonic / np.maximum(sizes, 1)
        return np.asarray(np.vecdot(hits, precisions) / curves.loss)


class OodAccepted(_OodMetric):
    """The share of OOD samples accepted once 95% of the test samples are: most papers' FPR95."""

    name = "ood_accepted@95id"
    higher_is_better = False

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        curves = outcomes.curves(counts, "ood")
        inside = curves.ends - curves.totals
        wanted = -(-95 * inside[:, -1] // 100)
        at = curves.reaching(inside, wanted)
        # In a tie, the m-th of a test samples has on average m / (a + 1) of the others before it.
        after = (inside[at] - wanted + 1) / (curves.sizes[at] - curves.losses[at] + 1)
        return np.asarray((curves.totals[at] - after * curves.losses[at]) / curves.loss)


class OodAurc(_OodMetric):
    """AURC on the test and OOD samples together, where accepting an OOD sample is an error.

    It depends on how many samples each set has.
    """

    name = "ood_aurc"
    needs = frozenset({"score", "loss"})
    higher_is_better = False
    loss_kinds = frozenset({"binary", "bounded"})

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return outcomes.curves(counts).area


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [OodAuroc, OodAupr, OodAccepted, OodAurc]
