"""Temperature scaling."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from uqbench import Batch, FitData, Scorer, Scores, hookimpl, log_odds, precise

_BOUNDS = (0.01, 100.0)
_SMALLEST_LOG = math.log(1e-45)


class Temperature(Scorer):
    """Softmax response of z / T, with the T that has the least NLL on probe.

    Guo et al., "On Calibration of Modern Neural Networks", 2017.
    """

    name = "temperature"
    citation = "Guo et al. 2017, arXiv:1706.04599"
    needs = frozenset({"log_probs", "predictions"})
    fit_needs = frozenset({"labels"})

    def fit(self, data: FitData) -> None:
        from scipy.optimize import brentq

        batches = [(_finite(batch.log_probs), batch.labels[:, None]) for batch in data]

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
        self._temperature = math.exp(
            brentq(slope, low, high, xtol=1e-6) if bound is None else bound
        )
        data.notes.append(
            f"T={self._temperature:.4g}" + ("" if bound is None else ", at its bound")
        )

    def score(self, batch: Batch) -> Scores:
        odds = log_odds(precise(_finite(batch.log_probs)) / self._temperature, batch.predictions)
        return Scores(odds, odds.sigmoid())

    def state_dict(self) -> dict[str, Any]:
        return {"temperature": self._temperature}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._temperature = state["temperature"]


def _finite(log_probs: Tensor) -> Tensor:
    """Take a saved probability of 0 for one that was too small to store."""
    return log_probs.nan_to_num(neginf=_SMALLEST_LOG)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Temperature]
