"""Sets that gather the likeliest classes until they hold enough probability."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeInt

from uqbench import Calibration, Floats, SetMethod, hookimpl

from ._ranked import Probs, RankedSets, TunedSets


class Aps(RankedSets):
    """The score is the probability of all likelier classes, and a random share of its own.

    Romano, Sesia and Candès, "Classification with Valid and Adaptive Coverage", 2020.
    """

    name = "aps"
    citation = "Romano, Sesia and Candès 2020, arXiv:2006.02544"

    def _by_place(self, falling: Probs, chance: Floats) -> Floats:
        scores = falling * chance
        scores[:, 1:] += falling[:, :-1].cumsum(1, float)
        return scores


class Raps(TunedSets, Aps):
    """`aps`, with a `penalty` for each place beyond the first `free` ones.

    Angelopoulos et al., "Uncertainty Sets for Image Classifiers using Conformal Prediction", 2021.
    As there, `free` is the size of the smallest fixed set that covers the probe.
    """

    name = "raps"
    citation = "Angelopoulos et al. 2021, arXiv:2009.14193"
    tuned = {"free": 1, "penalty": 0.01}  # noqa: RUF012

    free: NonNegativeInt | None = None
    penalty: Annotated[float, Field(ge=0, le=1000)] | None = None

    def _candidates(self, places: Calibration) -> Mapping[str, Sequence[Any]]:
        enough = min(places.threshold(self.coverage), places.scores.max())
        return {"free": [int(enough)], "penalty": [0.001, 0.01, 0.1, 0.2, 0.5]}

    def _by_place(self, falling: Probs, chance: Floats) -> Floats:
        scores = super()._by_place(falling, chance)
        beyond = np.arange(1, falling.shape[1] + 1) - self._value("free")
        scores += self._value("penalty") * beyond.clip(0)
        return scores


class ClasswiseAps(Aps):
    """`aps` with a threshold for each class."""

    name, by_class = "aps-classwise", True


class ClasswiseRaps(Raps):
    """`raps` with a threshold for each class."""

    name, by_class = "raps-classwise", True


@hookimpl
def uqbench_set_methods() -> list[type[SetMethod]]:
    return [Aps, ClasswiseAps, Raps, ClasswiseRaps]
