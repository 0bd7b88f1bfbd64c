"""A threshold for each predicted class, for miss rates and costs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench import Floats, GateMethod, GateRequest, Thresholds, UnmetLimitError, hookimpl

from ._evidence import Test, least_growth
from ._grid import Grid, RiskSearch, cheapest
from ._misses import divide, floors, require_enough, slots

_SHARE_OF_RISKS = 0.1
"""Their level is spread over a whole grid, so a smaller one hardly costs them more."""
_ROWS_OF_ITS_OWN = 300
_MOST_BLOCKS = 12
"""With more, the correction for the grid's size outweighs what a block of its own gains."""


class PerClass(GateMethod):
    """A threshold for each predicted class: the least cost that is shown to meet every limit.

    Miss rates set floors under the thresholds, and costs and risks raise them. The chance of
    failure is divided among the limits, so that they hold together.
    """

    name = "per-class"
    citation = "Tong, Feng and Li 2018; Angelopoulos et al. 2021, arXiv:2110.01052"
    handles = frozenset({"risk", "miss_rate", "cost"})

    def fit(self, request: GateRequest) -> Thresholds:
        table = request.calibration
        tests = [Test(limit, table) for limit in request.limits]
        misses, risks = ([t for t in tests if t.limit.kind == k] for k in ("miss_rate", "risk"))
        level = 1 - request.confidence
        for_risks = level * (_SHARE_OF_RISKS if misses else 1) if risks else 0
        require_enough(levels := divide(level - for_risks, misses, table))
        # What one limit gains by lowering a threshold is lost if another raises it again.
        probe = request.probe if len(tests) == 1 else None
        least = np.full(len(request.classes) + 1, -np.inf)
        for test, own in levels.items():
            least = np.maximum(least, floors(test, request, own, probe))
        # What accepting a row costs beyond deferring it.
        extra = table["cost"] - request.defer_cost if request.defer_cost else -1.0
        table = table.assign(extra=extra, slot=slots(table, request))
        if risks:
            least = _within_risks(table, _partitions(table, request), risks, least, for_risks)
        elif request.defer_cost:
            least = _cheapest(table, _partitions(table, request)[0], least)
        return Thresholds(float(least[-1]), dict(enumerate(least[:-1].tolist())))


def _partitions(table: pd.DataFrame, request: GateRequest) -> list[NDArray[np.intp]]:
    """Offer ways to give each slot a block: from the finest that the data bears to one for all."""
    size = len(request.classes) + 1
    named = [*request.priced, *(one.value for one in request.limits if one.column == "labels")]
    counts = np.bincount(table["slot"], minlength=size)
    special = (np.isin(np.arange(size), named) | (size <= 3)) & (counts > 0)
    choices = (special | (counts >= _ROWS_OF_ITS_OWN), special, np.zeros(size, bool))
    found = {own.tobytes(): np.where(own, own.cumsum(), 0) for own in choices}
    return list(found.values())


def _grid(table: pd.DataFrame, blocks: NDArray[np.intp]) -> Grid:
    return Grid(table["score"].to_numpy(), blocks[table["slot"]], int(blocks.max()) + 1)


def _cheapest(table: pd.DataFrame, blocks: NDArray[np.intp], least: Floats) -> Floats:
    grid = _grid(table, blocks)
    allowed = Thresholds(np.inf, dict(enumerate(least))).accepts(table["score"], table["slot"])
    point = tuple(map(cheapest, grid.sums(table["extra"].to_numpy() * allowed)))
    return np.maximum(least, grid.thresholds(point)[blocks])


def _within_risks(
    table: pd.DataFrame,
    partitions: list[NDArray[np.intp]],
    tests: list[Test],
    least: Floats,
    level: float,
) -> Floats:
    partitions = [blocks for blocks in partitions if blocks.max() <= _MOST_BLOCKS]
    searches, found = [], {}
    for blocks in partitions:
        grid = _grid(table, blocks)
        own = [least[blocks == block].max(initial=-np.inf) for block in range(len(grid.axes))]
        search = RiskSearch(grid, table, tests, np.array(own), level / len(partitions))
        searches.append(search)
        if (point := search.best()) is not None:
            found[search.cost(point)] = grid.thresholds(point)[blocks]
    if found:
        return found[min(found)]
    alone = (
        test.limit
        for number, test in enumerate(tests)
        if not any(one.passes([one.evidence[number]]).any() for one in searches)
    )
    growth = least_growth(lambda n: any(one.passes(one.evidence, n).any() for one in searches))
    raise UnmetLimitError(next(alone, tests[0].limit), growth)


@hookimpl
def uqbench_gate_methods() -> list[type[GateMethod]]:
    return [PerClass]
