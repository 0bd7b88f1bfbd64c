"""What the site shows of a result. All of it is public, whatever the result was asked to hold."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from uqbench.board.cells import Cell, model_titles
from uqbench.board.ranking import MODEL_KEYS
from uqbench.board.result import Result
from uqbench.board.standings import ranked_splits
from uqbench.report.privacy import shareable
from uqbench.report.site_names import slugs
from uqbench.report.view import View, views_of

_HIDDEN = "not shown, since it may name files"


def traits_of(rows: pd.DataFrame) -> pd.DataFrame:
    """Tabulate what readers filter the scorers by. One is verified only if all its ranks are."""
    how = {"access": "first", "outside_data": "any", "verified": "all"}
    rows = rows[rows["rank"].notna() | (rows.groupby("scorer")["rank"].transform("count") == 0)]
    return rows.groupby("scorer").agg({key: way for key, way in how.items() if key in rows})


class Published:
    """A result, with the names of its pages. A board is one model on one dataset."""

    def __init__(self, result: Result) -> None:
        config = result.config.model_copy(update={"include_private": False})
        self.result = replace(result, config=config)
        self.views = views_of(self.result)
        self.rows = self.public(result.leaderboard)
        """The leaderboard."""
        self.traits = traits_of(self.rows)
        self.titles = {(view.cell.dataset, view.model): view.title for view in self.views}
        stems = slugs(f"{dataset}-{model}" for dataset, model in self.titles)
        self.boards = dict(zip(self.titles.values(), stems, strict=True))
        """The stem of each board's files, by its title."""
        names = sorted(self.rows["scorer"].unique())
        self.scorers = dict(zip(names, slugs(names), strict=True))
        """Likewise for the scorers."""
        self.ranked = set(self.rows.dropna(subset="rank")["scorer"])
        """Those that did not fail or get skipped everywhere."""

    def public(self, table: pd.DataFrame) -> pd.DataFrame:
        """Take the names of checkpoints and files out of any table of the result."""
        if {"distribution_version", "note"} <= set(table):
            shared = shareable(table, self.result)
            return shared.assign(note=table["note"].where(shared["note"] == table["note"], _HIDDEN))
        titles = model_titles(self.result.cells, private=False)
        if "model" in table:
            keys = zip(table["dataset"], table["model"], strict=True)
            table = table.assign(model=[titles[key] for key in keys])
        return table.drop(columns="note", errors="ignore")

    def titled(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Add the column `board` to public rows."""
        keys = zip(rows["dataset"], rows["model"], strict=True)
        return rows.assign(board=[self.titles[key] for key in keys])

    def alone(self, view: View) -> Result:
        """Return the result of one board, as the sections of a report take it."""

        def own(table: pd.DataFrame) -> pd.DataFrame:
            return table[
                (table["dataset"] == view.cell.dataset) & (table["model"] == view.cell.model)
            ]

        whole = self.result
        return replace(
            whole,
            results=own(whole.results),
            leaderboard=own(whole.leaderboard),
            tables={name: own(table) for name, table in whole.tables.items() if "model" in table},
            runs=view.cell.runs,
            cells=[view.cell],
        )

    @cached_property
    def standings(self) -> dict[str, pd.DataFrame]:
        """The ranked rows that count for each metric that ranks, compared with the baseline."""
        result, found = self.result, {}
        for metric, rows in ranked_splits(result.leaderboard, result.cells, result.config).items():
            parts = [part for cell in result.cells for part in self._compared(rows, cell, metric)]
            if parts:
                found[metric] = self.titled(self.public(pd.concat(parts, ignore_index=True)))
        return found

    def _compared(self, rows: pd.DataFrame, cell: Cell, metric: str) -> Iterator[pd.DataFrame]:
        base = self.result.config.baseline
        sign = 1 if self.result.metrics[metric].higher_is_better else -1
        rows = rows[(rows["dataset"] == cell.dataset) & (rows["model"] == cell.model)]
        for (_, split, _), own in rows.dropna(subset="rank").groupby(MODEL_KEYS, sort=False):
            found = self.result.differences(str(split), cell, base).set_index("scorer")
            found = found.astype(float).reindex(own["scorer"]).set_axis(own.index)
            gain, level = sign * found["difference"], own[metric] - found["difference"]
            yield own.assign(
                field=len(own),
                difference=found["difference"],
                difference_low=found["low"],
                difference_high=found["high"],
                verdict=(np.sign(gain) * found["significant"]).where(found["low"].notna()),
                gain=gain / level.abs().replace(0, np.nan),
            )
