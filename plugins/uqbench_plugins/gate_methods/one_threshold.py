"""One threshold whose risk is bounded with high probability: Learn then Test."""

from collections.abc import Iterable

import numpy as np

from uqbench import Floats, GateMethod, GateRequest, Thresholds, UnmetLimitError, hookimpl

from ._evidence import Evidence, Test, candidates, least_growth


class OneThreshold(GateMethod):
    """One threshold for all predictions: the lowest that is shown to meet every risk limit.

    Angelopoulos et al., "Learn then Test: Calibrating Predictive Algorithms to Achieve Risk
    Control", 2021, with Wiens's fallback procedure (2003) as the correction for those tried.
    """

    name = "one-threshold"
    citation = "Angelopoulos et al. 2021, arXiv:2110.01052"

    def fit(self, request: GateRequest) -> Thresholds:
        score = request.calibration["score"].to_numpy()
        thresholds, shares = candidates(score)
        levels = shares * (1 - request.confidence)
        evidence = {
            limit: Test(limit, request.calibration).evidence(score >= one for one in thresholds)
            for limit in request.limits
        }
        if (step := _last_safe(evidence.values(), levels)) is not None:
            return Thresholds(float(thresholds[step]))
        alone = (limit for limit, own in evidence.items() if _last_safe([own], levels) is None)
        growth = least_growth(lambda more: _last_safe(evidence.values(), levels, more) is not None)
        raise UnmetLimitError(next(alone, request.limits[0]), growth)


def _last_safe(evidence: Iterable[Evidence], levels: Floats, growth: float = 1.0) -> int | None:
    """Return the last step that is shown to be safe.

    Each has its share of the level. One that passes hands what it has to the next, and so does
    one with too few samples to have a fair chance, which is never tested.
    """
    found, level = None, 0.0
    p_values = np.max([one.p_values(growth) for one in evidence], axis=0)
    for step, (p_value, at_best) in enumerate(p_values.T):
        level += levels[step]
        if at_best > level and step + 1 < len(levels):
            continue
        if p_value <= level:
            found = step
        else:
            level = 0.0
    return found


@hookimpl
def uqbench_gate_methods() -> list[type[GateMethod]]:
    return [OneThreshold]
