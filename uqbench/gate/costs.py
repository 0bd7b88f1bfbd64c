"""What deferring costs, and each kind of error."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.errors import InputError
from uqbench.base.settings import suggest
from uqbench.stats.risk_coverage import Floats

EVERY_CLASS = "*"
DEFER, ERROR = "defer", "error"
_Kind = tuple[int | None, int | None]
"""The true and the predicted class of an error. None stands for any."""


class Costs:
    """Costs keyed by `defer`, `error`, `TRUE`, `TRUE:PREDICTED` or `*:PREDICTED`."""

    def __init__(self, given: Mapping[str, float], classes: Sequence[str]) -> None:
        self.of_deferring, self._classes = given[DEFER], classes
        self._errors: dict[_Kind, float] = {}
        for key in (key for key in given if key != DEFER):
            if self._errors.setdefault(self._kind(key), given[key]) != given[key]:
                raise InputError(f"the errors that {key!r} stands for are given two costs")
        self.priced = frozenset(n for kind in self._errors for n in kind if n is not None)
        self._require_all()

    @staticmethod
    def checked(given: Mapping[Any, Any]) -> dict[str, float]:
        """Refuse what is wrong whatever the classes are."""
        for key, cost in given.items():
            if not (isinstance(cost, Real) and 0 <= float(cost) < math.inf):
                raise InputError(f"the cost of {key!r} must be a number from 0 up, not {cost!r}")
        if given and not given.get(DEFER):
            raise InputError(
                "say what it costs to defer an input, as in --cost defer=1. It must be above 0, "
                "or the cheapest gate would defer everything"
            )
        return {str(key): float(cost) for key, cost in given.items()}

    def of_accepting(self, table: pd.DataFrame) -> Floats:
        """Return each row's loss times the cost of its kind of error. The narrowest kind counts."""
        prices = np.full(len(table), max(self._errors.values()))
        for kind in sorted(self._errors, key=lambda kind: [n is not None for n in kind]):
            rows = np.ones(len(table), bool)
            for column, number in zip(("labels", "predictions"), kind, strict=True):
                rows &= number is None or table[column].to_numpy() == number
            prices[rows] = self._errors[kind]
        return np.asarray(prices * table["loss"].to_numpy(float))

    def _kind(self, key: str) -> _Kind:
        numbers = {EVERY_CLASS: None} | {name: n for n, name in enumerate(self._classes)}
        if key == ERROR or key in numbers:
            return None if key == ERROR else numbers[key], None
        if not self._classes:
            raise InputError(f"this task has no classes, so its costs are {DEFER} and {ERROR}")
        # A class's name may have a colon of its own.
        parts = [(key[:n], key[n + 1 :]) for n, mark in enumerate(key) if mark == ":"]
        for true, predicted in parts:
            if true == predicted != EVERY_CLASS and true in numbers:
                raise InputError(f"{key!r} is a right prediction, which costs nothing")
            if true in numbers and predicted in numbers:
                return numbers[true], numbers[predicted]
        name = next(name for name in parts[0] if name not in numbers) if parts else key
        raise InputError(
            f"there is no class {name!r}. A cost is for {DEFER}, {ERROR}, a true class, or "
            f"TRUE:PREDICTED. {suggest(name, self._classes)}"
        )

    def _require_all(self) -> None:
        known, numbers = self._errors, range(len(self._classes))
        if (None, None) in known:
            return
        advice = f"give the cost of every other error with --cost {ERROR}=COST"
        if not known:
            raise InputError(f"no error has a cost; {advice.replace('every other', 'an')}")
        for true in (number for number in numbers if (number, None) not in known):
            for predicted in numbers:
                if true != predicted and known.keys().isdisjoint(
                    [(true, predicted), (None, predicted)]
                ):
                    names = self._classes[true], self._classes[predicted]
                    raise InputError(
                        f"accepting {names[0]!r} as {names[1]!r} has no cost; {advice}"
                    )
