"""The sections of one dataset and model, each of which answers a question."""

from collections.abc import Iterator, Sequence

import pandas as pd

from uqbench.base.clock import COSTS
from uqbench.board.fallbacks import MARK, fallbacks_in
from uqbench.data.dataset import OOD, SHIFT
from uqbench.kinds.writer import Content
from uqbench.report.control import control
from uqbench.report.cost_figures import cost
from uqbench.report.figures import classes, curves, differences, fit, ranking, reliability, rounds
from uqbench.report.gallery import galleries
from uqbench.report.glossary import Term, glossary
from uqbench.report.privacy import fallback_notes, run_notes, shareable
from uqbench.report.stress_figures import by_severity, ood, shifts, trial_gate
from uqbench.report.tables import Grid, grid
from uqbench.report.view import DEFERRED, View
from uqbench.report.words import findings, lost_splits, named_terms

STANDING = ("tied_with_best", "verified", "access", "outside_data")
"""The columns that follow the metrics in a ranking."""
_VALUES = (
    "A value is the mean over the seeds, ± their standard deviation. Below it is its 95% bootstrap "
    "interval over the test samples, or the range that a perfectly calibrated scorer would show."
)


def summary(view: View) -> Content:
    """Say what to use, and what that buys."""
    return Content(title="Summary", paragraphs=list(findings(view)), terms=named_terms(view))


def overview(views: Sequence[View]) -> Content:
    """Give each dataset and model one row. Its own summary follows under its heading."""
    rows = []
    for view in views:
        row = {"model and dataset": view.title}
        if view.scorers:
            best = view.scorers[0]
            row |= {"use": view.choice if view.defers else best, "best on test": best}
        if view.defers and view.baseline:
            base, own = (view.deferrals[s].left[DEFERRED] for s in (view.baseline, view.choice))
            row["errors avoided"] = f"{1 - own / base:z.0%}" if base else ""
        if view.defers:
            names = lost_splits(view)["split"].str.replace(rf"^({SHIFT}.*):\d+$", r"\1", regex=True)
            row["loses on"] = ", ".join(names.unique())
        rows.append(row)
    about = {
        "use": Term("The best scorer, or the baseline if that is not significantly worse."),
        "errors avoided": Term(
            "The share of the errors, or the loss, left by the baseline that the scorer to use "
            f"avoids, when each defers {DEFERRED}% of the test inputs."
        ),
        "loses on": Term("The shifts and OOD sets on which another scorer beats it."),
    }
    columns = ["model and dataset", *about, "best on test"]
    return Content(title="Summary", tables=[grid("", pd.DataFrame(rows), columns, about=about)])


def contents_of(view: View) -> Iterator[Content]:
    """Yield the sections after the summary, without those that have nothing to show."""
    asked = (_deferring, _ranking, _shift, _unknown, _calibration, _errors, _cost)
    for answer in asked if view.defers else (_ranking,):
        content = answer(view)
        if content.tables or content.figures or content.galleries:
            yield content


def marked(rows: pd.DataFrame) -> pd.DataFrame:
    """Mark the names of scorers that did not run as they are meant to."""
    fell = rows["note"].map(fallbacks_in).map(bool)
    return rows.assign(scorer=rows["scorer"].mask(fell, rows["scorer"] + f" {MARK}"))


def _deferring(view: View) -> Content:
    text = (
        "Each scorer hands the test inputs that it trusts least to a human, and accepts the rest. "
        "These thresholds describe the test split. For one with a guarantee, use uqbench gate fit."
    )
    return Content(
        title="What does deferring buy?",
        paragraphs=[text],
        tables=[control(view)],
        figures=list(curves(view)),
    )


def _ranking(view: View) -> Content:
    result, about, first = view.result, glossary(view.result), view.metric.name
    rows, seeds = _rows(view, view.board["split"] == "test"), len(view.cell.seeds)
    own = [name for name, metric in result.metrics.items() if metric.scope == "model"]
    metrics = [name for name in view.headline(rows, [first]) if name == first or name not in own]
    others = [name for name in result.metrics if name not in {*own, *metrics}]
    measured = rows.dropna(subset=[*metrics, *rows.filter(others)], how="all")
    title, lead = f"On test, {seeds} seed{'s' * (seeds > 1)}", ["scorer", "rank"]
    tables = [
        grid(title, rows, [*lead, *metrics, *STANDING], about=about),
        grid("Without a rank", _unranked(view), ["scorer", "note"]),
        grid("The model", rows[:1].assign(tied_with_best=None), ["model", *own], about=about),
        grid("All other metrics", measured, ["scorer", *others, "note"], about=about, folded=True),
    ]
    drawn = (ranking, differences, *[rounds] * (not view.defers)) if view.scorers else ()
    return Content(
        title=f"How do the {'methods' if view.scorers and not view.defers else 'scorers'} rank?",
        tables=[table for table in tables if len(table.header) > 1],
        figures=[chart for draw in drawn for chart in draw(view)],
        notes=[_VALUES, *fallback_notes(view), *run_notes(view)],
    )


