"""The plugin that turns held-out scores and a user's limits into a gate's thresholds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench.base.errors import InputError
from uqbench.base.plugin import Plugin

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Limit:
    """A bound on a mean loss over the rows whose `column` has this `value`, by default all rows.

    A `risk` is the mean over those that are accepted. A `miss_rate` is the mean over all of them,
    with a loss of 0 for the deferred. Each unit counts the same, as if one of its rows were drawn
    at random: no bound that counts rows could hold, since a unit too rare to have been seen may
    be of any size.
    """

    kind: Literal["risk", "miss_rate"]
    most: float
    name: str = ""
    """What the user calls the `value`, such as a class's name."""
    column: str = ""
    value: Any = None
    loss: str = "loss"
    """The column of losses in [0, 1]. Rows where it is empty do not count."""

    def __str__(self) -> str:
        whose = self.name and f" for the class {self.name!r}"
        return f"a {self.kind.replace('_', ' ')} of {self.most:g}{whose}"

    def rows(self, table: pd.DataFrame) -> Mask:
        """Tell which rows count."""
        known = table[self.loss].notna().to_numpy()
        return known & (table[self.column].to_numpy() == self.value) if self.column else known

    def observed(self, table: pd.DataFrame, accepted: Mask) -> float:
        """Measure it on a table with the column `unit`. It is NaN if no row counts."""
        rows = self.rows(table)
        units, loss = table["unit"].to_numpy()[rows], table[self.loss].to_numpy()[rows]
        weights = 1 / np.bincount(units)[units]
        total = weights[accepted[rows]].sum() if self.kind == "risk" else weights.sum()
        return float((weights * loss)[accepted[rows]].sum() / total) if total else math.nan


@dataclass(frozen=True)
class GateRequest:
    """What a gate must meet, and the rows to go by.

    The tables have the columns `score`, `loss` and `unit`, which numbers the groups or else the
    rows. A classifier's have `labels` and `predictions` too, as numbers of the `classes`. With
    costs, `cost` is that of accepting the row.
    """

    calibration: pd.DataFrame
    limits: Sequence[Limit]
    confidence: float
    """The least probability with which all limits must hold together."""
    classes: Sequence[str] = ()
    """Empty unless each input has one class."""
    defer_cost: float | None = None
    """Without costs, the fewer inputs are deferred the better."""
    priced: frozenset[int] = frozenset()
    """The classes that have a cost of their own."""
    probe: pd.DataFrame | None = None
    """Other held-out rows, if the run stored any. What is learnt from them needs no correction."""

    @property
    def kinds(self) -> frozenset[str]:
        """The kinds of its limits, and `cost` if it has costs."""
        return frozenset([one.kind for one in self.limits] + ["cost"] * bool(self.defer_cost))


@dataclass(frozen=True)
class Thresholds:
    """The lowest score to accept. At infinity, nothing is accepted."""

    rest: float
    """For any prediction that has none of its own."""
    by_class: Mapping[int, float] = field(default_factory=dict)
    """By the number of the predicted class."""

    @property
    def lowest(self) -> float:
        """Below this score an input is deferred, whatever is predicted."""
        return min([self.rest, *self.by_class.values()])

    def accepts(self, scores: Any, predictions: Any = None) -> Mask:
        """Decide for each score. The `predictions` are needed if classes have their own."""
        least = np.full(len(scores), self.rest)
        if self.by_class:
            least = pd.Series(predictions).map(self.by_class).fillna(self.rest).to_numpy(float)
        return np.asarray((np.asarray(scores) >= least) & (least < np.inf))


class UnmetLimitError(InputError):
    """No threshold can be shown to meet a limit. The gate tells the user what would help."""

    def __init__(self, limit: Limit, growth: float | None = None) -> None:
        super().__init__(f"no threshold is shown to meet {limit}")
        self.limit = limit
        self.growth = growth
        """How many times as much such data would do, if any amount would."""


class GateMethod(Plugin, ABC):
    """Subclasses set `name` and `handles`, and implement `fit`."""

    handles: ClassVar[frozenset[str]] = frozenset({"risk"})
    """What it can be asked for: any of `risk`, `miss_rate` and `cost`."""

    @abstractmethod
    def fit(self, request: GateRequest) -> Thresholds:
        """Return thresholds that meet the request, or raise `UnmetLimitError`."""
