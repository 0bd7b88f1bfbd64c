"""Test candidate thresholds against a limit."""

import math
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench import Floats, Limit

Mask = NDArray[np.bool_]
STEPS = 100
_BETS = np.array([0.05, 0.1, 0.2, 0.35, 0.55, 0.8, 0.999])
_GROWTH = 1.2 ** np.arange(60)
_CLEARANCE = 1e-7
_HOPED_SLACK = 0.6


def candidates(score: Floats, count: int = STEPS) -> tuple[Floats, Floats]:
    """Return falling thresholds that cut no tie, in so many equal steps, and each one's share."""
    falling = np.nan_to_num(np.sort(score)[::-1])
    counts = -(-np.arange(1, count + 1) * len(score) // count)
    # A step that ends inside a tie takes the whole of it.
    counts, steps = np.unique(
        (-falling).searchsorted(-falling[counts - 1], "right"), return_counts=True
    )
    inside, outside = falling[counts[:-1] - 1], falling[counts[:-1]]
    return np.append(just_above(outside, inside / 2 - outside / 2), -np.inf), steps / count


def just_above(score: Floats, room: Floats | float = np.inf) -> Floats:
    """Return thresholds that leave these scores out, clear of another machine's rounding."""
    with np.errstate(over="ignore"):
        clearance = np.minimum(room, _CLEARANCE * np.maximum(abs(score), 1))
        return np.maximum(score + clearance, np.nextafter(score, np.inf))


def least_growth(is_enough: Callable[[float], bool]) -> float | None:
    """Find how many times as much data passes a test that fails today; None if no amount does."""
    step = next((n for n in range(1, len(_GROWTH)) if is_enough(_GROWTH[n])), None)
    if step is None:
        return None
    low, high = _GROWTH[step - 1 : step + 1]
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if is_enough(middle) else (middle, high)
    return float(high)


class Test:
    """The rows that count towards a limit."""

    def __init__(self, limit: Limit, table: pd.DataFrame) -> None:
        self.limit, self.rows = limit, np.flatnonzero(limit.rows(table))
        self.loss = table[limit.loss].to_numpy(float)[self.rows]
        units = table["unit"].to_numpy()[self.rows]
        _, self.units, sizes = np.unique(units, return_inverse=True, return_counts=True)
        self.sizes = sizes[self.units]
        self.is_binomial = sizes.max(initial=1) == 1 and bool(np.isin(self.loss, (0, 1)).all())

    def evidence(self, candidates: Iterable[Mask]) -> "Evidence":
        """Weigh each candidate, which says what it accepts of the whole table."""
        return Evidence(self, (accepted[self.rows] for accepted in candidates))


class Evidence:
    """What speaks, for each candidate, against a mean loss above the limit."""

    def __init__(self, test: Test, candidates: Iterable[Mask]) -> None:
        self._most = most = test.limit.most
        totals, wealth = [], []
        for accepted in candidates:
            counted, loss = accepted | (test.limit.kind == "miss_rate"), test.loss * accepted
            totals.append((counted.sum(), loss.sum()))
            if not test.is_binomial:
                # Bet on each unit's slack, which is at least -1 (Waudby-Smith and Ramdas 2024).
                stakes = counted / ((1 - most) * test.sizes)
                slacks = (most - loss) * stakes, most * _HOPED_SLACK * stakes
                gains = (np.bincount(test.units, slack) for slack in slacks)
                wealth.append([np.log1p(np.outer(_BETS, g[g != 0])).sum(1) for g in gains])
        self._counted, self._errors = np.array(totals).T
        self._wealth = np.array(wealth).swapaxes(0, 1) if wealth else None

    def p_values(self, growth: float = 1.0) -> Floats:
        """Return the p-values, and those of a good case, for `growth` times as much such data."""
        from scipy.special import bdtr, logsumexp

        if self._wealth is not None:
            evidence = logsumexp(growth * self._wealth, 2) - math.log(len(_BETS))
            # Where large units are seen to be worse, the rows must meet the limit too.
            evidence[0, self._errors > self._most * self._counted] = 0
            return np.asarray(np.exp(-np.maximum(evidence, 0)))
        counted = np.floor(growth * self._counted).astype(np.int64)
        errors = np.minimum(np.round(growth * self._errors), counted)
        return np.asarray(bdtr(np.stack([errors, 0 * errors]), counted, self._most))
