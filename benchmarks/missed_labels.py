"""How well the two bounds on missed labels hold, over 1,000 simulations each."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from taggers import missed_by_gates, missed_by_sets

TRIALS = 1000
CASES = {
    "1,000 images": {"count": 1000},
    "300 images": {"count": 300},
    "1,000 images, tied": {"count": 1000, "step": 1.0},
    "1,000 groups of 5": {"count": 5000, "group": 5},
}

for title, case in CASES.items():
    missed, deferred = missed_by_gates(TRIALS, **case).T
    shared = missed_by_sets("label-crc", TRIALS, **case)[:, 0]
    own = missed_by_sets("label-crc-by-label", TRIALS, **case)[:, 1:].mean(0)
    print(
        f"{title}: the gate misses over 10% in {(missed > 0.1).mean():.1%} of the fits, "
        f"{missed.mean():.1%} on average, and defers {deferred.mean():.1%}; "
        f"label-crc misses {shared.mean():.2%} (over 10% in {(shared > 0.1).mean():.0%}); "
        f"label-crc-by-label misses {own.max():.2%} of its worst label",
        flush=True,
    )
