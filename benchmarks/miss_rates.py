"""Simulate gates with miss rates and costs: how often a limit is broken, and what is deferred.

Give the numbers of some cases to run only those.
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gate_simulations import Parts, fit, several

TRIALS = 1000
COSTS = {"defer": 1, "defect": 20, "ok": 2}
BOTH = {"defect": 0.02, "ok": 0.03}
CASES = [
    (Parts(), {"miss": {"defect": 0.02}}),
    (Parts(), {"miss": BOTH}),
    (Parts(), {"miss": BOTH, "risk": 0.02}),
    (Parts(), {"miss": {"defect": 0.01}}),
    (Parts(share=0.02), {"miss": {"defect": 0.05, "ok": 0.05}, "risk": 0.05}),
    (Parts(650, 207 / 650), {"miss": {"defect": 0.02}}),
    (Parts(step=0.25), {"miss": BOTH, "risk": 0.03}),
    (Parts(4000, step=0.25, group=2), {"miss": {"defect": 0.05, "ok": 0.05}, "risk": 0.05}),
    (Parts(), {"miss": {"defect": 0.05}, "cost": COSTS}),
]
OF_FIVE = [({"a": 0.03, "b": 0.05}, 0), ({"a": 0.03}, 0), ({"a": 0.03}, 2000)]


def two_classes(parts, terms):
    found = parts.trials(TRIALS, **terms)
    print(
        f"{parts} {terms}: broken {found['broken']:.1%}, refused {found['refused']:.1%}, "
        f"deferred or cost {found['paid']:.3f}, oracle {parts.oracle(**terms):.3f}"
    )


def five_classes(limits, probe_rows):
    """The true miss rates are taken from 400,000 further rows, and the deferred from a tenth."""
    rng, rows = np.random.default_rng(0), []
    new, count = several(rng, 400_000), len(limits)
    some, wrong, sizes = new[:40_000], new[new["loss"] > 0], np.bincount(new["labels"])
    for _ in range(TRIALS):
        probe = several(rng, probe_rows) if probe_rows else None
        found = fit(several(rng, 5000), list("abcde"), probe, miss=limits)
        kept, missed = (found.accepts(one["score:s"], one["predictions"]) for one in (some, wrong))
        rates = np.bincount(wrong["labels"], missed)[:count] / sizes[:count]
        rows.append(((rates > list(limits.values())).any(), 1 - kept.mean()))
    broken, deferred = np.mean(rows, 0)
    print(f"{limits}, {probe_rows} probe rows: broken {broken:.1%}, deferred {deferred:.3f}")


for number in map(int, sys.argv[1:] or range(len(CASES) + len(OF_FIVE))):
    if number < len(CASES):
        two_classes(*CASES[number])
    else:
        five_classes(*OF_FIVE[number - len(CASES)])
