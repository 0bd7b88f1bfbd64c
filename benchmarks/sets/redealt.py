"""Deal a regression run's held-out groups again: python benchmarks/sets/redealt.py DIR.

With few groups one calibration says little. This parts the groups of calibration and test in
halves 1,000 times, and gives the mean coverage and width of each kind of interval.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from uqbench.stats.conformal import conformal_quantile

samples = Path(sys.argv[1], "samples", "seed-0")
rows = pd.concat(pd.read_parquet(samples / f"{role}.parquet") for role in ("calibration", "test"))
groups, errors = pd.factorize(rows["group"])[0], abs(rows["labels"] - rows["mean"]).to_numpy()
std = rows["std"].to_numpy()
print(f"the model's own: {np.mean(errors <= 1.645 * std):.1%}, width {2 * 1.645 * std.mean():.2f}")
for name, scale in {"split-interval": np.ones_like(std), "normalised-interval": std}.items():
    rng, scores, found = np.random.default_rng(0), errors / scale, []
    for _ in range(1000):
        known = rng.permutation(groups.max() + 1)[groups] % 2 == 0
        limit = conformal_quantile(scores[known, None], 0.9, groups[known])
        found.append((np.mean(scores[~known] <= limit), 2 * limit * scale[~known].mean()))
    coverage, width = np.mean(found, 0)
    print(f"{name}: {coverage:.1%}, width {width:.2f}")
