"""Compare what a submission says of a scorer, and its scores, with the maintainer's runs of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from uqbench.base.errors import explain
from uqbench.bundles.matching import Bundle
from uqbench.data.dataset import is_labelled
from uqbench.kinds.scorer import FALLBACK
from uqbench.records.runs import Run
from uqbench.scoring.job import Job
from uqbench.scoring.score_table import PROBABILITY, SCORE
from uqbench.stats.agreement import beyond_rounding, beyond_sampling, places
from uqbench.stats.risk_coverage import Floats

_OF_THE_COPY = {"code", "logic", "file"}
"""These may differ between two installs of one version. The scores tell whether that matters."""


@dataclass(frozen=True)
class Comparison:
    """A `claimed` run, and the same scorers run `again` on its bundle."""

    claimed: Run
    again: Run
    bundle: Bundle

    def false_claim(self, alias: str) -> str | None:
        """Say what is wrong apart from the values of the scores."""
        if alias not in self.again.manifest.ranked:
            return "the installed plugins give no scorer of this name"
        if self.again.manifest.config.seeds != self.bundle.seeds:
            return "it could not be run again with every seed"
        ours = self.bundle.tables(self.again)
        for place, theirs in self.bundle.tables(self.claimed).items():
            table, role = ours[place].table, place[1]
            if list(theirs.table.get("id", ())) != list(table["id"]):
                return f"its rows of {role} are not the bundle's, in the bundle's order"
            if SCORE + alias in theirs.table and (why := ours[place].problems.get(SCORE + alias)):
                return f"run again, it gave no scores on {role}: {explain(why)}"
            for column in (SCORE + alias, PROBABILITY + alias):
                if (column in table) != (column in theirs.table):
                    return (
                        f"it {'lacks' if column in table else 'does not give'} {column} on {role}"
                    )
        said, found = self._facts(self.claimed, alias), self._facts(self.again, alias)
        for key, value in said.items():
            if value != found.get(key):
                return f"it gives {key} as {value!r:.80}, but here it is {found.get(key)!r}"
        return None

    def other_scores(self, alias: str) -> str | None:
        """Say where the scores differ beyond rounding, if they do."""
        ours = self.bundle.tables(self.again)
        for (seed, role), theirs in self.bundle.tables(self.claimed).items():
            table = ours[seed, role].table
            for name in table.columns.intersection([SCORE + alias, PROBABILITY + alias]):
                if count := beyond_rounding(theirs.table[name].to_numpy(), table[name].to_numpy()):
                    what = "scores" if name.startswith(SCORE) else "probabilities"
                    return f"{count:,} of {len(table):,} {what} differ on {role} with seed {seed}"
        return None

    def baseline(self) -> list[str]:
        """Name the bundle's baseline, whose ranking a forger could copy without any labels."""
        settings = self.bundle.manifest.settings
        return [name for name in settings.only("baseline").values() if name in settings.scorers]

    def unlike(self, alias: str, draws: Sequence[Run]) -> str | None:
        """Say how scores that differ do so beyond what other random numbers explain."""
        differ = self.other_scores(alias)
        claimed = {job.seed: job for job in self.claimed.jobs}
        by_draw = [[claimed[seed] for seed in self.bundle.seeds], *(run.jobs for run in draws)]
        roles = [role for role, one in by_draw[0][0].samples.items() if SCORE + alias in one.table]
        if any(len(jobs) != len(by_draw[0]) for jobs in by_draw):
            return f"{differ}, and it failed with other random numbers"
        random = False
        for name in (
            self.again.jobs[0].samples["test"].table.filter([SCORE + alias, PROBABILITY + alias])
        ):
            columns = [
                np.stack([_joined(job, roles, str(name)) for job in jobs])
                for jobs in zip(*by_draw, strict=True)
            ]
            if any(np.isnan(column).any() for column in columns):
                return f"{differ}, and it failed with other random numbers"
            varies = any(beyond_rounding(one, own[1]) for own in columns for one in own[2:])
            if not varies and any(beyond_rounding(own[0], own[1]) for own in columns):
                return differ
            targets = [self._targets(job, roles) for job in draws[0].jobs]
            if varies and (way := beyond_sampling(columns, targets)):
                return f"{differ}. It is random, but unlike {len(draws)} other draws in {way}"
            random |= varies
        return None if random else differ

    def _targets(self, job: Job, roles: Sequence[str]) -> dict[str, Floats]:
        sizes = [len(job.samples[role].table) for role in roles]
        test = np.repeat([role == "test" for role in roles], sizes)
        outside = np.repeat([not is_labelled(role) for role in roles], sizes)
        found = {"how they rank the errors": np.where(test, _joined(job, roles, "loss"), np.nan)}
        if outside.any():
            found["how they rank OOD inputs"] = np.where(test | outside, outside, np.nan)
        for name in self.baseline():
            if not np.isnan(scores := _joined(job, roles, SCORE + name)).any():
                found[f"how closely they follow {name}"] = np.where(test, -places(scores), np.nan)
        return {name: one for name, one in found.items() if not np.isnan(one).all()}

    def _facts(self, run: Run, alias: str) -> dict[str, Any]:
        """List what a leaderboard shows of a scorer, apart from its metrics and its times."""
        facts, plugins = dict[str, Any](), run.manifest.plugins
        for member in plugins.with_members(alias):
            own = plugins.scorers[member].as_dict()
            ignored = set(_OF_THE_COPY)
            if own["distribution"] == "uqbench":
                ignored.add("distribution_version")
            elif not own["distribution_version"]:
                ignored.add("distribution")  # That of a local file is only its name.
            facts |= {f"the {k} of {member}": v for k, v in own.items() if k not in ignored}
        for (seed, role), samples in self.bundle.tables(run).items():
            if role == "test":
                costs, notes = (
                    samples.costs.get(SCORE + alias, {}),
                    samples.notes.get(SCORE + alias, ()),
                )
                facts[f"its passes with seed {seed}"] = (
                    costs.get("passes"),
                    costs.get("tail_passes"),
                )
                facts[f"its fallbacks with seed {seed}"] = sum(
                    n.startswith(FALLBACK) for n in notes
                )
        return facts


def _joined(job: Job, roles: Sequence[str], column: str) -> Floats:
    """Join a column of several splits, with NaN where one lacks it."""
    tables = [job.samples[role].table for role in roles]
    return np.concatenate([one.get(column, np.full(len(one), np.nan)) for one in tables])
