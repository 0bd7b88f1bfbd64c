"""A result in plain words, for the report and the terminal alike."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqbench.board.cautions import scarcity_in
from uqbench.data.dataset import OOD, SHIFT
from uqbench.report.glossary import Term, direction, explained, glossary, scorer_meanings
from uqbench.report.stress_figures import by_severity
from uqbench.report.view import DEFERRED, View
from uqbench.scoring.score_table import PROBABILITY, SCORE
from uqbench.stats.resampling import units

_MOST_NAMES = 6
_MOST_LOSSES = 3
_STANDARD_ERRORS = 2
_FEW_DEFERRED = 5
"""OOD papers give the share accepted at this percentage."""


def findings(view: View) -> Iterator[str]:
    """Say what to use, what that buys, where it loses, and how sure all this is."""
    if not view.scorers:
        yield "No scorer has a value on the test split."
        return
    yield " ".join(_verdict(view))
    if view.defers:
        yield " ".join(_gain(view))
        yield from _under_shift(view)
        yield from _on_unknown_inputs(view)
    if sureness := " ".join(_sureness(view)):
        yield sureness
    yield from _confidence(view)


def subtitle(views: Sequence[View]) -> str:
    """Say how much was tested, and which suites it counts for."""
    view, *others = views
    size, seeds = len(view.tables()[0]), len(view.cell.seeds)
    parts = [f"{size:,} test input{'s' * (size > 1)}", f"{seeds} seed{'s' * (seeds > 1)}"]
    parts = [f"{len(views)} pairs of a dataset and a model"] if others else parts
    suites = [getattr(run.manifest.config, "suite", None) for run in view.result.runs]
    names = [f"suite {one['name']}, version {one['version']}" for one in suites if one]
    parts += dict.fromkeys(names)
    parts += ["some runs are of no suite"] * (0 < len(names) < len(suites))
    return " \N{MIDDLE DOT} ".join(parts)


def named_terms(view: View) -> dict[str, str]:
    """Explain the names that the findings start with."""
    meanings, about = scorer_meanings(view.result), glossary(view.result)
    aliases = [view.choice, view.scorers[0], view.baseline] if view.scorers else []
    terms = {alias: Term(meanings[alias]) for alias in aliases if alias and meanings[alias]}
    terms[view.metric.name] = about[view.metric.name]
    if _unknown_sets(view):
        terms[view.result.config.ood_rank_by] = about[view.result.config.ood_rank_by]
    return {name: explained(term) for name, term in terms.items()}


def lost_splits(view: View) -> pd.DataFrame:
    """Return the rows in which the scorer to use is neither the best nor tied with it."""
    own = view.board[view.board["scorer"] == view.choice].dropna(subset="rank")
    return own[~own["tied_with_best"].fillna(value=False) & (own["rank"] > 1)]


def _verdict(view: View) -> Iterator[str]:
    rows = {row["scorer"]: row for row in view.ranked("test").to_dict("records")}
    best, name, alias = rows[view.scorers[0]], view.metric.name, view.scorers[0]
    value = f"{name} ({direction(view.metric)})"
    if len(rows) == 1:
        yield f"Only {alias} has a rank. Its {value} is {best[name]:#.3g}."
        return
    rival = rows[view.baseline if view.baseline not in {None, alias} else view.scorers[1]]
    against = "{}, against {} for".format(*_apart(best[name], rival[name]))
    if view.defers and view.choice != alias:
        yield f"Keep {_glossed(view, view.choice)}: no scorer is significantly better."
        yield f"The best {value} is that of {alias}: {against} {view.choice}."
        return
    advice = "Keep" if alias == view.baseline else "Use"
    yield f"{advice} {_glossed(view, alias)}." if view.defers else f"The best method is {alias}."
    yield f"It has the best {value}: {against} {_glossed(view, rival['scorer'])}."
    if rival["tied_with_best"] is False:
        yield "That lead is significant."
    elif rival["tied_with_best"] is True and rival["rank"] != best["rank"]:
        yield "That lead may be chance."


def _glossed(view: View, alias: str) -> str:
    """Say what the baseline is, if its description starts with a few words and a colon."""
    if alias != view.baseline:
        return alias
    words, colon, _ = scorer_meanings(view.result)[alias].partition(":")
    brief = colon and len(words.split()) <= _MOST_NAMES
    return f"{alias} ({words[0].lower() + words[1:] if brief and words else 'the baseline'})"


def _gain(view: View) -> Iterator[str]:
    own, alias = view.deferrals[view.choice], view.choice
    total, left = own.left[0], own.left[DEFERRED]
    if not total:
        yield "The model makes no error on the test split, so deferring has nothing to catch."
        return
    rule = f"If the {DEFERRED}% of inputs that {alias} trusts least go to a human,"
    if view.binary:
        mean = ", on average over the seeds" * (len(view.cell.seeds) > 1)
        yield f"The model gets {_count(total)} of {own.size:,} test inputs wrong{mean}."
        yield (
            f"{rule} {_count(total - left)} of those errors are caught "
            f"({own.caught[DEFERRED]:.0%}), and accuracy on the rest goes from "
            f"{1 - own.risk[0]:.1%} to {1 - own.risk[DEFERRED]:.1%}."
        )
    else:
        yield f"{rule} the mean loss goes from {own.risk[0]:#.3g} to {own.risk[DEFERRED]:#.3g}."
    if own.risk[DEFERRED] >= own.risk[0] * (1 - 1e-9):
        yield "That is no better than deferring at random."
    if view.baseline and alias != view.baseline:
        base = view.deferrals[view.baseline]
        more = round(base.left[DEFERRED] - left, 9)
        if not view.binary:
            yield f"With {view.baseline} it goes to {base.risk[DEFERRED]:#.3g}."
        elif more > 0:
            yield (
                f"That avoids {_count(more)} of the {_count(base.left[DEFERRED])} errors "
                f"that {view.baseline} lets through."
            )
        else:
            other = f"{_count(-more)} more" if more else "as many"
            yield f"At this share {view.baseline} catches {other}; {alias} gains at other shares."


def _under_shift(view: View) -> Iterator[str]:
    rows = by_severity(view.board)
    own = rows[(rows["severity"] > 0) & (rows["scorer"] == view.choice)].dropna(subset="rank")
    if own.empty or len(view.scorers) == 1:
        return
    lost = own[own["split"].isin(lost_splits(view)["split"])]
    worst = (lost if len(lost) else own).sort_values(["rank", "severity"], ascending=False)
    places = [
        f"under {row['shift']} at severity {row['severity']} {_place(view, row, view.metric.name)}"
        for row in worst.drop_duplicates("shift")[:_MOST_LOSSES].to_dict("records")
    ]
    where = f"{len(lost)} of {len(own)} shifted splits" if len(own) > 1 else "the shifted split"
    if len(lost):
        yield f"But {view.choice} loses on {where}: {'; '.join(places)}."
    elif own["rank"].max() > 1:
        yield f"No shift makes {view.choice} clearly lose. At worst, {places[0]}."
    else:
        yield f"Under shift, {view.choice} is the best on every split."


def _on_unknown_inputs(view: View) -> Iterator[str]:
    alias = view.choice
    found = [
        (view.deferrals[alias].passing(view.scores(alias, role)), role, row)
        for role in _unknown_sets(view)
        for row in view.ranked(role).to_dict("records")
        if row["scorer"] == alias
    ]
    found.sort(key=lambda one: -one[0][DEFERRED])
    for shares, role, row in found[:_MOST_LOSSES]:
        text = (
            f"Of the unknown inputs in {role.removeprefix(OOD)}, {alias} accepts "
            f"{shares[DEFERRED]:.0%} when it defers {DEFERRED}% of the test inputs, and "
            f"{shares[_FEW_DEFERRED]:.0%} when it defers {_FEW_DEFERRED}%."
        )
        place = _place(view, row, view.result.config.ood_rank_by)
        yield f"{text} There {place}." if len(view.ranked(role)) > 1 else text
    if (rest := len(found) - _MOST_LOSSES) > 0:
        yield f"It accepts fewer of the other OOD set{'s' * (rest > 1)}."
    for role in _unknown_sets(view):
        if not all(SCORE + alias in table for table in view.tables(role)):
            yield f"{alias} has no scores for the unknown inputs in {role.removeprefix(OOD)}."


def _unknown_sets(view: View) -> list[str]:
    return [role for role in view.cell.splits if role.startswith(OOD)]


def _place(view: View, row: dict[Any, Any], name: str) -> str:
    rows = view.ranked(row["split"]).to_dict("records")
    best, rank = rows[0], int(row["rank"])
    if rank == 1:
        return f"it is the best of {len(rows)} ({name} {row[name]:#.3g})"
    ending = {1: "st", 2: "nd", 3: "rd"}.get(0 if rank // 10 % 10 == 1 else rank % 10, "th")
    tied = ", but not significantly" if row["tied_with_best"] is True else ""
    values = " against ".join(_apart(row[name], best[name]))
    return f"it is {rank}{ending} of {len(rows)}, behind {best['scorer']}{tied} ({name} {values})"


def _sureness(view: View) -> Iterator[str]:
    best, *others = view.ranked("test").to_dict("records")
    tied = [row for row in others if row["tied_with_best"] is True]
    if others and best["tied_with_best"] is not True:
        yield f"Differences in {view.metric.name} were not tested for significance."
    elif tied:
        names = _listed([row["scorer"] for row in tied])
        yield f"On test, {best['scorer']} is not significantly better than {names}."
        beaten = next((row for row in others if row["tied_with_best"] is False), None)
        if beaten and beaten["rank"] < tied[-1]["rank"]:
            yield (
                f"{beaten['scorer']} ranks above {tied[-1]['scorer']} and yet is significantly "
                "beaten, because a small but steady gap is surer than a larger one that varies."
            )
    elif len(others) > 1:
        yield f"On test, {best['scorer']} is significantly better than all the others."
    if others and len(view.cell.seeds) == 1 and view.cell.manifest.plugins.model:
        yield "With one seed this holds for these trained networks only; others may differ."
    if tied and len(view.cell.seeds) == 2:
        yield "With two seeds only a large difference is significant; a third would tell more."
    if caution := scarcity_in(best["caution"]):
        yield f"The test split has {caution}."
    if view.defers and not any(role.startswith((OOD, SHIFT)) for role in view.cell.splits):
        yield "No shifted or unknown inputs were tested, and the ranking may differ on those."


def _confidence(view: View) -> Iterator[str]:
    for alias in view.with_probability()[:1] if view.binary else ():
        said = np.mean([table[PROBABILITY + alias] for table in view.tables()], 0)
        right = 1 - np.mean([table["loss"] for table in view.tables()], 0)
        gaps = said - right
        by_unit = np.bincount(units(view.tables()[0]), gaps - gaps.mean())
        clear = abs(gaps.sum()) > _STANDARD_ERRORS * np.linalg.norm(by_unit)
        leaning = "overconfident" if gaps.mean() > 0 else "underconfident"
        who = "The model" if alias == view.baseline else alias
        yield (
            f"{who} is {leaning if clear else 'neither clearly over- nor underconfident'}: "
            f"its mean confidence is {said.mean():.1%}, and the accuracy {right.mean():.1%}."
        )


def _apart(first: float, second: float) -> tuple[str, str]:
    """Give three digits, or up to six if it takes those to show a difference."""
    pairs = [(f"{first:#.{digits}g}", f"{second:#.{digits}g}") for digits in range(3, 7)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def _count(value: float) -> str:
    """Seeds and ties make a count fractional."""
    return f"{value:,.1f}".removesuffix(".0")


def _listed(names: Sequence[str]) -> str:
    if len(names) > _MOST_NAMES:
        return f"{', '.join(names[: _MOST_NAMES - 1])} and {len(names) - _MOST_NAMES + 1} more"
    return " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))
