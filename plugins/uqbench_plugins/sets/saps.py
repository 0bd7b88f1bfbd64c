"""Sets from the top probability and the order of the other classes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from uqbench import Calibration, Floats, SetMethod, hookimpl

from ._ranked import Probs, TunedSets


class Saps(TunedSets):
    """`aps`, with one `weight` in place of each probability but the highest.

    Huang et al., "Conformal Prediction for Deep Classifier via Label Ranking", 2024.
    """

    name = "saps"
    citation = "Huang et al. 2024, arXiv:2310.06430"
    tuned = {"weight": 0.2}  # noqa: RUF012

    weight: Annotated[float, Field(gt=0, le=1000)] | None = None

    def _candidates(self, places: Calibration) -> Mapping[str, Sequence[Any]]:
        return {"weight": [0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1.0]}

    def _by_place(self, falling: Probs, chance: Floats) -> Floats:
        top, weight = falling[:, :1], self._value("weight")
        scores: Floats = (top + weight * chance) + weight * np.arange(-1, falling.shape[1] - 1)
        scores[:, :1] = top * chance
        return scores


class ClasswiseSaps(Saps):
    """`saps` with a threshold for each class."""

    name, by_class = "saps-classwise", True


@hookimpl
def uqbench_set_methods() -> list[type[SetMethod]]:
    return [Saps, ClasswiseSaps]
