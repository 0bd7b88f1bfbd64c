"""A kind of prediction problem, reduced to one loss per sample."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from uqbench.data import Data
from uqbench.fields import Rule
from uqbench.plugin import Plugin
from uqbench.training import Objective

LossKind = Literal["binary", "bounded", "unbounded"]


class Task(Plugin, ABC):
    """Says how a model is trained, what its outputs mean, and how wrong each one is."""

    loss_kind: ClassVar[LossKind]
    rules: ClassVar[Sequence[Rule]]
    """How fields follow from other fields; the first usable rule wins. One must give `loss`."""

    @abstractmethod
    def outputs(self, data: Data) -> int:
        """Return the width of the output layer of a new model."""

    @abstractmethod
    def objective(self, network: nn.Module) -> Objective:
        """Return what training minimises."""

    @abstractmethod
    def reduce(self, output: Any) -> dict[str, Tensor]:
        """Turn what a module returned into fields. The first is what `samples` are made of."""

    def check(self, fields: Mapping[str, Tensor], data: Data) -> None:
        """Raise a `DataError` if a model with these output fields cannot fit the data."""

    def review(self, loss: Tensor, data: Data) -> list[str]:
        """Return warnings about a supplied model that has these test losses."""
        return []
