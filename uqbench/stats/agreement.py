"""Whether two sets of scores could have come from one scorer."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

from uqbench.stats.risk_coverage import Curve, Floats

ROUNDING = 1e-3
"""As a share of the scores' spread, and of the number of places in a ranking."""
FALSE_ALARMS = 1e-3
"""The chance of refusing one honest column of a random scorer, if its statistics are normal."""


def beyond_rounding(claimed: Floats, rerun: Floats) -> int:
    """Count the samples that differ by more than another machine's arithmetic explains."""
    finite = rerun[np.isfinite(rerun)]
    spread = np.subtract(*np.quantile(finite, [0.95, 0.05])) if len(finite) else 0
    if far := int((~np.isclose(claimed, rerun, 1e-4, ROUNDING * spread)).sum()):
        return far
    # Where scores tie, or nearly do, the smallest change can still put the errors last.
    moved = abs(places(claimed) - places(rerun))
    return int((moved > 0).sum()) if moved.mean() > ROUNDING else 0


def beyond_sampling(
    columns: Sequence[Floats], targets: Sequence[Mapping[str, Floats]]
) -> str | None:
    """Name a way in which claimed scores are unlike the other draws of a random scorer.

    There is an array of draws x samples for each seed, whose first draw is the claimed one. A
    target is what a forger would want low among the most trusted samples; NaN leaves one out.
    Each statistic treats all draws alike, so an honest one lies in the others' prediction interval.
    """
    by_seed = [_statistics(draws, own) for draws, own in zip(columns, targets, strict=True)]
    others = len(columns[0]) - 1
    limit = -stdtrit(others - 1, FALSE_ALARMS / 2 / len(by_seed[0])) * np.sqrt(1 + 1 / others)
    for name in by_seed[0]:
        values = np.mean([found[name] for found in by_seed], axis=0)
        # A statistic of few distinct values may not vary at all among so few draws.
        spread = max(values[1:].std(ddof=1), 1e-6)
        if abs(values[0] - values[1:].mean()) > limit * spread:
            return name
    return None


def _statistics(draws: Floats, targets: Mapping[str, Floats]) -> dict[str, Floats]:
    # Ranks among all draws keep a change of scale visible, and are not swayed by heavy tails.
    ranks = places(draws.ravel()).reshape(draws.shape)
    off = ranks - ranks.mean(0)
    found = {
        "their level": ranks.mean(1),
        "their scatter": np.log(np.mean(off**2, 1) + 1e-12),
    }
    for name, target in targets.items():
        known = ~np.isnan(target)
        areas = [Curve(one[known], target[known]).area for one in ranks]
        found[name] = np.array(areas) / (target[known].std() or 1)
    return found


def places(values: Floats) -> Floats:
    """Give each value its place from 0 to 1. Ties share theirs."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((counts.cumsum() - counts / 2)[inverse] / len(values))