def _unranked(view: View) -> pd.DataFrame:
    """List the scorers that have no rank, each with its own reason and not the model's notes."""
    board, cell = view.board, view.cell
    rows = board[(board["split"] == "test") & board["rank"].isna()]
    values = view.result.results.query("split == 'test' and note != ''")
    values = values[(values["dataset"] == cell.dataset) & (values["model"] == cell.model)]
    reasons = values[values["metric"] == view.metric.name].groupby("scorer")["note"].first()
    rows = rows.assign(note=rows["scorer"].map(reasons).fillna(rows["note"]).astype(str))
    return shareable(rows, view.result).filter(["scorer", "rank", "note"])


def _shift(view: View) -> Content:
    rows = by_severity(_rows(view, ~view.board["split"].str.startswith(OOD)))
    if not (shifted := rows["severity"] > 0).any():
        return Content(title="")
    hardest = rows[rows["severity"] == rows.groupby("shift")["severity"].transform("max")]
    metrics, about = view.headline(rows, [view.metric.name]), glossary(view.result)
    columns = ["split", "scorer", "rank", *metrics, "tied_with_best"]
    return Content(
        title="Does it hold under shift?",
        tables=[
            _places("Ranks at the highest severity", hardest, view.metric.name),
            grid("Every shifted split", rows[shifted], columns, about=about, folded=True),
        ],
        figures=[*shifts(view), *trial_gate(view)],
    )


def _places(title: str, rows: pd.DataFrame, metric: str) -> Grid:
    """Put each scorer's ranks on several splits side by side."""
    # A scorer that is marked on some splits only still gets one row, with the mark.
    names = rows["scorer"].groupby(rows["scorer"].str.removesuffix(f" {MARK}")).transform("max")
    ranks = rows.assign(scorer=names).pivot(index="scorer", columns="split", values="rank")
    ranks = ranks[rows["split"].unique()].dropna(how="all")
    ranks = ranks.sort_values(list(ranks.columns)).reset_index()
    term = Term(f"The rank by {metric} on that split.", higher_is_better=False)
    return grid(title, ranks, list(ranks.columns), about=dict.fromkeys(ranks.columns[1:], term))


def _unknown(view: View) -> Content:
    board, first = (
        _rows(view, view.board["split"].str.startswith(OOD)),
        view.result.config.ood_rank_by,
    )
    sets, about = board.groupby("split", sort=False), glossary(view.result)
    tables = [_places("Ranks", board, first)] if len(sets) > 1 else []
    for split, rows in sets:
        columns = ["scorer", "rank", *view.headline(rows, [first]), "tied_with_best"]
        tables.append(grid(f"On {split}", rows, columns, about=about, folded=len(sets) > 1))
    text = "These inputs are out of distribution (OOD), so a good scorer defers them."
    title = "Does it reject unknown inputs?"
    return Content(title=title, paragraphs=[text], tables=tables, figures=list(ood(view)))


def _calibration(view: View) -> Content:
    return Content(title="Is the confidence right?", figures=[*reliability(view), *fit(view)])


def _errors(view: View) -> Content:
    text = f"Here {view.choice} defers {DEFERRED}% of the test inputs."
    if pictures := list(galleries(view)):
        text += " Trust rank 1 is the input that it trusts most."
        text += " The confidence is the model's own." * (view.baseline in view.with_probability())
        text += " The pictures and their counts are of the first seed." * (len(view.cell.seeds) > 1)
    figures, title = list(classes(view)), "Where are the errors?"
    return Content(title=title, paragraphs=[text], figures=figures, galleries=pictures)


def _cost(view: View) -> Content:
    rows = _rows(view, view.board["split"] == "test")
    columns = ["scorer", "rank", view.metric.name, *COSTS]
    table = grid("Costs", rows, columns, about=glossary(view.result), folded=True)
    return Content(title="What does it cost?", tables=[table], figures=list(cost(view)))


def _rows(view: View, which: "pd.Series[bool]") -> pd.DataFrame:
    return shareable(marked(view.board[which]), view.result)
