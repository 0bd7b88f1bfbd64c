"""Join runs into cells: one dataset and one model, with all its seeds and scorers."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np

from uqbench.base.errors import InputError, Skip
from uqbench.board import identity
from uqbench.board.identity import task_version
from uqbench.records.runs import Run
from uqbench.records.schema import Entrant, RunManifest
from uqbench.scoring.score_table import METRIC, PROBABILITY, SCORE, ScoreTable
from uqbench.scoring.set_runner import SET_LOSS, SET_SIZE
from uqbench.stats.intervals import effective_units
from uqbench.stats.resampling import units

_OF_SCORERS = (SCORE, PROBABILITY, SET_LOSS, SET_SIZE)


@dataclass
class Cell:
    """Scorers that rank the same predictions. A scorer or split that differs gets its own name."""

    dataset: str
    model: str
    data: str
    """A hash of the test samples, which the cells of other models may share."""
    runs: list[Run] = field(default_factory=list)
    seeds: dict[int, dict[str, ScoreTable]] = field(default_factory=dict)
    scorers: dict[str, Entrant] = field(default_factory=dict)
    settings: dict[str, object] = field(default_factory=dict)
    """How each scorer was set up."""
    splits: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    """The fingerprints of each scored split."""
    ood_groups: dict[str, str] = field(default_factory=dict)
    thumbnails: dict[int, bytes] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sets: dict[str, Entrant] = field(default_factory=dict)
    """The set methods."""
    calibrated: dict[str, float] = field(default_factory=dict)
    """The effective number of samples or groups that each was calibrated on."""

    @property
    def title(self) -> str:
        """Name the cell in a message."""
        return f"{self.model} on {self.dataset}"

    @property
    def manifest(self) -> RunManifest:
        """That of its first run."""
        return self.runs[0].manifest

    def accepts(self, run: Run) -> bool:
        """Tell whether a run's scorers ranked this model's predictions."""
        related = any(identity.same_model(run, own) for own in self.runs)
        return related and not any(identity.contradict(run, own) for own in self.runs)

    def add(self, run: Run, versioned: Mapping[Any, str]) -> bool:
        """Take what is new in a run, and say whether anything was."""
        aliases = {alias: self._alias(run, alias, versioned) for alias in run.manifest.ranked}
        aliases |= {alias: self._set_alias(run, alias) for alias in run.manifest.sets}
        added, stale = False, self.runs and task_version(run) < task_version(self.runs[0])
        winner = "the run with the later version of the task" if stale else "the first run"
        for role in run.jobs[0].samples:
            name = self._split(run, role)
            for job in run.jobs:
                splits = self.seeds.setdefault(job.seed, {})
                added |= name not in splits
                own = splits.setdefault(name, _without_scorers(job.samples[role]))
                self.notes += [
                    f"{name} was run again with other scores; {winner} counts."
                    for old, name in aliases.items()
                    if role == "test" and _differ(own, SCORE + name, job.samples[role], SCORE + old)
                ]
                added |= _absorb(own, job.samples[role], aliases)
        for job in run.jobs:
            self.thumbnails |= job.thumbnails
        self.runs += [run] if added else []
        return added

    def settle(self, wanted: Collection[int] | None) -> None:
        """Keep the seeds to compare on, and give each scorer that lacks one its reason."""
        tried = {seed: self._tried(splits["test"]) for seed, splits in self.seeds.items()}
        # By default one scorer's extra seeds must not leave all the others incomplete.
        most = max(map(len, tried.values()))
        kept = sorted(s for s in tried if (s in wanted if wanted else 2 * len(tried[s]) >= most))
        if not kept:
            raise InputError(f"{self.title} has only the seeds {_listed(tried)}")
        if not wanted and (rare := tried.keys() - kept):
            self.notes.append(f"Left out, since most scorers lack them: seeds {_listed(rare)}.")
        have = Counter(role for seed in kept for role in self.seeds[seed])
        self.splits = {role: key for role, key in self.splits.items() if have[role] == len(kept)}
        if partial := have.keys() - self.splits.keys():
            self.notes.append(f"Left out, since some seeds lack them: {_listed(partial)}.")
        self.seeds = {seed: {r: self.seeds[seed][r] for r in self.splits} for seed in kept}
        self.ood_groups = {k: v for k, v in self.ood_groups.items() if k in self.splits}
        for seed, splits in self.seeds.items():
            for role, samples in splits.items():
                where = f"with seed {seed}" if role == "test" else f"on this split with seed {seed}"
                for alias in self.scorers.keys() - self._tried(samples):
                    samples.problems[SCORE + alias] = Skip(
                        f"it was not run {where}; add that run, or choose other seeds with --seed"
                    )

    def _tried(self, samples: ScoreTable) -> set[str]:
        columns = {*samples.table, *samples.problems}
        return {alias for alias in self.scorers if SCORE + alias in columns}

    def _alias(self, run: Run, alias: str, versioned: Mapping[Any, str]) -> str:
        described, settings = run.manifest.plugins.scorers[alias], identity.settings(run, alias)
        usual = versioned[alias, identity.release(described)]
        for name in numbered_names(usual):
            if name in self.sets:
                continue
            if name not in self.scorers and name != usual:
                self.notes.append(f"{name} is {usual} with other settings or score columns.")
            self.scorers.setdefault(name, described)
            if self.settings.setdefault(name, settings) == settings:
                break
        return name

    def _set_alias(self, run: Run, alias: str) -> str:
        described = run.manifest.plugins.scorers[alias]
        calibration = identity.split_key(run, "calibration")
        codes = units(run.jobs[0].samples["calibration"].table)
        settings = identity.settings(run, alias), identity.release(described), calibration
        given = settings, codes.tobytes()
        name = next(n for n in numbered_names(alias) if self.settings.setdefault(n, given) == given)
        if name not in self.sets and name != alias:
            self.notes.append(
                f"{name} is {alias} with another coverage, version, calibration split or settings."
            )
        self.sets.setdefault(name, described)
        self.calibrated[name] = effective_units(codes)
        return name

    def _split(self, run: Run, role: str) -> str:
        key = identity.split_key(run, role)
        for name in numbered_names(role):
            if name not in self.splits and name != role:
                self.notes.append(f"{name} holds other samples or predictions than {role}.")
            agrees = all(
                identity.same_losses(own.table, job.samples[role].table)
                for job in run.jobs
                if self.splits.get(name) == key and (own := self.seeds.get(job.seed, {}).get(name))
            )
            if self.splits.setdefault(name, key) == key and agrees:
                break
        if name == role and role in run.manifest.ood_groups:
            self.ood_groups.setdefault(role, run.manifest.ood_groups[role])
        return name


def join_runs(runs: Sequence[Run], seeds: Collection[int] | None = None) -> list[Cell]:
    """Sort runs into cells. Of repeats the first counts, unless another's task is more recent."""
    versioned, cells = identity.versioned_aliases(runs), list[Cell]()
    for run in runs:
        cell = next((cell for cell in cells if cell.accepts(run)), None)
        if cell is None:
            cells.append(cell := _new_cell(run, cells))
        waiting = [run]
        if any(task_version(own) < task_version(run) for own in cell.runs):
            waiting = sorted([*cell.runs, run], key=task_version, reverse=True)
            cell.runs, cell.seeds, cell.scorers, cell.settings, cell.splits = [], {}, {}, {}, {}
            cell.sets = {}
        for one in waiting:
            if not cell.add(one, versioned):
                cell.notes.append("A repeated run was counted once.")
    for cell in cells:
        cell.settle(seeds)
    return cells


