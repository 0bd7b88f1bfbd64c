"""Rank across models, and across datasets."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqbench.board.cells import Cell
from uqbench.board.ranking import MODEL_KEYS, Contestant, as_table, ranked
from uqbench.data.dataset import OOD
from uqbench.kinds.metric import Metric
from uqbench.planning.config import Config

MEAN_RANK = "Ranks are scaled to the number of all scorers, and a missing scorer ranks last."
WIN_RATE = "The win rate against other scorers counts only the boards on which both ran."
_RIDGE, _NEWTON_STEPS = 1e-3, 25


def systems(
    fields: Sequence[tuple[Cell, str, Sequence[Contestant]]], metrics: Sequence[Metric]
) -> pd.DataFrame:
    """Rank each model with each scorer against all others that met the very same samples."""
    met: dict[Any, list[Contestant]] = defaultdict(list)
    for cell, split, field in fields:
        sets = [role for role, group in cell.ood_groups.items() if OOD + group == split] or [split]
        met[cell.data, split, frozenset(cell.splits[role][0] for role in sets)] += field
    rows, seen = [], pd.Series(dtype=int)
    for (data, split, _), field in met.items():
        seen[data + split] = number = seen.get(data + split, 0) + 1
        name = split if number == 1 else f"{split} #{number}"
        rows += [row | {"split": name} for row in ranked(field)]
    return as_table(rows, metrics)


def ranked_splits(
    board: pd.DataFrame, cells: Sequence[Cell], config: Config
) -> dict[str, pd.DataFrame]:
    """Return, for each metric that ranks, its rows. Near and far stand for their OOD sets."""
    grouped = [(cell.dataset, role, cell.model) for cell in cells for role in cell.ood_groups]
    outside = board["split"].str.startswith(OOD) & ~board.set_index(MODEL_KEYS).index.isin(grouped)
    chosen = {config.rank_by: board[board["split"] == "test"], config.ood_rank_by: board[outside]}
    return {metric: rows for metric, rows in chosen.items() if len(rows)}


def mean_ranks(splits: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Average each scorer's rank over the models of a dataset, and then over the datasets.

    A board's ranks are spread from 1 to the number of all scorers, so that the last of four is
    no better than the last of twenty. Where a scorer is missing it ranks last, so that it cannot
    gain by that. Nor does it gain by running alone: such a split does not count.
    """
    tables = []
    for metric, rows in splits.items():
        places = rows.pivot(index="scorer", columns=MODEL_KEYS, values="rank").astype(float).rank()
        places = places.dropna(how="all").dropna(how="all", axis=1)
        contested = places.count() > 1
        places = places.loc[:, contested] if contested.any() else places
        places = 1 + (places - 1) * (len(places) - 1) / (places.count() - 1).clip(lower=1)
        means = places.fillna(len(places)).T.groupby("dataset").mean().mean()
        table = pd.DataFrame(
            {
                "metric": metric,
                "rank": means.round(12).rank(method="min").astype(int),
                "mean_rank": means,
                "ranked_on": places.notna().sum(axis=1),
                "missing_from": places.isna().sum(axis=1),
                "win_rate": win_rates(places),
            }
        )
        tables.append(table.sort_values("rank", kind="stable").reset_index())
    return pd.concat(tables, ignore_index=True)


def win_rates(places: pd.DataFrame) -> "pd.Series[float]":
    """Estimate how often each scorer ranks above another, from the boards where both have a rank.

    `places` is scorers by boards. Every dataset counts the same. A model of Bradley and Terry
    (1952) allows for whom each scorer met, so a missing board neither helps nor harms. If every
    scorer ran everywhere, the outcome is the plain share of wins.
    """
    count, datasets = len(places), places.columns.get_level_values("dataset")
    wins = np.zeros((count, count))
    for dataset, ranks in zip(datasets, places.to_numpy().T, strict=True):
        weight = 1 / (datasets == dataset).sum() / max(np.isfinite(ranks).sum() - 1, 1)
        wins += weight * ((ranks[:, None] < ranks) + (ranks[:, None] == ranks) / 2)
    np.fill_diagonal(wins, 0)
    games, strengths = wins + wins.T, np.zeros(count)
    # The ridge keeps the strength of an unbeaten scorer finite.
    ridge = _RIDGE / max(count, 1)
    for _ in range(_NEWTON_STEPS):
        chances = (1 + np.tanh((strengths[:, None] - strengths) / 2)) / 2
        spread = games * chances * chances.T
        slope = (wins - games * chances).sum(1) - ridge * strengths
        step = np.linalg.solve(np.diag(spread.sum(1) + ridge) - spread, slope)
        strengths += step / max(1, abs(step).max(initial=0) / 4)
    rates = pd.Series((chances.sum(1) - 1 / 2) / max(count - 1, 1), places.index).round(4)
    return rates.where(games.any(1))
