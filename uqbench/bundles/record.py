"""The maintainer's record of verified scores: a text file with a hash on each line."""

import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from uqbench.base.errors import InputError, as_input_error, printable
from uqbench.bundles.matching import Bundle
from uqbench.records.folders import check_writable
from uqbench.records.runs import Run
from uqbench.scoring.score_table import PROBABILITY, SCORE


def digest(run: Run, alias: str, bundle: Bundle) -> str:
    """Hash all that a merge takes from a submission for one scorer, and what it ran on."""
    manifest, column = run.manifest, SCORE + alias
    members = manifest.plugins.with_members(alias)
    said = [
        (m, manifest.plugins.scorers[m].as_dict(), manifest.config.scorer.get(m)) for m in members
    ]
    found = hashlib.sha256(json.dumps([bundle.basis.as_dict(), said], sort_keys=True).encode())
    for place, samples in bundle.tables(run).items():
        present = [name for name in (column, PROBABILITY + alias) if name in samples.table]
        details = [place, present, samples.notes.get(column), samples.costs.get(column)]
        found.update(json.dumps(details, sort_keys=True).encode())
        found.update(samples.table[present].to_numpy("<f8").tobytes())
    return found.hexdigest()


def line_of(run: Run, alias: str, bundle: Bundle) -> str:
    """Write the hash, and then words that are only for the reader."""
    one = run.manifest.plugins.scorers[alias]
    words = f"{alias} ({one.distribution} {one.distribution_version}".strip() + f"), {bundle.title}"
    return f"{digest(run, alias, bundle)}  {printable(words)}"


def read_record(path: Path, submissions: Iterable[Path]) -> set[str]:
    """Return the hashes of a record, which must not have come with any of these submissions."""
    _require_outside(path, submissions)
    with as_input_error(f"the record {path} cannot be read", OSError, ValueError):
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    found = set()
    for number, line in enumerate(map(str.strip, lines), 1):
        if line and not line.startswith("#"):
            if not re.fullmatch(r"[0-9a-f]{64}", first := line.split()[0]):
                raise InputError(f"line {number} of {path} is not one that `uqbench verify` wrote")
            found.add(first)
    return found


def check_record(path: Path, submissions: Iterable[Path]) -> None:
    """Refuse, before any work, a record that could not be added to."""
    if path.exists():
        read_record(path, submissions)
    else:
        _require_outside(path, submissions)
        check_writable(path.parent)


def add_to_record(path: Path, lines: Iterable[str]) -> None:
    """Append the lines that are new, in one write, so that several commands can share a record."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    known, unended = read_record(path, ()), path.read_bytes()[-1:] not in {b"", b"\n"}
    new = "".join(f"{line}\n" for line in dict.fromkeys(lines) if line.split()[0] not in known)
    with path.open("ab", buffering=0) as file:
        file.write(("\n" * unended + new).encode())


def _require_outside(path: Path, submissions: Iterable[Path]) -> None:
    for folder in submissions:
        if path.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"{path} lies within {folder}, where a submitter could write it; "
                "keep the record outside the submissions"
            )
