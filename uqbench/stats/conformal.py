"""The threshold of split conformal prediction, of conformal risk control, and of both on groups.

Angelopoulos et al., "Conformal Risk Control", 2024. Lee, Barber and Willett, "Distribution-free
Inference with Hierarchical Data", 2023.
"""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench.stats.risk_coverage import Floats

_ROUNDING = 1e-7
_LEVEL = 0.01


def conformal_quantile(scores: Floats, coverage: float, groups: NDArray[Any] | None) -> float:
    """Return the least score with a weight of (units + 1) * coverage at or below it.

    Each unit, a group or else a row, has weight 1, which its rows and then their scores share.
    NaN is no score. A row without any is left out, since it would make every threshold look good.
    """
    present = ~np.isnan(scores)
    parts = present.sum(1)
    counted = np.flatnonzero(parts)
    units = np.arange(len(counted)) if groups is None else pd.factorize(groups[counted])[0]
    sizes, parts = np.bincount(units), parts[counted]
    if len(sizes) < fewest_units(coverage):
        return math.inf
    weights = np.repeat(1 / (sizes[units] * parts), parts)
    values = scores[present]
    order = values.argsort()[::-1]
    # The unseen unit may be missed whole, which leaves this much for the others to lose.
    allowed = (len(sizes) + 1) * (1 - coverage) - 1
    missed = weights[order].cumsum().searchsorted(allowed + _ROUNDING, "right")
    return float(values[order[min(int(missed), len(values) - 1)]])


def fewest_units(coverage: float) -> int:
    """Count the samples or groups that a finite threshold takes."""
    return max(1, math.ceil((1 - _ROUNDING) / (1 - coverage) - 1))


def falls_short(reached: float, coverage: float, tested: float, calibrated: float) -> bool:
    """Tell whether a coverage is lower than chance explains, at a level of 1%.

    Both the units that were `tested` and those that it was `calibrated` on are a random draw.
    """
    from scipy.stats import betabinom

    law = betabinom(round(tested), *((calibrated + 1) * np.array([coverage, 1 - coverage])))
    return bool(law.cdf(math.ceil(reached * round(tested) - _ROUNDING)) < _LEVEL)
