"""Merge submissions with the maintainer's results. Only their scorers' columns are taken."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.errors import InputError, explain, printable
from uqbench.board.identity import same_losses, same_model
from uqbench.board.merging import merge_runs
from uqbench.board.result import Result
from uqbench.bundles.matching import (
    Bundle,
    Folders,
    bundle_of,
    folders_in,
    listed_folders,
    read_bundles,
)
from uqbench.bundles.record import digest, read_record
from uqbench.bundles.submitted import read_submission
from uqbench.bundles.withholding import hidden_ids, scored, source_tag
from uqbench.kinds.registry import Registry
from uqbench.planning.config import Config
from uqbench.records.runs import Run, read_runs
from uqbench.scoring.job import Job
from uqbench.scoring.score_table import PROBABILITY, SCORE, ScoreTable
from uqbench.scoring.set_runner import SET_LOSS, SET_SIZE

_OF_METHODS = (SCORE, PROBABILITY, SET_LOSS, SET_SIZE)


@dataclass(frozen=True)
class Intake:
    """What a merge takes in from outside. With nothing given, it is a merge of trusted folders."""

    bundles: Folders | None = None
    submissions: Folders | None = None
    verified: str | Path | None = None
    only_verified: bool | None = None

    def merge(
        self, folders: Sequence[Path], asked: Config, registry: Registry, *tables: Mapping[str, Any]
    ) -> Result:
        """Rank the maintainer's own `folders` with each submission that matches a bundle."""
        if not any(vars(self).values()):
            runs = [run for folder in folders for run in read_runs(folder)]
            # An earlier merge may hold submissions, which must not pass for trusted unremarked.
            return merge_runs(runs, asked, registry, *tables, notes=_doubts(runs, "Not verified"))
        bundles, given = read_bundles(self.bundles or ()), listed_folders(self.submissions or ())
        if not given:
            raise InputError("DIR... are your own results; name everyone else's with --submission")
        if self.only_verified and not self.verified:
            raise InputError("--only-verified needs your record, in --verified")
        record = read_record(Path(self.verified).expanduser(), given) if self.verified else set()
        desk = _Desk([run for folder in folders for run in _own_runs(folder)], bundles, record)
        entered = [run for one in folders_in(given, may_be_empty=True) for run in desk.admit(one)]
        runs = _verified_first([*desk.own, *entered])
        fate = "Left out, as not verified" if self.only_verified else "Not verified"
        notes = list(dict.fromkeys([*desk.notes, *_doubts(runs, fate)]))
        runs = [run for run in runs if not (self.only_verified and _unverified(run))]
        return _marked(
            merge_runs(runs, asked, registry, *tables, notes=notes, earlier=desk.refused)
        )


@dataclass
class _Desk:
    """Admits submissions to the maintainer's `own` runs."""

    own: list[Run]
    bundles: list[Bundle]
    record: set[str]
    notes: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._frozen = {bundle.folder: _frozen_run(bundle, self.own) for bundle in self.bundles}
        self._reserved = {
            alias.casefold()
            for run in self.own
            for alias in (*run.manifest.ranked, *run.manifest.sets)
            if run.manifest.plugins.scorers[alias].verified is None
        }

    def admit(self, folder: Path) -> list[Run]:
        """Return the runs of a submission, or none and note why."""
        try:
            return [one for run in read_submission(folder) for one in self._admitted(run)]
        except InputError as error:
            reason = f"The submission {folder} was rejected: {explain(error)}"
            self.refused.append(printable(reason))
            return []

    def _admitted(self, run: Run) -> Iterator[Run]:
        bundle = bundle_of(run, self.bundles)
        base, complete = self._frozen[bundle.folder], scored(run)
        rows = _rows(run, base, bundle)
        taken = [alias for alias in complete if alias.casefold() not in self._reserved]
        if own := [alias for alias in complete if alias not in taken]:
            self.notes.append(f"Submitted scores never replace the maintainer's: {', '.join(own)}.")
        if lacking := [alias for alias in run.manifest.ranked if alias not in complete]:
            self.notes.append(f"Submitted without scores for {bundle.title}: {', '.join(lacking)}.")
        if run.manifest.sets:
            self.notes.append("Submitted prediction sets are left out: only scores are taken.")
        if not taken:
            raise InputError("it has no scores but of the maintainer's own scorers; rename yours")
        listed = {alias: digest(run, alias, bundle) in self.record for alias in taken}
        for verified in {*listed.values()}:
            aliases = [alias for alias in taken if listed[alias] == verified]
            yield _grafted(run, aliases, base, bundle, rows, verified=verified)


def _own_runs(folder: Path) -> list[Run]:
    runs = read_runs(folder)
    if any(run.manifest.bundle for run in runs):
        raise InputError(f"{folder} holds a run on a bundle; name it with --submission")
    return runs


def _frozen_run(bundle: Bundle, own: Sequence[Run]) -> Run:
    for run in own:
        weights = {str(job.seed): job.weights for job in run.manifest.jobs}
        same_model = weights.items() >= bundle.basis.weights.items()
        if same_model and source_tag(run.manifest) == bundle.basis.source:
            return run
    raise InputError(
        f"{bundle.folder} was frozen from a run of {bundle.title} that is not among the folders to "
        "merge. Name that run too: it has the labels"
    )


