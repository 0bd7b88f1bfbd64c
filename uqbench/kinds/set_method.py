"""The plugin that gives each input a set, which holds the truth with a stated probability."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from uqbench.data.fields import Batch
from uqbench.kinds.scorer import FALLBACK, Method
from uqbench.stats.conformal import conformal_quantile, fewest_units
from uqbench.stats.risk_coverage import Floats

Coverage = Annotated[float, Field(gt=0, lt=1)]


@dataclass(frozen=True)
class Calibration:
    """What `nonconformity` returned for the calibration split."""

    scores: Floats
    """N x parts."""
    labels: NDArray[Any] | None = None
    """Where each sample has a single one."""
    groups: NDArray[Any] | None = None
    classes: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    """Append what a reader of the results should know."""

    def threshold(self, coverage: float) -> float:
        """Return the least score that covers this share of a new sample's parts, on average.

        Each group counts as one sample. With too few of them, it is infinite.
        """
        return conformal_quantile(self.scores, coverage, self.groups)

    def take(self, rows: NDArray[Any]) -> "Calibration":
        """Select samples."""
        labels, groups = (None if one is None else one[rows] for one in (self.labels, self.groups))
        return replace(self, scores=self.scores[rows], labels=labels, groups=groups)

    def by_class(self) -> list["Calibration"]:
        """Part the samples by their true class."""
        assert self.labels is not None
        ends = np.bincount(self.labels, minlength=len(self.classes)).cumsum()
        return [self.take(rows) for rows in np.split(self.labels.argsort(), ends[:-1])]

    def note_too_few(self, what: str, coverage: float) -> None:
        """Say what follows from an infinite threshold. This marks the method's row."""
        units = "samples" if self.groups is None else "groups"
        self.notes.append(
            f"{FALLBACK}{what}, for lack of {fewest_units(coverage):,} calibration {units}"
        )


class SetMethod(Method, ABC):
    """Subclasses set `name`, `tasks` and `needs`, and implement `nonconformity` and `predict`.

    An optional `fit` tunes the method on the probe split, if there is one. The task says what
    form a set has, and judges it with its rules for `set_loss` and `set_size`.
    """

    fit_needs = frozenset({"labels"})
    """What `fit` and `nonconformity` read beside `needs`."""

    coverage: Coverage = 0.9
    """The promised coverage. A run sets it to `--coverage`."""

    thresholds: Floats
    """What `calibrate` found."""

    @abstractmethod
    def nonconformity(self, batch: Batch) -> Tensor:
        """Return how badly each sample's truth fits the prediction.

        A truth with several parts, such as pixels or labels, gets a row of scores that is padded
        with NaN. The threshold then bounds the mean share of missed parts, over the samples that
        have any.
        """

    def calibrate(self, data: Calibration) -> None:
        """Set `thresholds`. By default there is one."""
        self.thresholds = np.array([data.threshold(self.coverage)])
        if self.thresholds[0] == np.inf:
            data.note_too_few("every set holds everything", self.coverage)

    @abstractmethod
    def predict(self, batch: Batch) -> Tensor:
        """Return each sample's set: all whose nonconformity would be at most the threshold."""

    def as_lists(self, sets: Tensor, classes: Sequence[str]) -> list[Any]:
        """Give each set in the form that a gate returns: class names, or else its numbers."""
        if sets.ndim != 2 or sets.is_floating_point():
            return sets.tolist()
        names = np.array([*classes, *range(len(classes), sets.shape[1])], object)[: sets.shape[1]]
        return [names[row].tolist() for row in sets.cpu().numpy()]

    def state_dict(self) -> dict[str, Any]:
        # As text, since JSON has no infinity and some devices have no float64.
        return {"thresholds": list(map(repr, self.thresholds.tolist()))}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.thresholds = np.array(state["thresholds"], float)
