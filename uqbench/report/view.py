"""One cell of a result, as its report reads it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from uqbench.board.cells import Cell, model_titles
from uqbench.board.result import Result
from uqbench.data.dataset import OOD
from uqbench.kinds.metric import Metric
from uqbench.scoring.score_table import PROBABILITY, SCORE
from uqbench.stats.deferral import Deferral
from uqbench.stats.risk_coverage import Floats

DEFERRED = 20
"""The percentage of the inputs that is deferred, where a sentence or a figure needs one."""
_PICKED = 4


@dataclass(frozen=True)
class View:
    """The rows and samples of one dataset and model."""

    result: Result
    cell: Cell
    shown: Collection[str] | None = None
    """The scorers to show, if not all."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What to call scorers and metrics in figures."""
    baseline_name: str | None = None

    @cached_property
    def board(self) -> pd.DataFrame:
        """Its rows of the leaderboard."""
        rows = self.result.leaderboard
        rows = rows[(rows["dataset"] == self.cell.dataset) & (rows["model"] == self.cell.model)]
        return rows if self.shown is None else rows[rows["scorer"].isin(self.shown)]

    @property
    def model(self) -> str:
        """Its model's name, as a report may show it."""
        titles = model_titles(self.result.cells, private=self.result.config.include_private)
        return titles[self.cell.dataset, self.cell.model]

    @property
    def title(self) -> str:
        """Its heading."""
        model = "Saved predictions" if self.model == "saved" else self.model
        return f"{model} on {self.cell.dataset}"

    @property
    def metric(self) -> Metric:
        """What the test split is ranked by."""
        return self.result.metrics[self.result.config.rank_by]

    @property
    def binary(self) -> bool:
        """Whether a prediction is simply right or wrong."""
        return self.cell.manifest.loss_kind == "binary"

    @property
    def defers(self) -> bool:
        """Whether it ranks any scorers, as opposed to semi-supervised methods."""
        return bool(self.scorers) and self.cell.manifest.benchmark != "ssl"

    @cached_property
    def scorers(self) -> list[str]:
        """Those that have a rank on the test split, best first."""
        return list(self.ranked("test")["scorer"])

    @property
    def baseline(self) -> str | None:
        """The scorer to compare with, if it has a rank."""
        name = self.baseline_name or self.result.config.baseline
        return name if name in self.scorers else None

    @cached_property
    def choice(self) -> str:
        """The scorer to use: the best, unless it is not significantly better than the baseline."""
        rows = self.ranked("test")
        good = rows["tied_with_best"].fillna(value=False) | (rows["rank"] == rows["rank"].min())
        keeps = self.baseline in set(rows["scorer"][good])
        return self.baseline if self.baseline and keeps else self.scorers[0]

    @cached_property
    def places(self) -> dict[str, int]:
        """Number the scorers of the whole result, so that each keeps its colour."""
        rows = self.result.leaderboard
        order = rows[rows["split"] == "test"].sort_values("rank", kind="stable")["scorer"]
        names = dict.fromkeys([self.result.config.baseline, *order])
        return {alias: place for place, alias in enumerate(names)}

    def picked(self, *first: str | None) -> list[str]:
        """Name the scorers whose curves are drawn at first: these, the baseline and the best."""
        aliases = [*first, self.baseline, *self.scorers[:_PICKED], *(self.shown or ())]
        return [self.name(alias) for alias in aliases if alias]

    def name(self, key: str) -> str:
        """Return what a figure calls a scorer, a metric, a shift or an OOD set."""
        return self.names.get(key, self.names.get(key.removeprefix(OOD), key))

    def ranked(self, split: str) -> pd.DataFrame:
        """Return the rows of a split that have a rank, best first."""
        return self.board[self.board["split"] == split].dropna(subset="rank")

    def tables(self, split: str = "test") -> list[pd.DataFrame]:
        """Return a split's samples for each seed."""
        return [splits[split].table for splits in self.cell.seeds.values()]

    def pooled(self, column: str, split: str = "test") -> Floats:
        """Return one column of all seeds, end to end."""
        return np.concatenate([table[column] for table in self.tables(split)])

    @cached_property
    def deferrals(self) -> dict[str, Deferral]:
        """What each scorer makes of the test split."""
        losses = [table["loss"].to_numpy() for table in self.tables()]
        return {alias: Deferral(self.scores(alias), losses) for alias in self.scorers}

    def scores(self, alias: str, split: str = "test") -> list[Floats]:
        """Return a scorer's scores for each seed."""
        return [table[SCORE + alias].to_numpy() for table in self.tables(split)]

    def with_probability(self) -> list[str]:
        """List the ranked scorers that give a probability, the baseline first."""
        found = [s for s in self.scorers if all(PROBABILITY + s in t for t in self.tables())]
        return sorted(found, key=lambda alias: alias != self.baseline)

    def headline(self, rows: pd.DataFrame, first: Sequence[str] = ()) -> list[Any]:
        """List the metrics worth showing that these rows have values of."""
        config = self.result.config
        names = dict.fromkeys([*first, *config.headline])
        return [
            name
            for name in names
            if name in self.result.metrics and name in rows and rows[name].notna().any()
        ]


def views_of(result: Result, **choices: Any) -> list[View]:
    """Return one view for each dataset and model."""
    return [View(result, cell, **choices) for cell in result.cells]
