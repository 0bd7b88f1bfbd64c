"""What binned calibration measures show when the probabilities are right."""

import numpy as np
from numpy.typing import NDArray

from uqbench import Floats

_SLICES = 100


def calibrated_gaps(
    probability: Floats, bins: NDArray[np.intp], draws: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Draw outcomes from the probabilities. Return each non-empty bin's gaps, and its share.

    The samples of a thin slice of a bin share one binomial, so the cost is not N x draws.
    """
    cells = bins * (_SLICES + 1) + (probability * _SLICES).astype(np.intp)
    sizes, expected = np.bincount(cells), np.bincount(cells, probability)
    used = np.flatnonzero(sizes)
    sizes, expected = sizes[used], expected[used]
    right = rng.binomial(sizes, np.minimum(expected / sizes, 1), (draws, len(used)))
    _, starts = np.unique(used // (_SLICES + 1), return_index=True)
    counts = np.add.reduceat(sizes, starts)
    return abs(np.add.reduceat(right - expected, starts, axis=1)) / counts, counts / counts.sum()
