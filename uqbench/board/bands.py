"""What stands beside a value: its bootstrap interval, or the band of a calibrated scorer."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from uqbench.board.measuring import Value
from uqbench.curve import Floats
from uqbench.data import is_labelled
from uqbench.errors import explain
from uqbench.samples import Samples
from uqbench.seeding import derive_seed
from uqbench.stats.resampling import resamples, units

Key = tuple[str, str]
"""A scorer's label, empty for the model, and a metric's name."""

ENDS = (0.025, 0.975)
_FEW = 30


@dataclass
class Bands:
    """The uncertainty of one split's values, which are means over the seeds."""

    draws: dict[Key, Floats] = field(default_factory=dict)
    """The value in each resample."""
    calibrated: dict[Key, Floats] = field(default_factory=dict)
    caution: str = ""
    failures: list[str] = field(default_factory=list)

    def ends(self) -> Iterator[tuple[Key, Floats]]:
        """Yield the two ends of each band. A resample in which there is no value is left out."""
        yield from self.calibrated.items()
        for key, draws in self.draws.items():
            if (usable := draws[np.isfinite(draws)]).size:
                yield key, np.quantile(usable, ENDS)


def find_bands(
    seeds: Sequence[Mapping[str, Samples]], role: str, values: Sequence[Value], total: int
) -> Bands:
    """Resample one split, in the same way for every scorer and seed. `values` are all theirs."""
    by_key: dict[Key, list[Value]] = defaultdict(list)
    for value in values:
        if value.outcomes is not None and value.metric.band and total:
            by_key[value.scorer, value.metric.name].append(value)
    whole = {key: found for key, found in by_key.items() if len(found) == len(seeds)}
    strata = {name: units(seeds[0][name].table) for name in _strata(role)}
    bands = Bands(caution=_caution(seeds, role) if total else "")
    resampled = {key: found for key, found in whole.items() if found[0].metric.band == "interval"}
    bands.draws = {key: np.zeros(total) for key in resampled}
    start = 0
    # Shifted copies of test keep its samples, so they get its resamples.
    named = {name if not is_labelled(name) else "test": codes for name, codes in strata.items()}
    for counts in resamples(named, total if resampled else 0):
        latest = None
        for value in values:
            key = value.scorer, value.metric.name
            if value.outcomes is None or key not in bands.draws:
                continue
            if latest is not None and latest is not value.outcomes:
                latest.release()
            latest = value.outcomes
            try:
                drawn = value.metric.weighted(value.outcomes, counts)
                bands.draws[key][start : start + len(counts)] += drawn / len(seeds)
            except Exception as error:
                del bands.draws[key]
                bands.failures.append(f"{key[1]} failed on a resample: {explain(error)}")
        start += len(counts)
    for key in whole.keys() - resampled.keys():
        try:
            bands.calibrated[key] = np.mean([_calibrated(one, total) for one in whole[key]], 0)
        except Exception as error:
            bands.failures.append(f"{key[1]} failed on simulated outcomes: {explain(error)}")
    return bands


def mean_of(parts: Sequence[Bands]) -> Bands:
    """Return the bands of a mean over OOD sets, whose resamples share their test samples."""
    shared = set.intersection(*(set(part.draws) for part in parts))
    draws = {key: np.mean([part.draws[key] for part in parts], 0) for key in shared}
    return Bands(draws, caution=max(part.caution for part in parts))


def _strata(role: str) -> list[str]:
    return [role] if is_labelled(role) else ["test", role]


def _calibrated(value: Value, total: int) -> Floats:
    """Seeds share their hard samples, so their bands are averaged, and not their draws."""
    assert value.outcomes
    rng = np.random.default_rng(derive_seed("calibrated"))
    return np.asarray(np.quantile(value.metric.if_calibrated(value.outcomes, total, rng), ENDS))


def _caution(seeds: Sequence[Mapping[str, Samples]], role: str) -> str:
    """Say what there is too little of for a bootstrap."""
    counts = {}
    if "loss" in seeds[0][role].table:
        losses = np.stack([splits[role].table["loss"] for splits in seeds])
        if np.isin(losses, (0, 1)).all():
            counts["errors"] = round(losses.sum(1).mean())
            counts["right predictions"] = losses.shape[1] - counts["errors"]
    for name in _strata(role):
        table = seeds[0][name].table
        size = int(units(table).max()) + 1
        what = "groups" if size < len(table) else "samples"
        counts[what] = min(size, counts.get(what, size))
    what, least = min(counts.items(), key=lambda item: item[1])
    return f"only {least} {what}: intervals and ties are unreliable" if least < _FEW else ""
