"""Tables for the page: each cell has its text, and the value that it sorts by."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any, NamedTuple

import pandas as pd

from uqbench.base.clock import COSTS
from uqbench.board.ranking import ENDINGS
from uqbench.kinds.writer import Content
from uqbench.report.glossary import COLUMNS, Term
from uqbench.report.paper_table import decimals

_NONE: Mapping[str, Any] = MappingProxyType({})
_SHARES = {"deferred", "coverage", "risk", "risk_per_group", "limit"}


class Entry(NamedTuple):
    """One cell. `detail` stands below its text. It may link to `href`."""

    text: str
    value: float | None = None
    detail: str = ""
    href: str = ""
    series: Sequence[Any] = ()
    """Its value at each position of the table's slider."""


class Column(NamedTuple):
    """A heading. `form` is the d3 format of the values that a slider picks."""

    name: str
    term: Term = Term("")
    form: str = ""


class Row(NamedTuple):
    """Its first entry names it. `mark` is "tied" or "over", and `data` is for filters."""

    entries: Sequence[Entry]
    mark: str = ""
    data: Mapping[str, str] = _NONE


class Grid(NamedTuple):
    """A table. With `slider`, the reader sets a percentage, which starts at that value."""

    title: str
    header: Sequence[Column]
    rows: Sequence[Row]
    folded: bool = False
    slider: int | None = None

    def has_numbers(self, column: int) -> bool:
        """Tell whether a column holds numbers."""
        entries = (row.entries[column] for row in self.rows)
        return any(entry.value is not None or entry.series for entry in entries)

    def meanings(self) -> dict[Term, list[str]]:
        """List the headings that have a meaning, under that."""
        found: dict[Term, list[str]] = {}
        for name, term, _ in self.header:
            if term.meaning:
                found.setdefault(term, []).append(name)
        return found


def grid(
    title: str,
    table: pd.DataFrame,
    columns: Sequence[str],
    *,
    about: Mapping[str, Term] = COLUMNS,
    folded: bool = False,
) -> Grid:
    """Show those of these columns that hold anything, with spreads and bands below the values.

    Scorers without any result are listed only beside their note, with one row for each note.
    """
    if {"rank", "note"} & set(columns) and {"scorer", "rank", "note"} <= set(table):
        table = _skipped_last(table, columns)
    shown = [c for c in dict.fromkeys(columns) if c in table and _says_anything(table[c])]
    forms = {c: _form(table, c) for c in shown if table[c].dtype.kind in "fiu"}
    rows = [
        Row([_entry(row, c, forms.get(c)) for c in shown], _mark(row))
        for row in table.to_dict("records")
    ]
    header = [Column(_heading(c, about), about.get(c, Term(""))) for c in shown]
    return Grid(title, header, rows, folded)


def plain_grid(title: str, table: pd.DataFrame, terms: Mapping[str, str] = _NONE) -> Grid:
    """Show every column as it is, and the index if it holds names."""

    def entry(value: Any) -> Entry:
        if pd.isna(value) is True:
            return Entry("")
        if isinstance(value, bool) or not isinstance(value, Real):
            return Entry(_word(value))
        return Entry(str(value) if isinstance(value, Integral) else f"{value:z.5g}", float(value))

    if table.index.name or table.index.dtype.kind != "i":
        table = table.reset_index(allow_duplicates=True)
    rows = [Row(list(map(entry, row))) for row in table.itertuples(index=False)]
    header = [Column(name, Term(terms.get(name, ""))) for name in map(str, table.columns)]
    return Grid(str(title), header, rows)


def grids(content: Content) -> list[Grid]:
    """Return those tables of a section that hold anything."""
    tables = [
        t if isinstance(t, Grid) else plain_grid(t[0], t[1], content.terms) for t in content.tables
    ]
    return [table for table in tables if table.header and table.rows]


def _heading(column: str, about: Mapping[str, Term]) -> str:
    """A metric keeps the name that flags and files know it by."""
    return column if column in about and column not in COLUMNS else column.replace("_", " ")


def _mark(row: Mapping[Any, Any]) -> str:
    marks = {"tied_with_best": "tied", "over_the_limit": "over"}
    return next((mark for column, mark in marks.items() if row.get(column) is True), "")


def _skipped_last(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    values = table.filter([*columns, "rank"]).drop(columns=list(COSTS), errors="ignore")
    empty = values.select_dtypes("number").isna().all(axis=1)
    if "note" not in columns or not empty.any():
        return table[~empty]
    listed = table[empty].groupby("note", sort=False)["scorer"].agg(", ".join).reset_index()
    return pd.concat([table[~empty], listed])


def _says_anything(values: "pd.Series[Any]") -> bool:
    return bool(values.any() if values.dtype == bool else values.replace("", None).notna().any())


def _form(table: pd.DataFrame, column: str) -> str:
    if column in _SHARES:
        return ".2%"
    # A share of 0 or 1 is no count: its interval needs decimals.
    with_ends = table.filter([column, *(column + end for end in ENDINGS["interval"])])
    whole = (with_ends.astype(float).fillna(0) % 1 == 0).all(axis=None)
    values, seconds = table[column], column.endswith("seconds")
    return f"z,.{0 if whole else 2 if seconds else min(decimals(values), 4)}f"


def _word(value: Any) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _entry(row: dict[Any, Any], column: str, form: str | None) -> Entry:
    value = row[column]
    if pd.isna(value):
        return Entry("")
    if form is None:
        return Entry(_word(value))
    text, detail = f"{value:{form}}", ""
    if not pd.isna(spread := row.get(f"{column}_std")):
        text += f" ± {spread:{form}}"
    for kind, (low, high) in ENDINGS.items():
        if not pd.isna(row.get(column + low)):
            detail = f"{row[column + low]:{form}} to {row[column + high]:{form}}"
            detail = detail if kind == "interval" else f"if calibrated {detail}"
    return Entry(text, float(value), detail)
