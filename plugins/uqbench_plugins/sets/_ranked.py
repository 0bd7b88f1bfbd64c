"""What the methods share that go down the classes, from the likeliest.

Classes of equal probability all take the last of their places, so that their order never matters.
The work is NumPy's, which sorts short rows over ten times as fast as torch does on a CPU.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqbench import Calibration, FitData, Floats

from ._classes import ClassSets

Probs = NDArray[np.float32]
_MOST_TO_TUNE_ON = 10_000_000
"""Probabilities, in all rows together."""


class RankedSets(ClassSets):
    """The score of a class follows from its place, and from the probabilities down to it."""

    randomised: bool = True
    """Whether chance decides on the last class. Without that, sets are larger than they need be."""

    @abstractmethod
    def _by_place(self, falling: Probs, chance: Floats) -> Floats:
        """Score each row's sorted probabilities, given N x 1 uniform draws. Scores never fall."""

    def _scores(self, probs: Tensor, labels: Tensor) -> Tensor:
        values = probs.cpu().numpy()
        scores = self._by_place(_falling(values), self._chance(len(values)))
        places = _places(values, labels.cpu().numpy())
        return torch.from_numpy(np.take_along_axis(scores, places, 1)[:, 0])

    def _within(self, probs: Tensor, thresholds: Tensor) -> Tensor:
        values, limits = probs.cpu().numpy(), thresholds.numpy()
        falling = _falling(values)
        scores = self._by_place(falling, self._chance(len(values)))
        if len(limits) == 1:
            return torch.from_numpy(values > _first_left_out(falling, scores, limits[0]))
        # Only the classes that pass the loosest threshold have to be put back in their order.
        loosest = limits[limits < np.inf].max(initial=-np.inf)
        width = max(1, np.count_nonzero((scores <= loosest).any(0)))
        if (tied := (falling[:, :-1] == falling[:, 1:])[:, :width]).any():
            scores[:, : tied.shape[1]][tied] = np.inf
            part = scores[:, width::-1]
            np.minimum.accumulate(part, 1, out=part)
        order = np.argsort(values, 1)[:, ::-1][:, :width]
        sets = np.zeros(values.shape, bool)
        np.put_along_axis(sets, order, scores[:, :width] <= limits[order], 1)
        return torch.from_numpy(sets | (limits == np.inf))

    def _chance(self, count: int) -> Floats:
        return torch.rand(count, 1).double().numpy() if self.randomised else np.ones((count, 1))


class TunedSets(RankedSets):
    """Options that are None are chosen on the probe, for the smallest sets."""

    tuned: ClassVar[Mapping[str, float]]
    """Those options, with their values where there is no probe."""

    @abstractmethod
    def _candidates(self, places: Calibration) -> Mapping[str, Sequence[Any]]:
        """List the values to try, given the places of the true classes, from 1."""

    @property
    def fits(self) -> bool:
        return any(getattr(self, key) is None for key in self.tuned)

    def _value(self, key: str) -> float:
        return self.tuned[key] if getattr(self, key) is None else float(getattr(self, key))

    def fit(self, data: FitData) -> None:
        pieces = [(self._probs(batch).cpu(), batch.labels.cpu()) for batch in data]
        probs, labels = (torch.cat(column).numpy() for column in zip(*pieces, strict=True))
        rows = torch.randperm(len(probs)).numpy()[: max(1, _MOST_TO_TUNE_ON // probs.shape[1])]
        rows = rows[labels[rows] < probs.shape[1]]
        probs, labels = probs[rows], labels[rows]
        falling, places, chance = _falling(probs), _places(probs, labels), self._chance(len(rows))

        def size(key: str, value: Any) -> int:
            scores = self.with_options(**{key: value})._by_place(falling, chance)  # noqa: SLF001
            limit = Calibration(np.take_along_axis(scores, places, 1)).threshold(self.coverage)
            return int(np.count_nonzero(falling > _first_left_out(falling, scores, limit)))

        for key, values in self._candidates(Calibration(places + 1.0)).items():
            if getattr(self, key) is None:
                sizes = [size(key, value) for value in values]
                setattr(self, key, values[sizes.index(min(sizes))])
                data.notes.append(f"{key}={getattr(self, key)} chosen on probe")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {key: getattr(self, key) for key in self.tuned}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        vars(self).update({key: state[key] for key in self.tuned})


def _falling(probs: Probs) -> Probs:
    return np.sort(probs, 1)[:, ::-1]


def _places(probs: Probs, labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return the place of each label, from 0, as a column."""
    own = np.take_along_axis(probs, labels[:, None], 1)
    return np.asarray((probs >= own).sum(1, np.int32, keepdims=True) - 1, np.intp)


def _first_left_out(falling: Probs, scores: Floats, threshold: float) -> Probs:
    """Return each row's highest probability that is not in its set, or -1, as a column."""
    beyond = scores > threshold
    first = np.take_along_axis(falling, beyond.argmax(1, keepdims=True), 1)
    return np.where(beyond[:, -1:], first, np.float32(-1))
