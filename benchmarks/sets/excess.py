"""Compare the excess size of sets, their mean size less 1: python benchmarks/sets/excess.py DIR...

Each DIR holds a run with some of `lac`, `aps`, `raps` and `saps`, and the methods to compare with
the best of those. The interval of the ratio resamples the test images in pairs. It leaves out the
luck of calibration, so compare the coverages too.
"""

import sys

import numpy as np

import uqbench
from uqbench.stats.resampling import resamples, units

STANDARD = {"lac", "aps", "raps", "saps"}

print("| Model | Method | Coverage | Mean size | Excess over the best standard method's |")
print("| --- | --- | --- | --- | --- |")
for cell in uqbench.leaderboard(sys.argv[1:], resamples=0, report=False, progress=False).cells:
    tables = [splits["test"].table for splits in cell.seeds.values()]
    names = [name for name in cell.sets if all(f"set_size:{name}" in one for one in tables)]
    excess = {name: np.mean([one[f"set_size:{name}"] for one in tables], 0) - 1 for name in names}
    best = min(STANDARD & excess.keys(), key=lambda name: excess[name].mean(), default=None)
    counts = np.concatenate(list(resamples({"test": units(tables[0])}, 1000)))
    for name in excess if best else ():
        covered = 1 - np.mean([one[f"set_loss:{name}"] for one in tables])
        low, high = np.quantile(counts @ excess[name] / (counts @ excess[best]), (0.025, 0.975))
        ratio = f"{excess[name].mean() / excess[best].mean():.2f} ({low:.2f} to {high:.2f})"
        size = 1 + excess[name].mean()
        print(f"| {cell.model} | `{name}` | {covered:.2%} | {size:.3f} | {ratio} |")