def _new_cell(run: Run, cells: Sequence[Cell]) -> Cell:
    usual, data = (run.manifest.dataset, run.manifest.model), identity.data_key(run)
    titles = {cell.data: cell.dataset for cell in cells}
    dataset = titles.get(data) or next(
        n for n in numbered_names(usual[0]) if n not in titles.values()
    )
    taken = {cell.model for cell in cells if cell.data == data}
    cell = Cell(dataset, next(name for name in numbered_names(usual[1]) if name not in taken), data)
    if data not in titles and dataset != usual[0]:
        cell.notes.append(f"{dataset} has other test samples, or another loss, than {usual[0]}.")
    if cell.model != usual[1]:
        cell.notes.append(
            "It has other weights, settings or held-out data than an earlier model of its name. "
            "To score the very same predictions elsewhere, use `uqbench freeze`."
        )
    return cell


def _without_scorers(samples: ScoreTable) -> ScoreTable:
    shared = [name for name in samples.table if not str(name).startswith(_OF_SCORERS)]
    return replace(
        samples, table=samples.table[shared].copy(), problems={}, notes={}, costs={}, rounds={}
    )


def _differ(own: ScoreTable, name: str, new: ScoreTable, old: str) -> bool:
    both = name in own.table and old in new.table
    return both and not np.allclose(own.table[name], new.table[old], rtol=0.01, atol=0.01)


def _absorb(own: ScoreTable, new: ScoreTable, aliases: Mapping[str, str]) -> bool:
    """Add the columns that `own` lacks, under their names in the cell."""
    before = len(own.table.columns), len(own.problems)
    names = {kind + old: kind + name for old, name in aliases.items() for kind in _OF_SCORERS}
    names |= {c: c for c in (*new.table, *new.problems) if str(c).startswith(METRIC)}
    names = {old: name for old, name in names.items() if name not in own.table}
    own.table = own.table.join(new.table.filter(list(names)).rename(columns=names))
    for old, name in names.items():
        if old in new.table:
            own.problems.pop(name, None)
            own.rounds[name] = new.rounds.get(old, [])
            own.notes[name], own.costs[name] = new.notes.get(old, []), new.costs.get(old, {})
        elif old in new.problems and name not in own.tallies:
            own.problems.setdefault(name, new.problems[old])
    return before != (len(own.table.columns), len(own.problems))


def model_titles(cells: Sequence[Cell], *, private: bool) -> dict[tuple[str, str], str]:
    """Name each cell's model for publishing: with its checkpoint and path only if `private`."""
    titles: dict[tuple[str, str], str] = {}
    for cell in cells:
        taken = {title for (dataset, _), title in titles.items() if dataset == cell.dataset}
        public = next(n for n in numbered_names(cell.manifest.public_model) if n not in taken)
        titles[cell.dataset, cell.model] = cell.model if private else public
    return titles


def numbered_names(name: str) -> Iterable[str]:
    """Yield a name, and then the same with #2, #3 and so on."""
    return (name if number == 1 else f"{name} #{number}" for number in count(1))


def _listed(values: Iterable[Any]) -> str:
    return ", ".join(map(str, sorted(values)))