def _rows(run: Run, base: Run, bundle: Bundle) -> dict[str, Any]:
    """Find where each of the maintainer's samples is in the submission's splits."""
    ours, withheld = bundle.tables(base), bundle.manifest.withheld
    roles = base.jobs[0].samples
    ids = {
        role: hidden_ids(base.manifest, role) if withheld else one.table["id"].to_numpy()
        for role, one in roles.items()
    }
    order = {role: one.argsort() if withheld else np.arange(len(one)) for role, one in ids.items()}
    for (seed, role), samples in bundle.tables(run).items():
        table = samples.table
        expected = list(map(str, ids[role][order[role]]))
        if "id" not in table or list(map(str, table["id"])) != expected:
            raise InputError(f"its rows of {role} are not the bundle's, in the bundle's order")
        numeric = "loss" in table and table["loss"].dtype.kind == "f"
        if numeric and not withheld and not same_losses(ours[seed, role].table, table):
            raise InputError(f"its labels or predictions on {role} are not the maintainer's")
    return {role: one.argsort() for role, one in order.items()}


def _grafted(
    run: Run,
    aliases: Sequence[str],
    base: Run,
    bundle: Bundle,
    rows: Mapping[str, Any],
    *,
    verified: bool,
) -> Run:
    """Make the maintainer's run again, with these scorers of a submission in place of its own."""
    columns = [kind + alias for alias in aliases for kind in (SCORE, PROBABILITY)]
    theirs, said = bundle.tables(run), run.manifest.plugins
    jobs = {seed: Job(seed, {}, {}, base.record(seed).as_dict(), []) for seed in bundle.seeds}
    for job in base.jobs:
        for role, ours in job.samples.items() if job.seed in jobs else ():
            joined = _with_columns(ours, theirs[job.seed, role], columns, rows[role])
            jobs[job.seed].samples[role] = joined
    scorers = {
        member: said.scorers[member].updated(verified=verified)
        for alias in aliases
        for member in said.with_members(alias)
    }
    manifest = base.manifest
    options = {k: v for k, v in run.manifest.config.scorer.items() if k in scorers}
    manifest = manifest.updated(
        ranked=list(aliases),
        sets=[],
        plugins=manifest.plugins.updated(scorers=scorers),
        config=manifest.config.updated(scorer=options, seeds=bundle.seeds),
        jobs=list(map(base.record, bundle.seeds)),
        skipped={},
        failures=[],
    )
    return Run(manifest, list(jobs.values()))


def _with_columns(
    ours: ScoreTable, theirs: ScoreTable, columns: Collection[str], rows: Any
) -> ScoreTable:
    def taken[T](details: Mapping[str, T]) -> dict[str, T]:
        return {column: one for column, one in details.items() if column in columns}

    shared = ours.table[[name for name in ours.table if not str(name).startswith(_OF_METHODS)]]
    scores = theirs.table.filter(list(columns)).iloc[rows].reset_index(drop=True)
    problems = {k: v for k, v in ours.problems.items() if not k.startswith(_OF_METHODS)}
    return replace(
        ours,
        table=pd.concat([shared, scores], axis=1),
        problems=problems | {k: v for k, v in taken(theirs.problems).items() if k not in scores},
        notes=taken(theirs.notes),
        costs=taken(theirs.costs),
    )


def _unverified(run: Run) -> list[str]:
    scorers = run.manifest.plugins.scorers
    return [alias for alias in run.manifest.ranked if scorers[alias].verified is False]


def _doubts(runs: Sequence[Run], fate: str) -> list[str]:
    doubted = sorted({alias for run in runs for alias in _unverified(run)})
    return [f"{fate}: {', '.join(doubted)}."] if doubted else []


def _verified_first(runs: Sequence[Run]) -> list[Run]:
    """Drop the unverified twin of a verified scorer, whose columns would else join its row."""
    sound = [run for run in runs if not _unverified(run)]
    kept = list(sound)
    for run in filter(_unverified, runs):
        twins = {alias for one in sound if same_model(run, one) for alias in one.manifest.ranked}
        if ranked := [alias for alias in run.manifest.ranked if alias not in twins]:
            kept.append(replace(run, manifest=run.manifest.updated(ranked=ranked)))
    return kept


def _marked(result: Result) -> Result:
    """Add the column `verified`. The maintainer's own rows are."""
    cells = {(cell.dataset, cell.model): cell.scorers for cell in result.cells}

    def mark(table: pd.DataFrame) -> pd.DataFrame:
        rows = table[["dataset", "model", "scorer"]].itertuples(index=False)
        table = table.copy()
        marks = [cells[data, model][alias].verified is not False for data, model, alias in rows]
        table.insert(list(table).index("access") + 1, "verified", np.array(marks, bool))
        return table

    tables = {**result.tables, "systems": mark(result.tables["systems"])}
    return replace(result, leaderboard=mark(result.leaderboard), tables=tables)
