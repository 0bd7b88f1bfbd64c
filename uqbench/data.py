"""Labelled samples, and the plugin that supplies them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqbench.errors import InputError
from uqbench.images import Images
from uqbench.plugin import Plugin

ROLES = ("train", "probe", "calibration", "test")
UNSPLIT = "all"


@dataclass(frozen=True)
class Split:
    """Samples with stable `ids`. Samples of one of the `groups` always stay together."""

    ids: NDArray[Any]
    labels: Tensor
    images: Images | None = None
    groups: NDArray[Any] | None = None
    saved: Mapping[str, Tensor] = field(default_factory=dict)
    """Fields that were computed elsewhere, such as `logits` or `predictions`."""

    def __post_init__(self) -> None:
        columns = {"ids": self.ids, "images": self.images, "groups": self.groups, **self.saved}
        for name, column in columns.items():
            if column is not None and len(column) != len(self):
                raise InputError(f"there are {len(self)} labels but {len(column)} rows of {name}")

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Tensor) -> "Split":
        """Select samples by position."""
        return replace(
            self,
            ids=self.ids[rows.numpy()],
            labels=self.labels[rows],
            images=None if self.images is None else self.images.take(rows),
            groups=None if self.groups is None else self.groups[rows.numpy()],
            saved={name: values[rows] for name, values in self.saved.items()},
        )

    def rows(self) -> Tensor:
        """Return every position."""
        return torch.arange(len(self))


def numbered(prefix: str, count: int) -> NDArray[Any]:
    """Make the IDs `prefix/0`, `prefix/1` and so on."""
    return np.array([f"{prefix}/{row}" for row in range(count)], dtype=object)


@dataclass(frozen=True)
class Data:
    """Splits by role (`train`, `probe`, `calibration`, `test`), or one pool called `all`."""

    splits: Mapping[str, Split]
    classes: Sequence[str] = ()
    """The name of each label."""
    labels_are_outputs: bool = True
    """False if the labels only number some names, in an order a supplied model may not share."""
    class_map: Mapping[str, int] | None = None
    """The label of each name in the source, if they were renumbered for a model."""
    notes: Sequence[str] = ()


class Dataset(Plugin, ABC):
    """A source of labelled data."""

    @abstractmethod
    def load(self, root: Path) -> Data:
        """Read the data. Downloads belong under `root`."""

    @property
    def title(self) -> str:
        """The name in the results."""
        return self.name
