"""The prediction sets, in the report and the terminal."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from uqbench.board.fallbacks import MARK, fallbacks_in, legend
from uqbench.board.result import Result
from uqbench.kinds.writer import Content, ReportSection
from uqbench.report.charts import Chart, colour, intervals, rule
from uqbench.report.glossary import Term, glossary
from uqbench.report.privacy import shareable
from uqbench.report.tables import Grid, grid
from uqbench.report.view import View, views_of
from uqbench.stats.intervals import ENDS

_ENDS = {"value": "", "low": "_low", "high": "_high"}
_TERMS = {
    "method": Term("The way in which the sets are made."),
    "rank": Term("By the first metric, after all that keep the promise.", higher_is_better=False),
    "falls_short": Term("Whether the coverage is further below the promise than chance explains."),
}


class PredictionSets(ReportSection):
    """How often each method's sets hold the truth and how large they are, also under shift."""

    name, order, in_terminal = "prediction-sets", 40, True

    def contents(self, result: Result) -> Iterator[Content]:
        for view in views_of(result) if "sets" in result.tables else ():
            rows = result.tables["sets"]
            own = (rows["dataset"] == view.cell.dataset) & (rows["model"] == view.cell.model)
            for coverage, level in shareable(rows[own], result).groupby("coverage"):
                if level["rank"].notna().any():
                    yield _content(
                        view, level.dropna(subset="rank"), f"{100 * float(str(coverage)):g}%"
                    )


def _content(view: View, rows: pd.DataFrame, promised: str) -> Content:
    result, rank_by = view.result, view.result.config.sets_rank_by
    fallen = rows["note"].map(fallbacks_in).map(bool)
    marks = rows["outside_data"].map({True: " +", False: ""}) + fallen.map(
        {True: f" {MARK}", False: ""}
    )
    rows = rows.assign(method=rows["scorer"] + marks, falls_short=rows["falls_short"].astype(bool))
    test, shifted = rows[rows["split"] == "test"], rows[rows["split"] != "test"]
    measured = [name for name, metric in result.metrics.items() if metric.scope == "sets"]
    first = [rank_by, *(name for name in measured if result.metrics[name].needs == {"loss"})]
    by_size = [name for name in measured if "@" in name]
    usual = [*first, "falls_short", *(name for name in measured if name not in by_size)]

    def table(title: str, own: pd.DataFrame, columns: list[str], *, folded: bool = False) -> Grid:
        return grid(
            title,
            own.drop(columns="scorer"),
            columns,
            about=glossary(result) | _TERMS,
            folded=folded,
        )

    tables = [table("", test, ["method", "rank", *usual, "tied_with_best"])]
    if test.filter(by_size).notna().any(axis=None):
        tables.append(
            table("Coverage by the size of the set", test, ["method", *by_size], folded=True)
        )
    if len(shifted):
        tables.append(table("Under shift", shifted, ["split", "method", *usual, *by_size]))
    outside = ["+ uses outside pretraining"] * bool(test["outside_data"].any())
    return Content(
        title=f"Prediction sets with {promised} coverage",
        part=view.title * (len(result.cells) > 1),
        cautions=[*_cautions(test, shifted, promised), *legend(test), *outside],
        paragraphs=[
            f"On inputs like those of the calibration split, each method's sets hold {promised} of "
            "the truths or more, on average. Smaller sets say more." + _luck(view, test)
        ],
        tables=tables,
        figures=[
            _chart(test, name, promised, level=name != rank_by) for name in first if len(test)
        ],
    )


def _luck(view: View, rows: pd.DataFrame) -> str:
    """Say how far one calibration may be off, where a set is simply right or wrong."""
    from scipy.special import betaincinv

    if rows.empty or view.cell.manifest.loss_kind == "bounded":
        return ""
    count, level = (
        min(map(view.cell.calibrated.__getitem__, rows["scorer"])),
        rows["coverage"].max(),
    )
    low, high = betaincinv((count + 1) * level, (count + 1) * (1 - level), ENDS)
    return (
        f" With a calibration split of this size, one run's coverage lies between {low:.1%} and "
        f"{high:.1%} 19 times in 20."
    )


def _cautions(test: pd.DataFrame, shifted: pd.DataFrame, promised: str) -> Iterator[str]:
    if names := ", ".join(test["scorer"][test["falls_short"]]):
        yield (
            f"On test, {names} covered less than {promised}, by more than chance explains. Are the "
            "test inputs unlike those of the calibration split, or is that split in groups?"
        )
    if splits := ", ".join(shifted["split"][shifted["falls_short"]].unique()):
        yield f"The promise does not hold under shift. Coverage falls short on {splits}."


def _chart(rows: pd.DataFrame, metric: str, promised: str, *, level: bool) -> Chart:
    """Draw a metric of each method, and for the coverage, the promised `level`."""
    drawn: list[dict[str, Any]] = [
        {"name": row["scorer"], "colour": colour(place), "solid": not row["falls_short"]}
        | {key: row.get(metric + end, float("nan")) for key, end in _ENDS.items()}
        | {"tip": f"{row['scorer']}: {row[metric]:.4g}"}
        for place, row in enumerate(rows.to_dict("records"))
    ]
    title = "Coverage" if level else "Ranking of the sets"
    spec = intervals(title, drawn, metric, [rule(x=rows["coverage"].iloc[0])] * level)
    caption = "On test, with 95% intervals. Hollow: the coverage falls short."
    if level:
        caption += f" The line is at {promised}. The intervals leave out the luck of calibration."
    return Chart(f"{metric}-at-{promised[:-1]}", spec, caption)
