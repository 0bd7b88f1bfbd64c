"""The front page of the site, which must be fair to scorers that did not run on every board."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import pandas as pd

from uqbench.kinds.writer import Content
from uqbench.report.glossary import COLUMNS, Term, explained, glossary
from uqbench.report.site_data import Published
from uqbench.report.tables import Column, Entry, Grid, Row, grid

_WINS = Term(
    "How often it ranks above another scorer, from the boards on which both ran. Each dataset "
    "counts the same, and the strength of the opponents is allowed for (Bradley-Terry).",
    higher_is_better=True,
)
_MEAN_RANK = Term(
    "The cautious measure of overall.csv: a scorer counts as last wherever it did not run.",
    higher_is_better=False,
)
_TIED = Term("Where it is not significantly worse than the best.", higher_is_better=True)
_FEW = "Scorers that ran on fewer than half of the datasets, so that their wins say less"


def overview(site: Published) -> Iterator[Content]:
    """Yield the standings by each metric that ranks, the boards, and all ranks side by side."""
    about = glossary(site.result)
    for metric, rows in site.standings.items():
        table, of_test = overall(site, metric), metric == site.result.config.rank_by
        enough = table["broad"]
        yield Content(
            title="Overall" if of_test else "On unknown inputs",
            paragraphs=list(_in_words(site, table, rows, metric)),
            terms={metric: explained(about[metric])},
            tables=[
                standing(site, title, table[which], metric)
                for title, which in {"": enough, _FEW: ~enough}.items()
            ],
        )
        if of_test:
            yield Content(title="Boards", tables=[_boards(site, rows, metric)])
            text = "A cell is empty where the scorer did not run, or did not apply."
            ranks = _ranks(site, rows, list(table.index), metric)
            yield Content(title="Rank on each board", paragraphs=[text], tables=[ranks])


def overall(site: Published, metric: str) -> pd.DataFrame:
    """Sum up each scorer's boards. Those with `broad` evidence come first, by their wins."""
    rows, table = site.standings[metric], site.result.tables["overall"]
    table = table[table["metric"] == metric].set_index("scorer")[["win_rate", "mean_rank"]]
    own = rows.assign(better=rows["verdict"] > 0, worse=rows["verdict"] < 0).groupby("scorer")
    counts = own.agg(
        ran=("rank", "count"),
        datasets=("dataset", "nunique"),
        tested=("verdict", "count"),
        better=("better", "sum"),
        worse=("worse", "sum"),
        tied=("tied_with_best", "sum"),
    )
    gains = rows.groupby(["scorer", "dataset"])["gain"].median().groupby("scorer").median()
    table = counts.join(table).join(site.traits).assign(gain=gains)
    table["broad"] = 2 * table["datasets"] >= rows["dataset"].nunique()
    return table.sort_values(["broad", "win_rate"], ascending=False, kind="stable")


def standing(site: Published, title: str, table: pd.DataFrame, metric: str) -> Grid:
    """Show rows of `overall`."""
    base, rows = site.result.config.baseline, site.standings[metric]
    total = len(rows[["board", "split"]].drop_duplicates())
    unit = "boards" if total == rows["board"].nunique() else "OOD sets"
    gain = f"By how much its {metric} is better than that of {base}: the median over the datasets."
    verdict = f"Where its difference from {base} is significant, by a paired 95% interval."
    header = {
        "scorer": Term(""),
        "wins": _WINS,
        unit: Term("On how many it has a rank.", higher_is_better=True),
        f"gain over {base}": Term(gain, higher_is_better=True),
        f"beats {base} on": Term(verdict, higher_is_better=True),
        f"loses to {base} on": Term(verdict, higher_is_better=False),
        "among the best on": _TIED,
        "mean rank": _MEAN_RANK,
    } | {name.replace("_", " "): COLUMNS[name] for name in site.traits.columns}

    def entries(name: Any, row: dict[Any, Any]) -> list[Entry]:
        return [
            Entry(name),
            _number(row["win_rate"], ".0%"),
            Entry(f"{row['ran']} of {total}", row["ran"]),
            _number(row["gain"], "+z.1%"),
            *(_number(row[k] if row["tested"] else None, "d") for k in ("better", "worse")),
            _number(row["tied"], "d") if rows["tied_with_best"].notna().any() else Entry(""),
            _number(row["mean_rank"], ".1f"),
            *(Entry({True: "yes", False: "no"}.get(row[k], row[k])) for k in site.traits),
        ]

    found = [entries(*pair) for pair in table.to_dict("index").items()]
    filled = [any(entry.text for entry in column) for column in zip(*found, strict=True)]
    return Grid(
        title,
        list(compress((Column(*pair) for pair in header.items()), filled)),
        [Row(list(compress(one, filled))) for one in found],
    )


def _number(value: Any, form: str) -> Entry:
    return Entry("") if pd.isna(value) else Entry(f"{value:{form}}", float(value))


def _in_words(
    site: Published, table: pd.DataFrame, rows: pd.DataFrame, metric: str
) -> Iterator[str]:
    best, base = table.iloc[0], site.result.config.baseline
    if best["broad"] and pd.notna(best["win_rate"]):
        text = f"By {metric}, {best.name} wins most often against other scorers"
        text += (
            "" if table["broad"].all() else ", of those that ran on half of the datasets or more"
        )
        text += f": {best['win_rate']:.0%} of the time."
        if best["tested"]:
            text += (
                f" It is significantly better than {base}, the baseline, in "
                f"{best['better'] or 'none'} of {best['tested']}"
                f" comparison{'s' * bool(best['tested'] > 1)}, "
                f"and worse in {best['worse'] or 'none'}."
            )
        yield text
    if rows.groupby(["board", "split"]).size().min() < len(table):
        yield (
            "Not every scorer ran on every board. Wins compare two scorers only where both ran, "
            "so read them together with the number of boards."
        )


def _boards(site: Published, rows: pd.DataFrame, metric: str) -> Grid:
    base, about = site.result.config.baseline, glossary(site.result)
    best = rows.drop_duplicates("board")
    of_base = rows[rows["scorer"] == base].set_index("board")[metric]
    sizes = {view.title: len(view.tables()[0]) for view in site.views}
    values = {f"best {metric}": best[metric], f"{metric} of {base}": best["board"].map(of_base)}
    counts = {"test_samples": best["board"].map(sizes), "scorers": best["field"]}
    own = [n for n in site.views[0].headline(rows) if site.result.metrics[n].scope == "model"]
    table = best[["board", *own]].assign(best_scorer=best["scorer"], **values, **counts)
    about |= dict.fromkeys(values, about[metric])
    return grid("", table, list(table.columns), about=about)


def _ranks(site: Published, rows: pd.DataFrame, scorers: list[str], metric: str) -> Grid:
    boards = list(rows["board"].unique())
    places = {
        (scorer, board): Entry(f"{rank} of {field}", float(rank))
        for scorer, board, rank, field in rows[["scorer", "board", "rank", "field"]].to_numpy()
    }
    term = Term(f"The rank by {metric} on that board, where 1 is best.")
    found = [Row([Entry(s), *(places.get((s, b), Entry("")) for b in boards)]) for s in scorers]
    return Grid("", [Column("scorer"), *(Column(board, term) for board in boards)], found)
