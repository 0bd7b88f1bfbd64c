"""What stands beside a value: its bootstrap interval, or the band of a calibrated scorer."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from uqbench.base.crashes import running
from uqbench.base.errors import explain
from uqbench.base.seeding import derive_seed
from uqbench.board.cautions import scarcity
from uqbench.board.measuring import Value
from uqbench.board.unseen import Unseen
from uqbench.data.dataset import is_labelled
from uqbench.kinds.metric import Outcomes
from uqbench.scoring.score_table import ScoreTable
from uqbench.stats.intervals import ENDS, Estimate, effective_units, interval, mean_estimate
from uqbench.stats.resampling import Counts, resamples, units
from uqbench.stats.risk_coverage import Floats

Key = tuple[str, str]
"""A scorer's alias, empty for the model, and a metric's name."""

Strata = Mapping[str, NDArray[np.intp]]
_MOST_THREADS = 4


@dataclass
class Bands:
    """The uncertainty of one split's values, which are means over the seeds."""

    estimates: dict[Key, Estimate] = field(default_factory=dict)
    calibrated: dict[Key, Floats] = field(default_factory=dict)
    caution: str = ""
    failures: list[str] = field(default_factory=list)

    def ends(self) -> Iterator[tuple[Key, Floats]]:
        """Yield the two ends of each band."""
        yield from self.calibrated.items()
        for key, estimate in self.estimates.items():
            yield key, interval(estimate)


def find_bands(
    seeds: Sequence[Mapping[str, ScoreTable]], role: str, values: Sequence[Value], total: int
) -> Bands:
    """Resample one split, in the same way for every scorer and seed. `values` are all theirs."""
    if not total:
        return Bands()
    by_key: dict[Key, list[Value]] = defaultdict(list)
    for value in values:
        if value.outcomes is not None:
            by_key[value.key].append(value)
    whole = {key: found[0].metric.band for key, found in by_key.items() if len(found) == len(seeds)}
    roles = [role] if is_labelled(role) else ["test", role]
    bands = Bands(caution=scarcity(seeds, role, roles))
    # Shifted copies of test keep its samples, so they get its resamples.
    strata = {"test" if is_labelled(name) else name: units(seeds[0][name].table) for name in roles}
    resampled = [value for value in values if whole.get(value.key) == "interval"]
    if resampled and all(codes.any() for codes in strata.values()):
        draws = _summed_draws(resampled, strata, total, bands.failures)
        unseen, count = (
            _summed_unseen(resampled, strata),
            min(map(effective_units, strata.values())),
        )
        for key, summed in draws.items():
            mean = float(np.mean([one.value for one in by_key[key]]))
            extremes = tuple(end for one in by_key[key] for end in _extremes(one))
            bands.estimates[key] = Estimate(
                mean, summed / len(seeds), unseen[key] / len(seeds), count, extremes
            )
    for key in (key for key, band in whole.items() if band == "calibrated"):
        try:
            bands.calibrated[key] = np.mean([_calibrated(one, total) for one in by_key[key]], 0)
        except Exception as error:
            bands.failures.append(f"{key[1]} failed on simulated outcomes: {explain(error)}")
    return bands


def mean_of(parts: Sequence[Bands]) -> Bands:
    """Return the bands of a mean over OOD sets, whose resamples share their test samples."""
    shared = set.intersection(*(set(part.estimates) for part in parts))
    means = {key: mean_estimate([part.estimates[key] for part in parts]) for key in shared}
    return Bands(means, caution=max(part.caution for part in parts))


def _summed_draws(
    values: Sequence[Value], strata: Strata, total: int, failures: list[str]
) -> dict[Key, Floats]:
    """Compute the values in each resample, and add up those of the seeds."""
    draws, start = {value.key: np.zeros(total) for value in values}, 0
    for counts in resamples(strata, total):
        for value, outcomes in _with_curves(values, counts):
            if value.key not in draws:
                continue
            try:
                with running(f"the metric {value.metric.name}", value.metric):
                    drawn = value.metric.weighted(outcomes, counts)
                draws[value.key][start : start + len(counts)] += drawn
            except Exception as error:
                del draws[value.key]
                failures.append(f"{value.metric.name} failed on a resample: {explain(error)}")
        start += len(counts)
    return draws


def _with_curves(values: Sequence[Value], counts: Counts) -> Iterator[tuple[Value, Outcomes]]:
    """Trace the scorers' curves on threads, a few ahead. The metrics stay on this one."""
    by_outcomes: dict[Outcomes, list[Value]] = defaultdict(list)
    for value in values:
        assert value.outcomes
        by_outcomes[value.outcomes].append(value)

    def traced(outcomes: Outcomes) -> Outcomes:
        outcomes.trace(counts)
        return outcomes

    threads = min(torch.get_num_threads(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        waiting = (pool.submit(traced, outcomes) for outcomes in by_outcomes)
        ahead = deque(islice(waiting, threads))
        while ahead:
            outcomes = ahead.popleft().result()
            ahead.extend(islice(waiting, 1))
            yield from ((value, outcomes) for value in by_outcomes[outcomes])
            outcomes.release()


def _summed_unseen(values: Sequence[Value], strata: Strata) -> dict[Key, Floats]:
    """Find how far unseen samples may move the values, and add up those of the seeds."""
    first, *others = strata.values()
    codes = np.concatenate([first, *(other + first.max() + 1 for other in others)])
    shifts, unseen = {value.key: np.zeros(2) for value in values}, None
    for value in values:
        assert value.outcomes
        if unseen is None or unseen.of is not value.outcomes:
            unseen = Unseen(value.outcomes, value.metric, codes)
        shifts[value.key] += unseen.shifts(value.metric, value.value)
    return shifts


def _extremes(value: Value) -> tuple[float, ...]:
    """Return the range of the per-sample numbers that a metric reads."""
    assert value.outcomes
    columns = value.outcomes.columns
    terms = columns.get("values", columns.get("loss") if "loss" in value.metric.needs else None)
    return () if terms is None else (float(terms.min()), float(terms.max()))


def _calibrated(value: Value, total: int) -> Floats:
    """Seeds share their hard samples, so their bands are averaged, and not their draws."""
    assert value.outcomes
    rng = np.random.default_rng(derive_seed("calibrated"))
    with running(f"the metric {value.metric.name}", value.metric):
        return np.asarray(np.quantile(value.metric.if_calibrated(value.outcomes, total, rng), ENDS))
