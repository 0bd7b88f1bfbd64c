"""Check the limits and costs that a user asks for, and put them in terms of a table's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal, Self

import pandas as pd

from uqbench.base.errors import InputError
from uqbench.base.settings import suggest
from uqbench.gate.costs import EVERY_CLASS, Costs
from uqbench.kinds.gate_method import GateRequest, Limit
from uqbench.scoring.score_table import SCORE
from uqbench.stats.resampling import units

USUAL_RISK = 0.05
MISSED = "missed"
"""The column in which a task with several labels keeps the share of them that it missed."""
ByClass = Mapping[Any, float] | float | None


@dataclass(frozen=True)
class Terms:
    """What a gate is asked to meet. The limits are keyed by class, or by `*` for each."""

    risk: float | None
    confidence: float
    class_risks: dict[str, float] = field(default_factory=dict)
    miss_rates: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)
    tolerance: float | None = None

    @classmethod
    def of(
        cls,
        risk: float | None,
        confidence: float,
        class_risk: ByClass,
        miss_rate: ByClass,
        cost: Mapping[str, float] | None,
        tolerance: float | None,
    ) -> Self:
        """Take the arguments of `Gate.fit`. The usual risk applies if nothing else is asked."""
        if not isinstance(cost, Mapping | None):
            raise InputError('cost is a dict, such as {"defer": 1, "error": 20}')
        misses, costs = _by_class(miss_rate, "a miss rate"), Costs.checked(cost or {})
        risk = USUAL_RISK if risk is None and not (misses or costs) else risk
        return cls(
            risk if risk is None else _share(risk, "a risk"),
            _share(confidence, "a confidence", 0.95),
            _by_class(class_risk, "a risk"),
            misses,
            costs,
            tolerance,
        )

    def rows(self, table: pd.DataFrame, alias: str, classes: Sequence[str]) -> pd.DataFrame:
        """Add the columns that a gate method reads. Without labels, every input is an error."""
        table = table.assign(score=table[SCORE + alias], unit=units(table))
        if "loss" not in table:
            return table.assign(loss=1.0)
        if self.tolerance is not None:
            table["loss"] = 1.0 * (table["loss"] > self.tolerance)
        if self.costs:
            table["cost"] = Costs(self.costs, classes).of_accepting(table)
        return table

    def request(
        self, table: pd.DataFrame, probe: pd.DataFrame | None, alias: str, classes: Sequence[str]
    ) -> GateRequest:
        """Put the terms to a calibration table."""
        classes = classes if has_classes(table, classes) else ()
        rows = self.rows(table, alias, classes)
        if rows["loss"].min() < 0 or rows["loss"].max() > 1:
            raise InputError(
                "a gate needs a loss in [0, 1]; give --tolerance to count larger errors"
            )
        limits = [] if self.risk is None else [Limit("risk", self.risk)]
        limits += _of_classes("risk", self.class_risks, classes)
        if MISSED in table and self.miss_rates.keys() == {EVERY_CLASS}:
            limits += [Limit("miss_rate", self.miss_rates[EVERY_CLASS], loss=MISSED)]
        elif MISSED in table and self.miss_rates:
            raise InputError("this task has one miss rate for all labels, as in --miss-rate 0.05")
        else:
            limits += _of_classes("miss_rate", self.miss_rates, classes)
        costs = Costs(self.costs, classes) if self.costs else None
        scored = probe is not None and SCORE + alias in probe
        return GateRequest(
            rows,
            limits,
            self.confidence,
            classes,
            costs.of_deferring if costs else None,
            costs.priced if costs else frozenset(),
            self.rows(probe, alias, classes) if probe is not None and scored else None,
        )


def has_classes(table: pd.DataFrame, classes: Sequence[str]) -> bool:
    """Tell whether each sample has one true class."""
    return bool(classes) and "labels" in table and table["labels"].dtype.kind == "i"


def has_groups(table: pd.DataFrame) -> bool:
    """Tell whether samples come in groups."""
    return bool(table["group"].notna().any())


def _share(value: Any, noun: str, example: float = USUAL_RISK) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        none = ". No amount of data could show that it is 0" if value == 0 else ""
        raise InputError(f"{noun} lies between 0 and 1, such as {example}; not {value!r}{none}")
    return float(value)


def _by_class(given: ByClass, noun: str) -> dict[str, float]:
    every = {} if given is None else {EVERY_CLASS: given}
    named = given if isinstance(given, Mapping) else every
    return {str(name): _share(value, noun) for name, value in named.items()}


def _of_classes(
    kind: Literal["risk", "miss_rate"], given: Mapping[str, float], classes: Sequence[str]
) -> list[Limit]:
    if given and not classes:
        raise InputError("limits per class need a task with one class per sample; use --risk")
    named, numbers = dict(given), {name: number for number, name in enumerate(classes)}
    if EVERY_CLASS in named:
        named = dict.fromkeys(classes, named.pop(EVERY_CLASS)) | named
    for name in named.keys() - numbers:
        raise InputError(f"there is no class {name!r}. {suggest(name, classes)}")
    return [Limit(kind, most, name, "labels", numbers[name]) for name, most in named.items()]
