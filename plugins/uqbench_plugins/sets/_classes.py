"""What the methods share whose sets are of classes."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from uqbench import Batch, Calibration, ClassScores, SetMethod, Skip

_LISTED = 5


class ClassSets(SetMethod):
    """A set is a row of N x classes truth values, made from class probabilities."""

    tasks = frozenset({"classification"})
    by_class: ClassVar[bool] = False
    """Whether each class has its own threshold, so that the coverage holds for each."""

    of: str | None = None
    """A scorer whose class probabilities take the place of the model's."""
    allow_empty: bool = True
    """If False, a set always holds the likeliest class, which raises the coverage."""

    @property
    def needs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset(() if self.of else {"probs"})

    @property
    def fit_needs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"labels", "members"} if self.of else {"labels"})

    @property
    def members(self) -> tuple[str, ...]:  # type: ignore[override]
        return (self.of,) if self.of else ()

    @abstractmethod
    def _scores(self, probs: Tensor, labels: Tensor) -> Tensor:
        """Return the nonconformity of one class in each row."""

    @abstractmethod
    def _within(self, probs: Tensor, thresholds: Tensor) -> Tensor:
        """Mark the classes whose nonconformity is at most the one threshold, or their own."""

    def nonconformity(self, batch: Batch) -> Tensor:
        probs = self._probs(batch)
        # A scorer may know fewer classes than there are.
        labels = batch.labels.to(probs.device)
        known = labels < probs.shape[1]
        scores = self._scores(probs, labels * known)
        return scores.where(known.to(scores.device), torch.inf)

    def calibrate(self, data: Calibration) -> None:
        if not self.by_class:
            super().calibrate(data)
            return
        found = [own.threshold(self.coverage) for own in data.by_class()]
        self.thresholds = np.array([*found, np.inf])  # The last is for any further class.
        names = [*data.classes, *range(len(data.classes), len(found))]
        if rare := [str(name) for name, one in zip(names, found, strict=True) if one == np.inf]:
            listed = ", ".join(rare[:_LISTED]) + ", ..." * (len(rare) > _LISTED)
            count = f"{len(rare):,} class{'es' * (len(rare) > 1)}"
            data.note_too_few(f"every set holds {count} ({listed})", self.coverage)

    def predict(self, batch: Batch) -> Tensor:
        probs, thresholds = self._probs(batch), torch.from_numpy(self.thresholds)
        if self.by_class:
            thresholds = thresholds[torch.arange(probs.shape[1]).clamp(max=len(thresholds) - 1)]
        sets = self._within(probs, thresholds)
        if not self.allow_empty:
            sets |= (probs == probs.amax(1, keepdim=True)).to(sets.device)
        return sets

    def _probs(self, batch: Batch) -> Tensor:
        if not self.of:
            return batch.probs
        if not isinstance(scores := batch.members[self.of], ClassScores):
            raise Skip(f"its member {self.of} gives no class probabilities")
        return scores.log_probs.exp()
