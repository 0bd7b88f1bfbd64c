"""Simulate the coverage of every set method: python benchmarks/sets/coverage.py [DRAWS]."""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from prediction_sets import OF_CLASSES, class_coverage, interval_coverage, pixel_coverage

DRAWS = int(sys.argv[1]) if sys.argv[1:] else 1000
KINDS = ["plain", "ties", "groups", "rare class"]


def mean(found):
    """Give the mean in percent, with its standard error."""
    found = found[~np.isnan(found)]
    return f"{100 * found.mean():.1f} ± {100 * found.std() / len(found) ** 0.5:.1f}"


def promised(name, kind):
    """Return the coverage of all inputs, or that of the worst class where each is promised."""
    found = class_coverage(name, kind, DRAWS)
    worst = 1 + np.nanmean(found[:, 1:], 0).argmin()
    return found[:, worst if name.endswith("classwise") else 0]


print("| Method |", " | ".join(KINDS), "|")
for name in OF_CLASSES:
    print(f"| `{name}` |", " | ".join(mean(promised(name, kind)) for kind in KINDS), "|")
for name in ("split-interval", "normalised-interval"):
    print(f"| `{name}` | {mean(interval_coverage(name, DRAWS))} |")
print(f"| `pixel-crc` | {mean(pixel_coverage(DRAWS))} |")
