"""Summarise results over seeds, and rank the scorers."""

from collections.abc import Sequence

import pandas as pd

from uqbench.data import is_labelled
from uqbench.metric import Metric

MODEL_KEYS = ["dataset", "split", "model"]
KEYS = [*MODEL_KEYS, "scorer"]
_FEW = 8


def leaderboard(
    results: pd.DataFrame, about: pd.DataFrame, metrics: Sequence[Metric], rank_by: Sequence[str]
) -> pd.DataFrame:
    """Make one row per dataset, split, model and scorer, best first.

    `about` has each scorer's access and cost. A split is ranked by the one of `rank_by` that it
    has. A value that is missing for one seed has no mean: a scorer must not gain by dropping out.
    """
    own = results[results["scorer"] != ""]
    shared = results[results["scorer"] == ""].drop(columns="scorer")
    rows = pd.concat([shared.merge(own[KEYS].drop_duplicates()), own])
    values = rows.pivot(index=[*KEYS, "seed"], columns="metric", values="value")
    by_scorer = values.groupby(KEYS)
    complete = values.notna().groupby(KEYS).all()
    means, spreads = by_scorer.mean().where(complete), by_scorer.std().where(complete)

    metrics = [metric for metric in metrics if metric.name in means]
    costs = [
        means[m.name] * (-1 if m.higher_is_better else 1) for m in metrics if m.name in rank_by
    ]
    # Rounding keeps the order of a floating-point sum from breaking a tie.
    rank = pd.concat(costs, axis=1).min(axis=1).round(12).groupby(MODEL_KEYS).rank(method="min")
    about = about.loc[means.index.get_level_values("scorer")].set_axis(means.index)
    columns = {"rank": rank.astype("Int64"), "access": about.pop("access")}
    for name in (metric.name for metric in metrics):
        columns |= {name: means[name], f"{name}_std": spreads[name]}
    columns |= {str(name): column for name, column in about.items()}
    columns["note"] = rows.groupby(KEYS)[["metric", "value", "note"]].apply(_notes)
    board = pd.DataFrame(columns, index=means.index).reset_index()
    split_order = {split: place for place, split in enumerate(results["split"].unique())}
    return board.sort_values(
        [*MODEL_KEYS, "rank", "scorer"],
        key=lambda column: column.map(split_order) if column.name == "split" else column,
        ignore_index=True,
    )


def _notes(rows: pd.DataFrame) -> str:
    """Join a scorer's notes. A reason for a few empty values says which they are."""
    notes = []
    for note, same in rows[rows["note"] != ""].groupby("note", sort=False):
        names = same["metric"].unique()
        few_empty = same["value"].isna().all() and len(names) <= _FEW
        notes.append(f"{', '.join(names)}: {note}" if few_empty else str(note))
    return "; ".join(notes)


def percent_tables(board: pd.DataFrame, metrics: Sequence[Metric]) -> dict[str, pd.DataFrame]:
    """Give each family of metrics a table of its own, in percent."""
    tables: dict[str, pd.DataFrame] = {}
    for metric in metrics:
        if metric.family and metric.name in board:
            rows = board[board["split"].map(is_labelled) == (metric.scope != "ood")]
            table = tables.setdefault(metric.family, rows[KEYS].copy())
            table[metric.name] = (100 * rows[metric.name]).round(2)
    return tables
