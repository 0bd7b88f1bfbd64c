"""Temperature scaling."""

import math

from uqbench import Batch, ClassScores, FitData, Scorer, Scores, hookimpl, log_odds, precise

from ._fitted import Fitted

_BOUNDS = (0.01, 100.0)


class Temperature(Fitted):
    """The model's confidence, rescaled by one number that is fitted on held-out data.

    Softmax response of z / T, with the T that has the least NLL on probe.
    Guo et al., "On Calibration of Modern Neural Networks", 2017.
    """

    name = "temperature"
    citation = "Guo et al. 2017, arXiv:1706.04599"
    needs = frozenset({"log_probs", "predictions"})
    fit_needs = frozenset({"labels"})
    learnt = ("temperature", "floor")

    def fit(self, data: FitData) -> None:
        from scipy.optimize import brentq

        batches = [(batch.log_probs, batch.labels[:, None]) for batch in data]
        # A saved 0 stands for something below the rounding, and not for the impossible.
        smallest = min(float(logits.nan_to_num(neginf=0).min()) for logits, _ in batches)
        self._floor = smallest - math.log(batches[0][0].shape[1])
        for logits, _ in batches:
            logits.nan_to_num_(neginf=self._floor)

        def slope(log_temperature: float) -> float:
            """The NLL's derivative by 1 / T. It falls as T rises, so there is one optimum."""
            total = 0.0
            for logits, labels in batches:
                above_label = precise(logits - logits.gather(1, labels))
                probs = (above_label / math.exp(log_temperature)).softmax(1)
                total += float((probs * above_label).sum())
            return total

        low, high = map(math.log, _BOUNDS)
        bound = low if slope(low) <= 0 else high if slope(high) >= 0 else None
        best = brentq(slope, low, high, xtol=1e-6) if bound is None else bound
        self._temperature, remark = math.exp(best), "" if bound is None else ", at its bound"
        data.notes.append(f"T={self._temperature:.4g}{remark}")

    def score(self, batch: Batch) -> Scores:
        scaled = precise(batch.log_probs.nan_to_num(neginf=self._floor)) / self._temperature
        odds = log_odds(scaled, batch.predictions)
        return ClassScores(odds, odds.sigmoid(), scaled.float().log_softmax(1))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Temperature]
