"""The Python twin of `uqbench rescore`: run the entries of a leaderboard on a new bundle."""

import json
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from uqbench.base.errors import InputError, JobError, explain
from uqbench.base.progress import showing_progress
from uqbench.board.cells import numbered_names
from uqbench.bundles.matching import (
    Bundle,
    Folders,
    folders_in,
    listed_folders,
    read_bundles,
)
from uqbench.bundles.record import add_to_record, check_record, line_of
from uqbench.bundles.submitted import read_submission
from uqbench.bundles.withholding import scored
from uqbench.records.folders import check_out, file_name
from uqbench.records.runs import Run
from uqbench.running.limits import GIGABYTES, SECONDS, Limits
from uqbench.running.rerun import Rerun, settings_of
from uqbench.running.verifying import NO_SANDBOX

log = logging.getLogger(__name__)

_COLUMNS = ["scorer", "status", "detail"]
_ALL = "installed"


def rescore(
    submissions: Folders = (),
    *,
    bundle: str | Path,
    out: str | Path,
    record: str | Path | None = None,
    time_limit: float = SECONDS,
    memory_limit: float = GIGABYTES,
    model: str | None = None,
    plugins: Sequence[str | Path] = (),
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Run the scorers of some submissions on a bundle, each into a folder of its own in `out`.

    With no submissions, the scorers of all installed packages but uqbench run. Each row's `status`
    is `scored`, `skipped` or `failed`. Other keywords are as in `verify`. It is no sandbox.
    """
    (target, *others), given = read_bundles(bundle), listed_folders(submissions)
    if others:
        raise InputError(f"{bundle} holds several bundles; name one")
    rerun = Rerun(Limits(time_limit, memory_limit), model, plugins, device)
    rows: list[tuple[str, str, str]] = []
    entries = _entries(folders_in(given), target, rows) if given else {_ALL: {}}
    folders = {name: Path(out).expanduser() / file_name(name) for name in entries}
    for folder in folders.values():
        check_out(folder, "results", ["samples"], overwrite=overwrite)
    if record:
        check_record(record := Path(record).expanduser(), [*given, Path(out).expanduser()])
    log.warning(NO_SANDBOX)
    with showing_progress(enabled=progress):
        for name, settings in entries.items():
            try:
                (run,) = rerun(target, settings, out=folders[name])
            except (InputError, JobError) as error:
                rows.append((name, "failed", explain(error)))
                continue
            rows += _outcomes(run)
            if isinstance(record, Path):
                add_to_record(record, [line_of(run, alias, target) for alias in scored(run)])
    return pd.DataFrame(rows, columns=_COLUMNS)


def _entries(
    folders: Sequence[Path], bundle: Bundle, rows: list[tuple[str, str, str]]
) -> dict[str, dict[str, Any]]:
    """Name each way in which a scorer was submitted, and add a row for what cannot be read."""
    found: dict[str, dict[str, Any]] = {}
    for folder in folders:
        try:
            for run in read_submission(folder):
                for alias in scored(run):
                    if alias not in bundle.manifest.settings.scorers:
                        settings = settings_of(run, [alias])
                        found.setdefault(json.dumps(settings, sort_keys=True), settings)
        except InputError as error:
            rows.append((str(folder), "failed", explain(error)))
    if not (found or rows):
        raise InputError("these submissions have no scorer that the bundle's own run lacks")
    named: dict[str, dict[str, Any]] = {}
    for settings in found.values():
        taken = set(map(str.casefold, named))
        names = numbered_names(settings["scorers"][0].lstrip(".") or "scorer")
        named[next(name for name in names if name.casefold() not in taken)] = settings
    return named


def _outcomes(run: Run) -> Iterator[tuple[str, str, str]]:
    manifest = run.manifest
    for alias in manifest.ranked:
        failed = [line for line in manifest.failures if line.startswith(f"{alias} failed")]
        if failed:
            yield alias, "failed", failed[0].removeprefix(f"{alias} failed: ")
        elif alias in scored(run):
            yield alias, "scored", f"in {run.folder}"
        else:
            yield alias, "skipped", manifest.skipped.get(alias, "")
