"""What a gate promises, and what it did on each split and class: for the terminal and the page."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from uqbench.board.presenters import Presenters
from uqbench.gate.deployed import Gate
from uqbench.gate.promise import promise_in_words
from uqbench.gate.tables import DEFERRED
from uqbench.kinds.writer import Content
from uqbench.report.glossary import COLUMNS, Term
from uqbench.report.stress_figures import gate_under_shift
from uqbench.report.tables import Grid, grid, plain_grid

_MOST_CLASSES = 20
_FEW_CLASSES = 4
_RATES = {
    "recall": Term("Of this class, the share accepted with its label.", higher_is_better=True),
    "precision": Term(
        "Of the inputs accepted as this class, the share that are.", higher_is_better=True
    ),
    "miss rate": Term(
        "Of this class, the share accepted under another label.", higher_is_better=False
    ),
    "at most": Term("The limit that the gate promises."),
    "observed": Term("The rate on this split. Each group counts the same.", higher_is_better=False),
}
_TERMS = (
    COLUMNS
    | _RATES
    | {
        "cost": Term("The mean cost of an input.", higher_is_better=False),
        "threshold": Term("The lowest score at which a prediction of this class is accepted."),
        "over_the_limit": Term("Whether this split is above the limit."),
    }
)


def presenters_of(gate: Gate) -> Presenters:
    """Set up the sections that are for gates."""
    return Presenters().add_sections(gate.registry, {}, of_gates=True)


def contents_of(gate: Gate) -> Iterator[Content]:
    """Yield the summary, and the tables by split, by limit and by class."""
    record, splits = gate.record, _with_deferred(gate.by_split)
    tests = [row for _, row in splits[splits["split"] == "test"].iterrows()]
    yield Content(
        title="Summary",
        cautions=gate.cautions,
        paragraphs=[*map(_on_test, tests), promise_in_words(record)],
    )
    figures: list[Any] = []
    if record.risk is not None:
        splits["over_the_limit"] = splits.get("risk_per_group", splits["risk"]) > record.risk
        figures += gate_under_shift(gate.by_split, record.scorer, record.risk)
    first = ["split", DEFERRED, "risk", "risk_per_group", "cost", "over_the_limit"]
    tables = [_grid("", splits, first)]
    yield Content(title="What does it do on each split?", tables=tables, figures=figures)
    # An overall risk alone is in that table already.
    if len(gate.by_limit) and (record.miss_rates or record.class_risks):
        yield _by_limit(gate.by_limit)
    if len(gate.by_class):
        yield _by_class(gate)


def _on_test(test: "pd.Series[Any]") -> str:
    total, accepted = int(test["samples"]), int(test["accepted"])
    text = f"On test the gate defers {test[DEFERRED]:.1%} of the inputs: "
    text += f"{total - accepted:,} of {total:,}."
    return text + (f" The risk among the rest is {100 * test['risk']:.3g}%." if accepted else "")


def _by_limit(rows: pd.DataFrame) -> Content:
    rows = rows.rename(columns={"limit": "on", "at_most": "at most"}).astype({"observed": float})
    rows["over_the_limit"] = rows["observed"] > rows["at most"]
    rows = rows.loc[(-rows["observed"] / rows["at most"]).sort_values(kind="stable").index]
    first, tested = (
        ["on", "class", "at most", "observed", "over_the_limit"],
        rows["split"] == "test",
    )
    tables = [
        _grid("On test", rows[tested].drop(columns="split"), first),
        _grid("On the other splits", rows[~tested].sort_index(), ["split", *first], folded=True),
    ]
    return Content(title="Does it keep its limits?", tables=tables)


def _by_class(gate: Gate) -> Content:
    rows = _with_deferred(gate.by_class).rename(columns={"miss_rate": "miss rate"})
    if gate.threshold is None:
        rows["threshold"] = (
            rows["class"].map(gate.thresholds).map("{:.6g}".format, na_action="ignore")
        )
    record = gate.record
    if record.risk and not (record.class_risks or record.miss_rates):
        rows["over_the_limit"] = rows["risk"] > record.risk  # Other limits have their own table.
    worst = "miss rate" if gate.record.miss_rates else "risk"
    rows = rows.sort_values(worst, ascending=False, kind="stable")
    first = ["class", "samples", DEFERRED, "recall", "precision", "miss rate", "risk", "threshold"]
    first.insert(first.index("threshold"), "over_the_limit")
    tables = [
        _grid(f"On {split}", part.drop(columns="split"), first, folded=split != "test")
        for split, part in rows.groupby("split")
    ]
    if not (matrix := gate.confusion).empty:
        tables.append(confusion_grid(matrix, list(rows.loc[rows["split"] == "test", "class"])))
    return Content(title="What does it do in each class?", tables=tables)


def confusion_grid(matrix: pd.DataFrame, worst_first: Sequence[str]) -> Grid:
    """Show the matrix, or of many classes its worst. Each row still adds up to its class."""
    title = "Confusion matrix on test. Each column is a label that was accepted"
    if len(matrix.columns) - 1 > _MOST_CLASSES:
        whole = matrix[matrix.index.isin(worst_first[:_MOST_CLASSES])]
        matrix = whole.filter([*whole.index, DEFERRED])
        matrix = matrix.assign(**{"(others)": whole.sum(axis=1) - matrix.sum(axis=1)})
        title += f". These are the worst {len(matrix)} classes; confusion.csv has them all"
    if len(matrix.columns) - 1 > _FEW_CLASSES:  # A narrow terminal drops the last columns.
        matrix = matrix[[DEFERRED, *matrix.columns.drop(DEFERRED)]]
    return plain_grid(title, matrix)


def _with_deferred(rows: pd.DataFrame) -> pd.DataFrame:
    rates = rows.columns.intersection(["risk", "risk_per_group", "precision", "cost"])
    rows = rows.astype(dict.fromkeys(rates, float))
    return rows.assign(**{DEFERRED: 1 - rows["coverage"]}).drop(columns="coverage")


def _grid(title: str, rows: pd.DataFrame, first: list[str], *, folded: bool = False) -> Grid:
    """Show these columns and then the others, with the rates in percent."""
    table = grid(title, rows, [*first, *rows.columns], about=_TERMS, folded=folded)
    for row in table.rows:
        entries: Any = row.entries
        for number, (column, entry) in enumerate(zip(table.header, row.entries, strict=True)):
            if column.name in _RATES and entry.value is not None:
                entries[number] = entry._replace(text=f"{entry.value:.2%}")
    return table
