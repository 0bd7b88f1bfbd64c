"""Bootstrap resamples, as the number of times that each sample is drawn."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench.base.seeding import derive_seed

Counts = NDArray[np.int32]
"""One row per resample and one column per sample."""

_CELLS = 1 << 21
_FEWEST_ROWS = 16


def units(table: pd.DataFrame) -> NDArray[np.intp]:
    """Number what is drawn as a whole: each group, or else each sample."""
    grouped = table["group"].notna().any()
    return pd.factorize(table["group"])[0] if grouped else np.arange(len(table))


def resamples(strata: Mapping[str, NDArray[np.intp]], total: int) -> Iterator[Counts]:
    """Yield `total` resamples, a few at a time. Each stratum of units keeps its size.

    A stratum's name alone seeds its draws, so all scorers, seeds and runs share them.
    """
    streams = {name: np.random.default_rng(derive_seed("resamples", name)) for name in strata}
    step = max(_FEWEST_ROWS, _CELLS // sum(map(len, strata.values())))
    for start in range(0, total, step):
        parts = []
        for name, codes in strata.items():
            size = int(codes.max()) + 1
            drawn = np.empty((min(step, total - start), size), np.int32)
            for row in drawn:
                row[:] = np.bincount(streams[name].integers(size, size=size), minlength=size)
            # A sample's counts lie side by side in memory, which is how sparse products read them.
            parts.append(np.ascontiguousarray(drawn.T).take(codes, axis=0))
        counts = np.concatenate(parts).T
        counts.flags.writeable = False
        yield counts
