"""Turn the set methods that a config names into entries, with the scorers that they build on."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import pandas as pd

from uqbench.base.errors import InputError
from uqbench.data.dataset import Data
from uqbench.kinds.registry import BlockedError, Registry
from uqbench.kinds.scorer import Scorer
from uqbench.kinds.set_method import SetMethod
from uqbench.planning.config import Config
from uqbench.planning.scorer_specs import Entry, by_alias, involved, line_up
from uqbench.stats.conformal import fewest_units


def line_up_sets(
    config: Config, registry: Registry, default_sampler: str, task: str, scorers: Sequence[Entry]
) -> list[Entry]:
    """Resolve the config's set methods. Their members are those of `scorers` where possible."""
    wanted, entries = by_alias(config.sets), dict[str, Entry]()
    known = {entry.alias: entry for entry in involved(scorers)}

    def member(alias: str) -> Entry:
        alone = config.model_copy(update={"scorers": [alias], "add_scorers": []})
        return known.get(alias) or line_up(alone, registry, default_sampler, task)[0]

    # A misspelt alias or option is an error even where this run does not use it.
    for alias in dict.fromkeys([*wanted, *config.set_method]):
        options = dict(config.set_method.get(alias, {}))
        spec = options.pop("use", wanted.get(alias, alias))
        if not (isinstance(spec, SetMethod) and "coverage" in vars(spec)):
            options.setdefault("coverage", config.coverage)
        with suppress(BlockedError):
            method = registry.create(SetMethod, spec, options)
            if alias in wanted:
                _require_task(method, task, registry)
                members = list(map(member, method.members))
                # All but `score` is common to both kinds, so they are fitted and recorded alike.
                as_scorer = cast("Scorer", method)
                entries[alias] = Entry(
                    alias, as_scorer, members, (), method.sampler or default_sampler
                )
    members = [one for entry in entries.values() for one in entry.members]
    for alias in entries.keys() & {*known, *(one.alias for one in involved(members))}:
        raise InputError(f"a scorer and a set method are both named {alias!r}; rename one")
    return list(entries.values())


def method_of(entry: Entry) -> SetMethod:
    """Return the plugin of a set method's entry."""
    return cast("SetMethod", entry.scorer)


def require_calibration(sets: Sequence[Entry], data: Data, *, saved: bool) -> None:
    """Refuse data on which a set would have to hold everything."""
    if not sets:
        return
    coverage = max(method_of(entry).coverage for entry in sets)
    split, needed = data.splits.get("calibration"), fewest_units(coverage)
    grouped = (split or data.splits["test"]).groups is not None
    count = len(pd.unique(split.groups)) if split and split.groups is not None else len(split or ())
    if count < needed:
        more = "more " * bool(count)
        source = f"pass {more}held-out rows with --calibration"
        source = source if saved else "raise splits.calibration"
        lower = f", or ask for at most --coverage {count * 1000 // (count + 1) / 1000}"
        # Rows that another split has too were dropped, which may be why there are so few.
        dropped = "".join(f". {note.rstrip('.')}" for note in data.notes if "calibration" in note)
        raise InputError(
            f"sets with coverage {coverage:g} need a calibration split of at least {needed:,} "
            f"{'groups' if grouped else 'samples'}, and there are {count:,}; "
            f"{source}{lower if count else ''}{dropped}"
        )


def _require_task(method: SetMethod, task: str, registry: Registry) -> None:
    if not method.serves(task):
        suited = ", ".join(one.name for one in registry.installed(SetMethod) if one.serves(task))
        advice = f"use one of {suited}" if suited else "none that is installed is"
        raise InputError(f"the set method {method.name} is not for {task}; {advice}")
