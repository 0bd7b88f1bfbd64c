"""Simulate how often the gate keeps its promise."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from gate_simulations import fit
from uqbench import InputError

rng = np.random.default_rng(0)


def gate(name, chance, risk, *, levels=None, group=1, trials=1000, count=2000):
    """At coverage c a sample is wrong with `chance(c)`, and the accepted ones with `risk(c)`."""
    coverages, groups = [], np.arange(count) // group
    for _ in range(trials):
        place = rng.random(count)
        loss = 1.0 * (rng.random(count)[groups] < chance(place))
        place = np.ceil(place * levels) / levels if levels else place
        table = pd.DataFrame({"score:s": -place, "loss": loss, "group": groups})
        try:
            coverage = min(1, -fit(table, (), risk=0.05).rest)
            coverages.append(np.floor(coverage * levels) / levels if levels else coverage)
        except InputError:
            coverages.append(0)
    broken = np.mean([coverage > 0 and risk(coverage) > 0.05 for coverage in coverages])
    print(f"Gate, {name}: bound broken {broken:.1%}, mean coverage {np.mean(coverages):.3f}")


def uneven_groups(name, spread, bad_size, bad_share, trials=200, count=1000):
    """Some groups are wholly wrong. The others' risk is 0.05 c^3 at coverage c."""
    rng, coverages = np.random.default_rng(1), np.zeros(trials)
    for trial in range(trials):
        bad = rng.random(count) < bad_share
        sizes = np.where(bad, bad_size, np.ceil(rng.lognormal(0.5, spread, count)).astype(int))
        place = rng.random(sizes.sum())
        loss = bad.repeat(sizes) | (rng.random(len(place)) < 0.2 * place**3)
        groups = np.arange(count).repeat(sizes)
        table = pd.DataFrame({"score:s": -place, "loss": 1.0 * loss, "group": groups})
        with suppress(InputError):
            coverages[trial] = min(1, -fit(table, (), risk=0.05).rest)
    risks = bad_share + (1 - bad_share) * 0.05 * coverages**3
    broken = np.mean((coverages > 0) & (risks > 0.05))
    print(f"Gate, {name}: bound broken {broken:.1%}, mean coverage {coverages.mean():.3f}")


gate("risk 0.1c^3", lambda c: 0.4 * c**3, lambda c: 0.1 * c**3)
gate("flat risk 0.0505", lambda c: 0.0505, lambda c: 0.0505)
gate("five tied levels, risk 0.1c^3", lambda c: 0.4 * c**3, lambda c: 0.1 * c**3, levels=5)
gate("two tied levels, flat risk", lambda c: 0.0505, lambda c: 0.0505, levels=2)
gate("groups of 5, risk 0.1c^3", lambda c: 0.4 * c**3, lambda c: 0.1 * c**3, group=5, trials=300)
gate("groups of 5, flat risk", lambda c: 0.0505, lambda c: 0.0505, group=5, trials=300)
uneven_groups("lognormal groups", 1, 1, 0.005)
uneven_groups("5.05% of the groups wrong", 1, 1, 0.0505)
uneven_groups("rare wrong groups of 300", 0, 300, 0.001)
