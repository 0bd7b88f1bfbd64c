"""Say in words what a gate accepts, and what it promises."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from uqbench.gate.costs import EVERY_CLASS
from uqbench.kinds.gate_method import Mask, Thresholds
from uqbench.records.schema import GateManifest
from uqbench.scoring.score_table import PROBABILITY, SCORE
from uqbench.stats.risk_coverage import Floats

_MOST_LISTED = 4
_OWN_SCALE = "(on the scorer's own scale, as in the score column)"


def thresholds_in_words(
    table: pd.DataFrame, alias: str, thresholds: Thresholds, classes: Sequence[str]
) -> str:
    """Give the one threshold with its unit, or say what is accepted of each predicted class."""
    if not thresholds.by_class:
        return _with_unit(table, alias, thresholds.rest)
    if len(classes) > _MOST_LISTED:
        return f"an input whose {alias} score reaches the threshold of its predicted class"

    def when(number: int) -> str:
        least = thresholds.by_class.get(number, thresholds.rest)
        if math.isinf(least):
            return "always" if least < 0 else "never"
        own = table[table["predictions"] == number]
        return f"if its {alias} score is at least {_with_unit(own, alias, least)}"

    listed = "; ".join(f"of {name!r} {when(number)}" for number, name in enumerate(classes))
    return f"a prediction {listed}"


def promise_in_words(gate: GateManifest) -> str:
    """Say what a gate promises."""
    return " ".join(_sentences(gate))


def _sentences(gate: GateManifest) -> Iterator[str]:
    if len(gate.chosen_from) > 1:
        yield f"Of {', '.join(gate.chosen_from)}, the best scorer on probe is {gate.scorer}."
    least = gate.threshold_in_words or f"{gate.threshold} {_OWN_SCALE}"
    which = f"an input whose {gate.scorer} score is at least {least}"
    which = least if gate.class_thresholds else which
    if {*map(float, gate.class_thresholds or [gate.threshold])} == {-math.inf}:
        meets = "that costs the least" if gate.costs else "the model alone meets the limit"
        which = f"every input, since {meets}"
    yield f"The gate accepts {which}."
    if limits := list(_limits(gate)):
        text = f"With probability {100 * gate.confidence:g}%, {'; and '.join(limits)}"
        if gate.grouped:
            text += (
                ", where each group counts the same, whatever its size: it is the rate for one "
                "input drawn from a random group. Over all inputs it can be higher, if large "
                "groups are worse"
            )
        yield f"{text}. That holds for inputs from the same distribution as the calibration split."
    if gate.method and not gate.method.startswith("uqbench:"):
        yield f"All this rests on the gate method {gate.method}, which uqbench cannot check."
    if gate.costs:
        costs = ", ".join(f"{key}={cost:g}" for key, cost in gate.costs.items())
        aim = "Within the limits, it" if limits else "It promises no error rate, and"
        yield f"{aim} is set for the least cost on the calibration split ({costs})."
    if gate.sets:
        yield (
            f"Each input also gets a set from {gate.sets['method']}, whose coverage is "
            f"{100 * gate.sets['coverage']:g}% on average over all inputs, accepted or not."
        )
    if gate.tolerance is not None:
        yield f"An error is a loss above {gate.tolerance:g}."


def _limits(gate: GateManifest) -> Iterator[str]:
    overall = [] if gate.risk is None else [f"{100 * gate.risk:g}%"]
    if risks := overall + _by_class(gate.class_risks, "in"):
        yield f"the risk among accepted inputs is at most {', and '.join(risks)}"
    if gate.miss_rates and gate.by_class == "[]":
        yield (
            f"at most {100 * gate.miss_rates[EVERY_CLASS]:g}% of an input's true labels are "
            "missed on average, where a deferred input misses none"
        )
    elif misses := _by_class(gate.miss_rates, "of"):
        yield f"at most {' and '.join(misses)} is accepted under another label"


def _by_class(limits: Mapping[str, float], word: str) -> list[str]:
    each = "each other class" if len(limits) > 1 else "each class"
    return [
        f"{100 * limits[name]:g}% {word} {each if name == EVERY_CLASS else f'class {name}'}"
        for name in sorted(limits, key=EVERY_CLASS.__eq__)
    ]


def _with_unit(table: pd.DataFrame, alias: str, threshold: float) -> str:
    """Give a threshold with its unit, and with the probability that decides the same, if one does.

    Both have the digits to reproduce the decisions on these rows.
    """
    from scipy.special import expit

    score = table[SCORE + alias].to_numpy()
    accepted = score >= threshold
    number = _written(threshold, score, accepted) or repr(threshold)
    if PROBABILITY + alias not in table or math.isinf(threshold) or table.empty:
        return f"{number} {_OWN_SCALE}"
    chance = table[PROBABILITY + alias].to_numpy()
    if np.allclose(chance, score):
        return f"{number} (a probability of being right)"
    if np.allclose(chance, expit(score), atol=1e-6):
        unit, equivalent = "(in log-odds)", expit(threshold)
    else:
        order = np.argsort(score)
        unit, equivalent = _OWN_SCALE, np.interp(threshold, score[order], chance[order])
    if probability := _written(equivalent, chance, accepted):
        return f"{number} {unit}, which is a probability of at least {probability}"
    return f"{number} {unit}"


def _written(least: float, values: Floats, accepted: Mask) -> str | None:
    texts = (f"{least:.{digits}g}" for digits in range(9, 18))
    return next((text for text in texts if np.array_equal(values >= float(text), accepted)), None)
