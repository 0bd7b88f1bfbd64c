"""Summarise one split over its seeds, and rank the scorers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.clock import COSTS
from uqbench.board.cautions import caution_column
from uqbench.board.cells import Cell
from uqbench.board.intervals import Bands
from uqbench.data.dataset import is_labelled
from uqbench.kinds.metric import Metric
from uqbench.scoring.score_table import SCORE
from uqbench.scoring.set_runner import SET_LOSS
from uqbench.stats.intervals import Estimate
from uqbench.stats.ties import tied_with_best

MODEL_KEYS = ["dataset", "split", "model"]
KEYS = [*MODEL_KEYS, "scorer"]
ENDINGS = {"interval": ("_low", "_high"), "calibrated": ("_calibrated_low", "_calibrated_high")}
ORIGIN = ["distribution", "distribution_version", "version", "citation"]
_FEW = 8


@dataclass(frozen=True)
class Contestant:
    """A row of a table, with its value of the ranking metric by seed and by resample."""

    row: dict[str, Any]
    costs: Mapping[Any, float]
    """Signed so that lower is better. It is empty if a seed has no value."""
    estimate: Estimate | None
    """Of their mean."""


def contestants(
    cell: Cell, results: pd.DataFrame, bands: Bands, metrics: Sequence[Metric], rank_by: Metric
) -> list[Contestant]:
    """Make each scorer's row from the results of one split.

    A value that is missing for one seed has no mean: a scorer must not gain by dropping out.
    """
    values = results.pivot(index=["scorer", "metric"], columns="seed", values="value")
    means, spreads = values.mean(axis=1, skipna=False), values.std(axis=1, skipna=False)
    summaries = dict(zip(values.index, zip(means, spreads, strict=True), strict=True))
    ends, sign, found = dict(bands.ends()), -1 if rank_by.higher_is_better else 1, []
    noted = results[results["note"] != ""].to_dict("records")
    for alias, described in cell.scorers.items():
        row = {"dataset": cell.dataset, "split": results["split"].iloc[0], "model": cell.model}
        row |= {"scorer": alias, "access": described.access, "seeds": len(cell.seeds)}
        row["outside_data"] = described.outside_data
        keys = {m.name: ("" if m.scope == "model" else alias, m.name) for m in metrics}
        for metric in metrics:
            if (key := keys[metric.name]) in summaries:
                row[metric.name], row[f"{metric.name}_std"] = summaries[key]
                for ending, end in zip(
                    ENDINGS.get(metric.band or "", ()), ends.get(key, [np.nan] * 2), strict=False
                ):
                    row[metric.name + ending] = end
        row |= _costs(cell, alias) | described.only(*ORIGIN)
        notes = _notes([one for one in noted if one["scorer"] in {"", alias}])
        key, estimate = keys[rank_by.name], bands.estimates.get(keys[rank_by.name])
        complete = not pd.isna(row.get(rank_by.name)) and _scored(cell, alias, row["split"])
        complete &= not described.unranked
        found.append(
            Contestant(
                row | {"caution": caution_column(cell, bands.caution), "note": notes},
                dict(zip(values.columns, sign * np.asarray(values.loc[key]), strict=True))
                if complete
                else {},
                estimate.negated() if estimate and rank_by.higher_is_better else estimate,
            )
        )
    return found


def ranked(field: Sequence[Contestant]) -> list[dict[str, Any]]:
    """Return the rows, best first, with their rank and whether they are tied with the best."""
    costs = pd.DataFrame([one.costs for one in field], index=range(len(field)), dtype=float)
    # Rounding keeps the order of a floating-point sum from breaking a tie.
    ranks = costs.mean(axis=1).round(12).rank(method="min")
    estimates = {n: one.estimate for n, one in enumerate(field) if one.costs and one.estimate}
    tied = {}
    if estimates:
        kept = tied_with_best(costs.loc[list(estimates)].to_numpy(), list(estimates.values()))
        tied = dict(zip(estimates, kept.tolist(), strict=True))
    rows = [
        one.row | {"rank": ranks[n], "tied_with_best": tied.get(n)} for n, one in enumerate(field)
    ]
    return sorted(rows, key=lambda row: (np.nan_to_num(row["rank"], nan=np.inf), row["scorer"]))


def as_table(rows: Sequence[Mapping[str, Any]], metrics: Sequence[Metric]) -> pd.DataFrame:
    """Put the columns in reading order, and give them their types."""
    table = pd.DataFrame(rows)
    endings = ("", "_std", *ENDINGS["interval"], *ENDINGS["calibrated"])
    measured = [metric.name + ending for metric in metrics for ending in endings]
    order = [
        *KEYS,
        "rank",
        "access",
        "tied_with_best",
        *measured,
        *COSTS,
        "outside_data",
        "seeds",
        *ORIGIN,
    ]
    kinds: dict[str, Any] = {name: "Int64" if not d else float for name, d in COSTS.items()}
    kinds |= {"rank": "Int64", "tied_with_best": "boolean"}
    return table.filter(list(dict.fromkeys([*order, "caution", "note"]))).astype(kinds).copy()


def percent_tables(board: pd.DataFrame, metrics: Sequence[Metric]) -> dict[str, pd.DataFrame]:
    """Give each family of metrics a table of its own, in percent."""
    tables: dict[str, pd.DataFrame] = {}
    for metric in metrics:
        if metric.family and metric.name in board:
            rows = board[board["split"].map(is_labelled) == (metric.scope != "ood")]
            table = tables.setdefault(metric.family, rows[KEYS].copy())
            table[metric.name] = (100 * rows[metric.name]).round(2)
    return tables


def _scored(cell: Cell, alias: str, split: str) -> bool:
    """Tell whether a scorer took part; the model's own metrics are there in any case."""
    tables = (splits[split].table for splits in cell.seeds.values() if split in splits)
    return all(SCORE + alias in table or SET_LOSS + alias in table for table in tables)


def _costs(cell: Cell, alias: str) -> dict[str, float]:
    """Average a scorer's cost on the test split over the seeds."""
    by_seed = [splits["test"].costs.get(SCORE + alias, {}) for splits in cell.seeds.values()]
    means = np.array([[costs.get(name) for name in COSTS] for costs in by_seed], float).mean(0)
    return {name: mean.round(COSTS[name]) for name, mean in zip(COSTS, means, strict=True)}


def _notes(rows: Sequence[Mapping[Any, Any]]) -> str:
    """Join a scorer's notes. A reason for a few empty values says which they are."""
    notes = []
    for note in dict.fromkeys(row["note"] for row in rows):
        same = [row for row in rows if row["note"] == note]
        names = dict.fromkeys(row["metric"] for row in same)
        few_empty = all(pd.isna(row["value"]) for row in same) and len(names) <= _FEW
        notes.append(f"{', '.join(names)}: {note}" if few_empty else note)
    return "; ".join(notes)
