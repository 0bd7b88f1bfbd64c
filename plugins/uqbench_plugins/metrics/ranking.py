"""Areas under curves that judge how well a score ranks errors last."""

import numpy as np

from uqbench import Counts, Floats, Metric, Outcomes, Skip, hookimpl


class Aurc(Metric):
    """The error rate (or mean loss) of the accepted inputs, averaged over every share deferred.

    It is the area under the risk-coverage curve: the mean over k of the mean loss of the top k.

    Geifman, Uziel and El-Yaniv, "Bias-Reduced Uncertainty Estimation for Deep Neural
    Classifiers", 2019.
    """

    name = "aurc"
    citation = "Geifman, Uziel and El-Yaniv 2019, arXiv:1805.08206"
    higher_is_better = False

    def compute(self, outcomes: Outcomes) -> float:
        return outcomes.curve.area

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return outcomes.curves(counts).area


class ExcessAurc(Aurc):
    """Excess AURC: how far AURC is above that of a perfect scorer, which knows each loss."""

    name = "eaurc"

    def compute(self, outcomes: Outcomes) -> float:
        oracle = np.sort(outcomes.loss).cumsum() / np.arange(1, len(outcomes.loss) + 1)
        return max(0.0, float((outcomes.curve.risk - oracle).mean()))

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        curves = outcomes.curves(counts)
        if curves.binary:
            # The oracle's summed loss is k - right, for each k past the right predictions.
            right = curves.count - curves.loss.astype(np.int64)
            harmonic = curves.harmonic(curves.count) - curves.harmonic(right)
            oracle = (curves.loss - right * harmonic) / curves.count
        else:
            oracle = outcomes.curves(counts, "oracle").area
        return np.asarray(np.maximum(curves.area - oracle, 0))


class Augrc(Metric):
    """The accepted errors (or loss) as a share of all inputs, averaged over every share deferred.

    It is the area under the generalised risk, (summed loss of the top k) / N, against k / N.

    Traub et al., "Overcoming Common Flaws in the Evaluation of Selective Classification
    Systems", 2024.
    """

    name = "augrc"
    citation = "Traub et al. 2024, arXiv:2407.01032"
    higher_is_better = False

    def compute(self, outcomes: Outcomes) -> float:
        total = outcomes.curve.total
        return float((total.sum() - total[-1] / 2) / len(total) ** 2)

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        curves = outcomes.curves(counts)
        return np.asarray((curves.summed_total - curves.loss / 2) / curves.count**2)


class FailureAuroc(Metric):
    """The chance that a right prediction scores above a wrong one; a tie counts half.

    Hendrycks and Gimpel, "A Baseline for Detecting Misclassified and Out-of-Distribution
    Examples in Neural Networks", 2017.
    """

    name = "failure_auroc"
    citation = "Hendrycks and Gimpel 2017, arXiv:1610.02136"
    higher_is_better = True
    loss_kinds = frozenset({"binary"})

    def compute(self, outcomes: Outcomes) -> float:
        if outcomes.loss.min() == outcomes.loss.max():
            raise Skip(f"every prediction is {'wrong' if outcomes.loss[0] else 'right'}")
        return outcomes.curve.auroc

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return outcomes.curves(counts).auroc


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [Aurc, ExcessAurc, Augrc, FailureAuroc]
