"""The lowest thresholds that bound one miss rate. Any higher ones bound it too.

The thresholds of all predicted classes fall together along a path that the calibration labels
have no part in. Misses only grow along it, so the last point that passes needs no correction:
Tong, Feng and Li, "Neyman-Pearson Classification Algorithms and NP Receiver Operating
Characteristics", 2018; Bates et al., "Distribution-Free, Risk-Controlling Prediction Sets", 2021.
"""

from bisect import bisect_left

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench import Floats, GateRequest, Limit, UnmetLimitError

from ._evidence import Evidence, Test, just_above, least_growth

_POINTS = 1 << 40
_PRIOR_MISSES = 0.5


def slots(table: pd.DataFrame, request: GateRequest) -> NDArray[np.intp]:
    """Number each row's threshold: its predicted class's, or a last one for anything else."""
    count = len(request.classes)
    if not count:
        return np.zeros(len(table), np.intp)
    predicted = table["predictions"].to_numpy()
    return np.where((predicted >= 0) & (predicted < count), predicted, count)


def divide(level: float, tests: list[Test], table: pd.DataFrame) -> dict[Test, float]:
    """Give most of the level to the limits that allow the fewest misses, which need it most.

    That reads only the sizes of the classes. In groups, those may depend on the misses.
    """
    if table["unit"].duplicated().any():
        return {test: level / len(tests) for test in tests}
    weights = np.array([1 / (len(test.rows) * test.limit.most) for test in tests])
    weights /= weights.sum()
    # With less than this, a limit fails even with no miss.
    needs = np.array([(1 - test.limit.most) ** len(test.rows) for test in tests])
    levels, spare = level * weights, level - needs.sum()
    if (levels < needs).any():
        levels = needs + spare * weights if spare > 0 else level * needs / needs.sum()
    return dict(zip(tests, levels.tolist(), strict=True))


def require_enough(levels: dict[Test, float]) -> None:
    """Refuse if a limit has too few rows even with no miss, and name the one that lacks most."""
    lacking = {test.limit: _growth_needed(test, level) for test, level in levels.items()}
    if lacking and max(lacking.values()) > 1:
        limit = max(lacking, key=lacking.__getitem__)
        raise UnmetLimitError(limit, lacking[limit] if lacking[limit] < np.inf else None)


def _growth_needed(test: Test, level: float) -> float:
    flawless = Evidence(test, [np.zeros(len(test.rows), bool)])
    units = test.units.max() + 1

    def is_enough(growth: float) -> bool:
        # The amount that a refusal names is a whole number of units.
        growth = growth if test.is_binomial else int(growth * units) / units
        return bool(flawless.p_values(growth)[0, 0] <= level)

    return 1.0 if is_enough(1.0) else least_growth(is_enough) or np.inf


def floors(test: Test, request: GateRequest, level: float, probe: pd.DataFrame | None) -> Floats:
    """Return the lowest threshold of each slot. The limit's own class needs none."""
    table, limit = request.calibration, test.limit
    score, slot = table["score"].to_numpy()[test.rows], slots(table, request)[test.rows]
    # Where all move as one, the scores only mark out the path, so calibration's will do.
    scale, leads = table["score"], np.zeros(len(request.classes) + 1)
    if probe is not None and len(request.classes) > 2 and _missed(limit, probe).any():
        scale, leads = probe["score"], _leads(limit, probe, request)
    # Halved, since the gap between two infinite scores would overflow.
    halves, places = np.nan_to_num(np.sort(scale.to_numpy())) / 2, np.linspace(0, 1, len(scale))
    start, end = 1.01 - leads.min(), -0.01 - leads.max()

    def at(point: int) -> Floats:
        ranks = start + (end - start) * point / _POINTS + leads
        with np.errstate(over="ignore"):
            cuts = np.nextafter(2 * np.interp(ranks, places, halves), np.inf)
        cuts[ranks > 1], cuts[ranks < 0] = np.inf, -np.inf
        return np.asarray(cuts)

    def fails(point: int) -> bool:
        least = at(point)[slot]
        return bool(Evidence(test, [(score >= least) & (least < np.inf)]).p_values()[0, 0] > level)

    found = at(bisect_left(range(_POINTS + 1), 1, key=fails) - 1)
    finite = np.isfinite(found)
    found[finite] = just_above(found[finite])
    if limit.column == "labels":
        found[limit.value] = -np.inf
    return found


def _missed(limit: Limit, table: pd.DataFrame) -> Floats:
    return np.where(limit.rows(table), table[limit.loss], 0.0)


def _leads(limit: Limit, probe: pd.DataFrame, request: GateRequest) -> Floats:
    """Learn by how many ranks, from 0 to 1, each slot's threshold should stand above the usual.

    Misses are taken to thin out exponentially with the rank of the score, from a height that
    depends on the predicted class. The leads make the next miss as likely in one as in another.
    """
    ranks, slot = probe["score"].rank(pct=True).to_numpy(), slots(probe, request)
    missed, size = _missed(limit, probe), len(request.classes) + 1
    decay = np.average(ranks, weights=probe["loss"] + missed)
    exposure = np.exp(-ranks / decay) * ((slot != limit.value) | (limit.column != "labels"))
    expected = np.bincount(slot, exposure, size) * missed.sum() / exposure.sum()
    heights = (np.bincount(slot, missed, size) + _PRIOR_MISSES) / (expected + _PRIOR_MISSES)
    return np.asarray(decay * np.log(heights))
