"""Find the maintainer's bundles, and the one that a submission ran on."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from uqbench.base.errors import InputError
from uqbench.records.ownership import MANIFEST
from uqbench.records.runs import Run
from uqbench.records.schema import Basis, BundleManifest
from uqbench.scoring.score_table import ScoreTable

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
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
