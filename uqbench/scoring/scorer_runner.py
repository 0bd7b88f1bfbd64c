"""Fit and run the scorers of one model and seed, each kept apart from the others."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from uqbench.base.crashes import running
from uqbench.base.devices import Halving
from uqbench.base.errors import DataError, InputError, Skip, contained, released
from uqbench.base.seeding import seeded
from uqbench.data.fields import Fields
from uqbench.data.scores import Scores, checked, joined
from uqbench.kinds.model import Model
from uqbench.kinds.scorer import FALLBACK, Scorer
from uqbench.planning.default_grids import points_to_try
from uqbench.planning.scorer_specs import Entry, involved
from uqbench.scoring.fit_data import Fitting, folds_of, with_members
from uqbench.scoring.outputs import OutputSource
from uqbench.scoring.scorer_inputs import ScorerInputs
from uqbench.scoring.skips import no_probe, require_saved
from uqbench.stats.risk_coverage import Curve

FOLDS = 5


@dataclass
class Account:
    """What a scorer noted while it was fitted, and the time that it took without its members."""

    notes: list[str] = field(default_factory=list)
    fit_seconds: float = 0.0
    score_seconds: float = 0.0


class ScorerRunner:
    """The scorers of one job. Where one fails or is skipped, its exception takes its place."""

    def __init__(
        self, entries: Sequence[Entry], source: OutputSource, find_model: Callable[[Any], Model]
    ) -> None:
        self.entries = involved(entries)
        self.source = source
        self.inputs = ScorerInputs(self.entries, source)
        self._find_model = find_model
        self._fitted: dict[str, Scorer | Exception] = {}
        self._accounts = {entry.alias: Account() for entry in self.entries}
        self._halving = {alias: Halving(alias) for alias in self._accounts}
        self._held_out: dict[str, Scores] = {}

    def fit(self, *, keep_outputs: bool = False) -> None:
        """Fit each scorer once, members first. Then free the outputs that this took."""
        for entry in self.entries:
            account, start = self._accounts[entry.alias], self.source.clock.now()
            try:
                with contained():
                    self._check(entry)
                    choice = self._choose(entry, account.notes)
                    self._fitted[entry.alias] = self._fit(entry, choice, None, account.notes)
                    account.notes += self._fallbacks_of_members(entry)
            except DataError:
                raise
            except Exception as error:
                self._fitted[entry.alias] = released(error)
            account.fit_seconds = self.source.clock.now() - start
        if not keep_outputs:
            self.inputs.release()

    def adopt(self, scorers: Mapping[str, Scorer | Exception]) -> None:
        """Take scorers that were fitted elsewhere, by alias."""
        self._fitted |= scorers

    def on(self, entries: Sequence[Entry], source: OutputSource) -> "ScorerRunner":
        """Set some of the fitted scorers to work on another source."""
        runner = ScorerRunner(entries, source, self._find_model)
        runner.adopt(self._fitted)
        return runner

    def scorers(self) -> dict[str, Scorer]:
        """Return the fitted scorers by alias, without those that failed or were skipped."""
        return {alias: one for alias, one in self._fitted.items() if isinstance(one, Scorer)}

    def needs(self) -> set[str]:
        """Return the fields that the fitted scorers read."""
        fitted = self.scorers()
        working = [replace(e, scorer=fitted[e.alias]) for e in self.entries if e.alias in fitted]
        return {name for entry in working for name in entry.fields(entry.scorer.needs)}

    def score(self, fields: Fields, *stage: object) -> dict[str, Scores | Exception]:
        """Score one batch with every scorer."""
        scores: dict[str, Scores | Exception] = {}
        for entry in self.entries:
            scorer, start = self._fitted[entry.alias], self.source.clock.now()
            try:
                if isinstance(scorer, Exception):
                    scores[entry.alias] = scorer
                else:
                    members = {m.alias: _of_member(m, scores) for m in self._members(entry)}
                    scores[entry.alias] = self._score(entry, scorer, fields, members, *stage)
            except Exception as error:
                scores[entry.alias] = error
            self._accounts[entry.alias].score_seconds += self.source.clock.now() - start
        return scores

    def take_accounts(self) -> dict[str, Account]:
        """Return each scorer's account, and count the time of scoring from 0 again."""
        taken = self._accounts
        self._accounts = {alias: replace(one, score_seconds=0.0) for alias, one in taken.items()}
        return taken

    def _check(self, entry: Entry) -> None:
        """Find what is missing before any time goes into fitting."""
        entry.check_needs()
        if not entry.scorer.serves(self.source.task.name):
            raise Skip(f"it is not for {self.source.task.name}")
        for member in self._members(entry) or entry.members:
            _of_member(member, self._fitted)
        if self.source.inference is None:
            require_saved(self.source, entry.fields(entry.scorer.needs))
        if self.fits_on_probe(entry) and "probe" not in self.source.data.splits:
            raise no_probe(self.source)

    def _members(self, entry: Entry) -> list[Entry]:
        """List the members that take part."""
        optional = not entry.scorer.needs_all_members
        return [
            m for m in entry.members if not (optional and isinstance(self._fitted[m.alias], Skip))
        ]

    def _fallbacks_of_members(self, entry: Entry) -> list[str]:
        return [
            f"{FALLBACK}its member {member.alias}: {note.removeprefix(FALLBACK)}"
            for member in self._members(entry)
            for note in self._accounts[member.alias].notes
            if str(note).startswith(FALLBACK)
        ]

    def is_held_out(self, entry: Entry) -> bool:
        """Tell whether a scorer's out-of-fold scores have been made already."""
        return entry.alias in self._held_out

    def fits_on_probe(self, entry: Entry) -> bool:
        """Tell whether a scorer must be fitted again to score the probe."""
        return entry.scorer.fits and self.inputs.fit_role(entry) == "probe"

    def _fit(
        self, entry: Entry, choice: Mapping[str, Any], rows: Tensor | None, notes: list[str]
    ) -> Scorer:
        scorer = entry.scorer.with_options(**choice)
        if not scorer.fits:
            return scorer
        members = self._members(entry) if "members" in scorer.fit_needs else ()
        data = Fitting(
            replace(entry, scorer=scorer),
            self.inputs,
            self._find_model,
            notes,
            partial(self.scores_on_probe, members),
            partial(self._held_out.__setitem__, entry.alias),
        ).data(rows)
        with _running(entry), seeded(self.source.device, self.source.seed, "fit", scorer.name):
            scorer.fit(data)
        return scorer

    def _score(
        self,
        entry: Entry,
        scorer: Scorer,
        fields: Fields,
        members: Mapping[str, Scores],
        *stage: object,
    ) -> Scores:
        entry = replace(entry, scorer=scorer)
        for name in (*scorer.needs, *scorer.wants):
            if fields.reads_answers(name):
                raise InputError(f"{name} comes from the labels, so it can be in fit_needs only")

        def piece(rows: slice) -> Scores:
            own = {alias: scores.take(rows) for alias, scores in members.items()}
            batch = self.inputs.batch(entry, scorer.needs, fields.take(rows), own)
            stream = (self.source.seed, scorer.name, *stage, *([rows.start] if rows.start else []))
            with _running(entry), torch.no_grad(), seeded(self.source.device, *stream):
                return checked(scorer.score(batch), len(batch))

        return joined(self._halving[entry.alias](len(fields), piece))

    def scores_on_probe(self, members: Sequence[Entry]) -> dict[str, Scores]:
        """Return the out-of-fold scores of `members`, which are made once."""
        for member in members:
            if member.alias not in self._held_out:
                # Options that were settled on the whole probe hold for every fold.
                chosen = _of_member(member, self._fitted).options
                self._held_out[member.alias] = self._out_of_fold(member, chosen)
        return {member.alias: self._held_out[member.alias] for member in members}

    def _out_of_fold(self, entry: Entry, choice: Mapping[str, Any]) -> Scores:
        """Score every probe row with a scorer that was not fitted on it or on its group."""
        probe = self.source.data.splits["probe"]
        refits = self.fits_on_probe(entry)
        folds = folds_of(probe, FOLDS) if refits else [probe.rows()]
        outputs, pieces = self.inputs.to_fit_on("probe"), list[Scores]()
        held_out = partial(self.scores_on_probe, self._members(entry))
        for rows in folds:
            scorer = self._fitted.get(entry.alias)
            if refits or not isinstance(scorer, Scorer):
                others = probe.rows()[~torch.isin(probe.rows(), rows)]
                scorer = self._fit(entry, choice, others if refits else None, [])
            needs = replace(entry, scorer=scorer).fields(scorer.needs)
            for fields, members in with_members(outputs, needs, held_out, rows):
                pieces.append(self._score(entry, scorer, fields, members, "probe", len(pieces)))
        return joined(pieces).take(torch.cat(folds).argsort())

    def _choose(self, entry: Entry, notes: list[str]) -> Mapping[str, Any]:
        """Return the grid point with the least area under the risk-coverage curve on probe."""
        points = points_to_try(entry)
        try:
            choice = self._best_point(entry, points) if points else {}
        except Skip as skip:
            if entry.grid:
                raise
            # If it is the scorer that cannot run, it says so again with its usual options.
            notes.append(f"{FALLBACK}default {', '.join(points[0])} in place of tuning ({skip})")
            return {}
        notes += [f"{key}={value} chosen on probe" for key, value in choice.items()]
        return choice

    def _best_point(self, entry: Entry, points: Sequence[Mapping[str, Any]]) -> Mapping[str, Any]:
        if "probe" not in self.source.data.splits:
            raise no_probe(self.source)
        loss = self.inputs.to_fit_on("probe").losses()
        areas, skips = dict[int, float](), list[Skip]()
        for number, point in enumerate(points):
            try:
                areas[number] = Curve(self._out_of_fold(entry, point).score.numpy(), loss).area
            except Skip as skip:
                skips.append(skip)
        if not areas:
            raise skips[0]
        return points[min(areas, key=areas.__getitem__)]


def _running(entry: Entry) -> AbstractContextManager[None]:
    return running(f"the scorer {entry.alias}", entry.scorer)


def _of_member[T](member: Entry, results: Mapping[str, T | Exception]) -> T:
    result = results[member.alias]
    if isinstance(result, Skip):
        raise Skip(f"its member {member.alias} was skipped: {result}")
    if isinstance(result, Exception):
        raise RuntimeError(f"its member {member.alias} failed") from result
    return result
