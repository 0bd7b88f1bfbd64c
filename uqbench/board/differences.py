"""Compare scorers with one of them, on the same resamples."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from uqbench.board.intervals import Key
from uqbench.stats.intervals import Estimate
from uqbench.stats.ties import paired_interval

_COLUMNS = ["scorer", "difference", "low", "high", "significant"]


def differences(
    results: pd.DataFrame, estimates: Mapping[Key, Estimate], baseline: str, metric: str
) -> pd.DataFrame:
    """Tabulate each scorer's value less the baseline's, from the `results` of one split.

    Where there are no resamples, there is no interval, and nothing is significant.
    """
    rows = results[results["metric"] == metric]
    values = rows.pivot(index="scorer", columns="seed", values="value").dropna()
    found = []
    for alias in values.index.drop(baseline) if baseline in values.index else ():
        pair = values.loc[[alias, baseline]].to_numpy()
        first, second = (estimates.get((one, metric)) for one in (alias, baseline))
        low, high = paired_interval(pair, first, second) if first and second else (np.nan, np.nan)
        found.append((alias, (pair[0] - pair[1]).mean(), low, high, bool(low > 0 or high < 0)))
    return pd.DataFrame(found, columns=_COLUMNS)
