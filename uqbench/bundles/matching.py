"""Read a submission, which may hold anything, and find the bundle that it ran on."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from uqbench.base.errors import InputError
from uqbench.records.folders import reading
from uqbench.records.ownership import MANIFEST, files_in
from uqbench.records.runs import Run, read_runs
from uqbench.records.schema import Basis, BundleManifest
from uqbench.scoring.score_table import PROBABILITY, SCORE, ScoreTable

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
_MOST_VALUES = 250_000_000
_LARGEST_MANIFEST = 32 << 20
_NAME = re.compile(r"(?!.* (#\d+|\((?!column\)).*\))$).{1,80}")
"""It must not end as the names do that a merge gives to variants of one scorer."""
_OF_SPLITS = {"test": " (as from another dataset, split_seed or bundle)"}


@dataclass(frozen=True)
class Bundle:
    """One of the maintainer's bundles."""

    folder: Path
    manifest: BundleManifest
    basis: Basis

    @property
    def title(self) -> str:
        """Name it in a message."""
        return f"{self.manifest.model} on {self.manifest.dataset}"

    @property
    def seeds(self) -> list[int]:
        """Those that a submission must have."""
        return sorted(map(int, self.basis.weights))

    def differences(self, run: Run) -> Iterator[str]:
        """Say how a run's samples and model are not these."""
        manifest, splits = run.manifest, self.basis.splits
        for role in sorted(splits.keys() | manifest.splits.keys(), key=lambda r: (r != "test", r)):
            if role not in splits or role not in manifest.splits:
                yield f"it has {'no' if role in splits else 'an extra'} {role} split"
            elif splits[role].fingerprint != manifest.splits[role].fingerprint:
                yield f"its {role} split has other samples{_OF_SPLITS.get(role, '')}"
            elif splits[role].saved_fingerprint != manifest.splits[role].saved_fingerprint:
                yield f"its {role} split has other predictions"
        weights = {str(job.seed): job.weights for job in manifest.jobs}
        for seed, own in self.basis.weights.items():
            if seed not in weights:
                yield f"it was not run with seed {seed}"
            elif weights[seed] != own:
                yield f"its model of seed {seed} has other weights"
        if manifest.preprocessing != self.manifest.preprocessing:
            yield "its images were prepared otherwise"
        if manifest.config.precision != self.basis.precision:
            yield f"it ran in {manifest.config.precision}, not in {self.basis.precision}"

    def tables(self, run: Run) -> dict[tuple[int, str], ScoreTable]:
        """Key a matching run's scored splits by seed and role."""
        jobs = {job.seed: job.samples for job in run.jobs}
        return {(s, role): jobs[s][role] for s in self.seeds for role in sorted(jobs[s])}


def listed_folders(given: Folders) -> list[Path]:
    """Turn one path or several into a list."""
    paths = [given] if isinstance(given, str | os.PathLike) else given
    return [Path(path).expanduser() for path in paths]


def folders_in(given: Folders, *, may_be_empty: bool = False) -> list[Path]:
    """Replace each folder without a manifest by those below it that have one."""
    found: list[Path] = []
    for path in listed_folders(given):
        if not path.is_dir():
            raise InputError(f"{path} is not a folder")
        before = len(found)
        for folder, inner, files in path.walk():
            inner[:] = [] if MANIFEST in files else sorted(n for n in inner if n[0] != ".")
            found += [folder] if MANIFEST in files else []
        if len(found) == before and not may_be_empty:
            raise InputError(f"there is no {MANIFEST} in {path}, or in any folder below it")
    return list(dict.fromkeys(found))


def read_bundles(given: Folders) -> list[Bundle]:
    """Read the manifests of some bundles, or of all those within some folders."""
    bundles = []
    for folder in folders_in(given):
        manifest = BundleManifest.read(folder, "bundle")
        if manifest.basis is None:
            raise InputError(
                f"{folder} was made by an earlier uqbench, and does not say what a submission must "
                "match. Freeze its run again; results made on the old bundle match the new one"
            )
        bundles.append(Bundle(folder, manifest, manifest.basis))
    if not bundles:
        raise InputError("name the bundle that the submissions ran on, with --bundle")
    return bundles


def bundle_of(run: Run, bundles: Sequence[Bundle]) -> Bundle:
    """Return the bundle that a run matches, or raise how it differs from the nearest."""
    differences, nearest = min(
        ((list(one.differences(run)), one) for one in bundles), key=lambda pair: len(pair[0])
    )
    if differences:
        raise InputError(
            f"it does not match the bundle of {nearest.title}: {differences[0]}. "
            "Make it again with: uqbench run BUNDLE --scorer NAME"
        )
    return nearest


def read_submission(folder: Path) -> list[Run]:
    """Read someone else's results, and refuse what `uqbench run` does not write."""
    with reading(folder):
        _require_modest(folder)
        try:
            runs = read_runs(folder, submitted=True)
            for run in runs:
                _require_plain_scorers(run)
                for samples in (one for job in run.jobs for one in job.samples.values()):
                    _require_plain_scores(samples)
        except AttributeError as error:
            raise ValueError("a table's details are not as uqbench writes them") from error
    return runs


def _require_modest(folder: Path) -> None:
    """Look at the sizes first, since a small compressed file can fill any memory."""
    values = 0
    for name in files_in(folder, folder.iterdir()):
        if (path := folder / name).is_symlink():
            raise InputError(f"{name} is a link, and a submission may hold only files")
        if path.name == MANIFEST:
            if path.stat().st_size > _LARGEST_MANIFEST:
                raise InputError(f"{name} is larger than {_LARGEST_MANIFEST >> 20} MB")
            seeds = [
                int(job["seed"]) for job in dict(json.loads(path.read_bytes())).get("jobs", ())
            ]
            if len(set(seeds)) < len(seeds):
                raise InputError(f"{name} lists a seed twice")
        if path.suffix == ".parquet":
            shape = pq.read_metadata(path)
            values += shape.num_rows * shape.num_columns
    if values > _MOST_VALUES:
        raise InputError(f"its tables hold over {_MOST_VALUES:,} values; submit fewer scorers")


def _require_plain_scorers(run: Run) -> None:
    plugins = run.manifest.plugins
    if run.manifest.benchmark != "scorers" or not run.jobs:
        raise InputError("it is not a run of scorers")
    for alias in {one for ranked in run.manifest.ranked for one in plugins.with_members(ranked)}:
        if not (alias.isprintable() and alias == alias.strip() and _NAME.fullmatch(alias)):
            raise InputError(
                f"{alias!r:.100} cannot name a scorer: use up to 80 printable characters, with no "
                "space at either end, and no '#2' or '(1.0)' at the end"
            )
        described = plugins.scorers[alias]
        if not (
            isinstance(described.version, str | float | int) and type(described.citation) is str
        ):
            raise ValueError(f"the version or the citation of {alias} is not text")


def _require_plain_scores(samples: ScoreTable) -> None:
    for name, column in samples.table.filter(regex=f"^({SCORE}|{PROBABILITY})").items():
        if column.dtype != np.float64:
            raise ValueError(f"{name} does not hold floats")
        if str(name).startswith(PROBABILITY) and not column.between(0, 1).all():
            raise ValueError(f"{name} has values outside [0, 1]")
    costs = (cost for own in samples.costs.values() for cost in own.values())
    if not all(cost is None or 0 <= cost < 2**53 for cost in costs):
        raise ValueError("a cost is negative or too large")
    if not all(type(own) is list and {*map(type, own)} <= {str} for own in samples.notes.values()):
        raise ValueError("a scorer's notes are not text")
