"""The Python twin of `uqbench verify`: run a submission's scorers again, and compare."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from uqbench.base.errors import InputError, JobError, explain
from uqbench.base.progress import showing_progress
from uqbench.base.settings import suggest
from uqbench.bundles.comparing import Comparison
from uqbench.bundles.matching import (
    Bundle,
    Folders,
    bundle_of,
    folders_in,
    listed_folders,
    read_bundles,
)
from uqbench.bundles.record import add_to_record, check_record, line_of
from uqbench.bundles.submitted import read_submission
from uqbench.bundles.withholding import scored
from uqbench.records.runs import Run
from uqbench.running.limits import GIGABYTES, SECONDS, Limits
from uqbench.running.rerun import Rerun, settings_of

log = logging.getLogger(__name__)

NO_SANDBOX = "The scorers run with your rights: this is no sandbox. Nothing is installed."
DRAWS = 15
_COLUMNS = ["submission", "bundle", "scorer", "verified", "detail"]


@dataclass(frozen=True)
class Verification:
    """A row for each scorer of each submission: whether it is `verified`, and the `detail`."""

    table: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether every scorer is verified."""
        return bool(self.table["verified"].all())

    def __bool__(self) -> bool:
        return self.passed


def verify(
    submissions: Folders,
    bundle: Folders,
    *,
    record: str | Path | None = None,
    scorers: str | Sequence[str] = (),
    time_limit: float = SECONDS,
    memory_limit: float = GIGABYTES,
    model: str | None = None,
    plugins: Sequence[str | Path] = (),
    device: str | None = None,
    progress: bool = True,
) -> Verification:
    """Check that the installed scorers give the submitted scores. This is no sandbox.

    Those that do are added to the maintainer's `record`. The limits, in seconds and gigabytes, hold
    for each child process. `model` and `plugins` name local code that the run needs.
    """
    bundles, given = read_bundles(bundle), listed_folders(submissions)
    rerun = Rerun(Limits(time_limit, memory_limit), model, plugins, device)
    if not (folders := folders_in(given)):
        raise InputError("name at least one submission")
    if record:
        check_record(record := Path(record).expanduser(), given)
    rows, waiting = [], []
    for folder in folders:
        try:
            runs = read_submission(folder)
            waiting += [(folder, run, bundle_of(run, bundles)) for run in runs]
        except InputError as error:
            rows.append((str(folder), "", "", False, explain(error)))
    wanted = [scorers] if isinstance(scorers, str) else scorers
    known = {alias for _, run, _ in waiting for alias in scored(run)}
    for alias in (alias for alias in wanted if alias not in known and not rows):
        raise InputError(f"no scores of {alias!r} were submitted. {suggest(alias, known)}")
    _caution([own for *_, own in waiting])
    with showing_progress(enabled=progress):
        for folder, run, own in waiting:
            if not scored(run):
                rows.append((str(folder), own.title, "", False, "it holds no scores"))
            aliases = [alias for alias in scored(run) if alias in (wanted or known)]
            found = list(_verdicts(run, aliases, own, rerun)) if aliases else []
            rows += [(str(folder), own.title, *verdict) for verdict in found]
            if isinstance(record, Path):
                add_to_record(record, [line_of(run, alias, own) for alias, ok, _ in found if ok])
    return Verification(pd.DataFrame(rows, columns=_COLUMNS))


def _caution(bundles: Sequence[Bundle]) -> None:
    log.warning(NO_SANDBOX)
    for folder in dict.fromkeys(one.folder for one in bundles if not one.manifest.withheld):
        log.warning(
            "%s holds the test labels, so a scorer that reads them passes too. "
            "`uqbench freeze --withhold-labels` prevents that.",
            folder,
        )


def _verdicts(
    run: Run, aliases: Sequence[str], bundle: Bundle, rerun: Rerun
) -> Iterator[tuple[str, bool, str]]:
    """Compare with one run. Only where that differs, find out how much the scorer varies."""
    # The random numbers of a sample depend on its batch.
    size = run.record(bundle.seeds[0]).only("batch_size") | {"seeds": bundle.seeds}
    waiting = list(aliases)
    try:
        (again,) = rerun(bundle, settings_of(run, aliases) | size)
        comparison = Comparison(run, again, bundle)
        for alias in aliases:
            if (fault := comparison.false_claim(alias)) or not comparison.other_scores(alias):
                waiting.remove(alias)
                yield alias, not fault, fault or "the same scores, up to rounding"
        if waiting:
            settings = settings_of(run, waiting) | size
            settings["scorers"] += comparison.baseline()
            draws = rerun(bundle, settings, DRAWS)
            for alias in waiting:
                fault = comparison.unlike(alias, draws)
                yield alias, not fault, fault or "it is random, and within its sampling error"
    except JobError as error:
        yield from ((alias, False, explain(error)) for alias in waiting)
    except InputError as error:
        raise InputError(f"{run.folder} cannot be run again: {error}{_needed(run)}") from error


def _needed(run: Run) -> str:
    scorers = [
        one for one in run.manifest.plugins.scorers.values() if one.distribution != "uqbench"
    ]
    needs = {
        f"{one.distribution} {one.distribution_version} installed"
        if one.distribution_version
        else f"the file of {one.name} named with --plugin"
        for one in scorers
        if not one.columns
    }
    return f" (It needs {' and '.join(sorted(needs))}.)" if needs else ""
