"""Choose the cheapest thresholds on a grid, with one axis for each block of predicted classes."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench import Floats

from ._evidence import STEPS, Evidence, Test, candidates

Point = tuple[int, ...]
_PRICES = np.append(0, np.geomspace(1e-3, 1e4, 100))
_ROUNDS = 3


class Grid:
    """A point gives each block a step: 0 accepts nothing, and each further one as much more."""

    def __init__(self, score: Floats, blocks: NDArray[np.intp], count: int) -> None:
        self._blocks = blocks
        self._steps = np.zeros(len(score), np.intp)
        self.axes: list[Floats] = []
        for block in range(count):
            rows = blocks == block
            # Finer steps than the sampling error would only add to the correction.
            steps = min(STEPS, math.isqrt(rows.sum()))
            axis = np.append(np.inf, candidates(score[rows], steps)[0] if steps else [])
            self._steps[rows] = 1 + (-axis[1:]).searchsorted(-score[rows])
            self.axes.append(axis)

    @property
    def size(self) -> float:
        """How many points there are."""
        return float(np.prod([len(axis) for axis in self.axes], dtype=float))

    def thresholds(self, point: Point) -> Floats:
        """Return the threshold of each block."""
        return np.array([axis[step] for axis, step in zip(self.axes, point, strict=True)])

    def sums(self, values: Floats) -> list[Floats]:
        """For each block and step, add up the values of the rows that it accepts."""
        return [
            np.bincount(self._steps[rows], values[rows], len(axis)).cumsum()
            for block, axis in enumerate(self.axes)
            for rows in [self._blocks == block]
        ]

    def evidence(self, tests: Iterable[Test], points: Sequence[Point]) -> list[Evidence]:
        """Weigh some points against each limit."""
        return [
            test.evidence(self._steps <= np.array(point)[self._blocks] for point in points)
            for test in tests
        ]


def cheapest(costs: Floats) -> int:
    """Return the step of the least cost. Of equal ones, the last defers the fewest."""
    return len(costs) - 1 - int(costs[::-1].argmin())


class RiskSearch:
    """Finds a cheap point that meets the risk limits, with each block at or above its floor.

    The level is divided among all points of the grid, so every test holds at once. The search
    and the floors may then depend on the labels in any way.
    """

    def __init__(
        self, grid: Grid, table: pd.DataFrame, tests: list[Test], floors: Floats, level: float
    ) -> None:
        self.grid, self._tests, self._level = grid, tests, level / grid.size
        self._costs = [
            costs[axis >= floor]
            for costs, axis, floor in zip(
                grid.sums(table["extra"].to_numpy()), grid.axes, floors, strict=True
            )
        ]
        # Each price of an error gives one point of the frontier between cost and risk.
        excess = np.zeros(len(table))
        for test in tests:
            most = test.limit.most
            excess[test.rows] += (test.loss - most / 2) / test.sizes / (most * len(test.rows))
        risks = grid.sums(excess * abs(table["extra"]).sum() / len(tests))
        frontier = (
            tuple(
                cheapest(c + price * r[: len(c)]) for c, r in zip(self._costs, risks, strict=True)
            )
            for price in _PRICES
        )
        self._frontier = list(dict.fromkeys(frontier))
        self.evidence = grid.evidence(tests, self._frontier)

    def cost(self, point: Point) -> float:
        """Return what a point costs, less the cost of deferring everything."""
        return float(sum(costs[step] for costs, step in zip(self._costs, point, strict=True)))

    def passes(self, evidence: Iterable[Evidence], growth: float = 1.0) -> NDArray[np.bool_]:
        """Tell which points meet all the limits."""
        passed = [one.p_values(growth)[0] <= self._level for one in evidence]
        return np.asarray(np.all(passed, axis=0))

    def best(self) -> Point | None:
        """Take the cheapest point of the frontier that passes, and improve it block by block."""
        point = self._cheapest_of(self._frontier, self.evidence)
        if point is None:
            return None
        for _ in range(_ROUNDS):
            before = point
            for block, costs in enumerate(self._costs):
                steps = np.flatnonzero(costs < costs[point[block]]).tolist()
                if near := [(*point[:block], step, *point[block + 1 :]) for step in steps]:
                    point = self._cheapest_of(near, self.grid.evidence(self._tests, near)) or point
            if point == before:
                break
        return point

    def _cheapest_of(self, points: list[Point], evidence: list[Evidence]) -> Point | None:
        safe = (points[number] for number in np.flatnonzero(self.passes(evidence)))
        return min(safe, key=self.cost, default=None)
