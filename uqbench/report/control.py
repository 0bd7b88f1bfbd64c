"""The table in which a reader sets the share of the inputs to defer."""

from collections.abc import Iterator, Sequence
from decimal import ROUND_FLOOR, Context

import numpy as np

from uqbench.report.charts import numbers
from uqbench.report.glossary import Term
from uqbench.report.tables import Column, Entry, Grid, Row
from uqbench.report.view import DEFERRED, View
from uqbench.scoring.score_table import PROBABILITY

_DOWN = Context(prec=7, rounding=ROUND_FLOOR)


def control(view: View) -> Grid:
    """Give each scorer's figures at every percentage."""
    rows, header = [], [Column("scorer")]
    for alias in view.scorers:
        columns = dict(_columns(view, alias))
        header[1:] = columns
        series = [Entry("", series=values) for values in columns.values()]
        rows.append(Row([Entry(alias), *series]))
    return Grid("What deferring buys", header, rows, slider=DEFERRED)


def _columns(view: View, alias: str) -> Iterator[tuple[Column, Sequence[object]]]:
    own, what = view.deferrals[alias], "errors" if view.binary else "loss"
    count = ",.1~f" if view.binary else ",.4~r"
    among = Term("Among the accepted inputs.", higher_is_better=view.binary)
    if view.binary:
        yield Column("accuracy on the rest", among, ".2%"), numbers(1 - own.risk)
    else:
        yield Column("mean loss", among, ",.4r"), numbers(own.risk)
    term = Term(f"The share of the model's {what} that is deferred.", higher_is_better=True)
    yield Column(f"{what} caught", term, ".1%"), numbers(own.caught)
    term = Term("Summed over the accepted inputs, as a mean of the seeds.", higher_is_better=False)
    yield Column(f"{what} left", term, count), numbers(own.left)
    if view.baseline and len(view.scorers) > 1:
        fewer = view.deferrals[view.baseline].left - own.left
        term = Term(f"What {view.baseline} leaves, less what this does.", higher_is_better=True)
        yield Column(f"{what} avoided", term, count), numbers(fewer.round(9))
    meaning = "The lowest score that is accepted, on the scorer's own scale"
    meaning += ", with the first seed." if len(view.cell.seeds) > 1 else "."
    yield Column("threshold", Term(meaning)), list(map(_at_most, own.thresholds()))
    if view.with_probability():
        table, chance = view.tables()[0], np.full(len(own.accepted), np.nan)
        if PROBABILITY + alias in table:
            falling = np.argsort(view.scores(alias)[0])[::-1]
            chance = table[PROBABILITY + alias].to_numpy()[falling[own.accepted - 1]]
        term = Term("The scorer's probability of being right at the threshold, if it gives one.")
        yield Column("as probability", term, ".2%"), numbers(chance)


def _at_most(threshold: float) -> str:
    """Round down, so that the input at the threshold is still accepted."""
    return f"{float(_DOWN.create_decimal_from_float(float(threshold))):.7g}"
