"""Measure and rank the set methods, in a table of their own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from uqbench.base.clock import COSTS
from uqbench.base.errors import Skip, explain
from uqbench.board.cells import Cell
from uqbench.board.intervals import find_bands
from uqbench.board.measuring import RESULTS, Value, value_of
from uqbench.board.ranking import KEYS, Contestant, as_table, contestants, ranked
from uqbench.data.dataset import is_labelled
from uqbench.data.fields import Batch
from uqbench.kinds.metric import Metric, Outcomes
from uqbench.planning.config import Config
from uqbench.scoring.score_table import ScoreTable
from uqbench.scoring.set_runner import SET_LOSS, SET_SIZE
from uqbench.stats.conformal import falls_short
from uqbench.stats.intervals import effective_units
from uqbench.stats.resampling import units


@dataclass
class SetBoard:
    """The rows that the set methods add to the results, and their ranking."""

    results: list[pd.DataFrame] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


def rank_sets(cells: Sequence[Cell], config: Config, metrics: Sequence[Metric]) -> SetBoard:
    """Rank on test and on each shift, among the methods that promise the same coverage."""
    board, rows = SetBoard(), list[Mapping[str, Any]]()
    metrics = [metric for metric in metrics if metric.scope == "sets"]
    for cell in cells:
        suited = [metric for metric in metrics if metric.serves(cell.manifest.plugins.task.name)]
        for role in cell.splits if cell.sets and suited else ():
            if is_labelled(role) and not role.startswith("calibration"):
                rows += _ranked(cell, role, _contestants(cell, role, suited, config, board))
    if rows:
        table = as_table(rows, metrics).drop(columns=list(COSTS))
        promise = pd.DataFrame(rows)[["coverage", "falls_short"]].astype({"falls_short": "boolean"})
        first = [*KEYS, "rank"]
        board.tables["sets"] = pd.concat([table[first], promise, table.drop(columns=first)], axis=1)
    return board


def _contestants(
    cell: Cell, role: str, metrics: Sequence[Metric], config: Config, board: SetBoard
) -> list[Contestant]:
    values = [
        (seed, value)
        for seed, splits in cell.seeds.items()
        for alias in cell.sets
        for value in _measure(splits[role], alias, metrics)
    ]
    rows = [
        (cell.dataset, role, cell.model, v.scorer, seed, v.metric.name, v.value, v.note)
        for seed, v in values
    ]
    board.results.append(results := pd.DataFrame(rows, columns=RESULTS))
    exact, resampled = dict[tuple[str, str], list[Any]](), list[Value]()
    for value in (value for _, value in values if config.resamples):
        try:
            if ends := value.outcomes and value.metric.exact_interval(value.outcomes):
                exact.setdefault(value.key, []).append(ends)
            else:
                resampled.append(value)
        except Exception as error:
            board.failures.append(f"{value.metric.name} failed on its interval: {explain(error)}")
    bands = find_bands(list(cell.seeds.values()), role, resampled, config.resamples)
    # Like the bands of a calibrated scorer, these are ends as they stand.
    bands.calibrated |= {
        key: np.mean(ends, 0) for key, ends in exact.items() if len(ends) == len(cell.seeds)
    }
    board.failures += bands.failures
    rank_by = next((m for m in metrics if m.name == config.sets_rank_by), metrics[0])
    # That a size of set never occurs needs no note.
    noted = results.assign(note=results["note"].where(_worth_noting(results), ""))
    return contestants(replace(cell, scorers=cell.sets), noted, bands, metrics, rank_by)


def _worth_noting(results: pd.DataFrame) -> pd.Series:
    ran = results.groupby(["scorer", "seed"])["value"].transform("count") > 0
    return results["value"].notna() | ~ran


def _measure(samples: ScoreTable, alias: str, metrics: Sequence[Metric]) -> Iterator[Value]:
    table, column = samples.table, SET_LOSS + alias
    problem = samples.problems.get(column)
    if column not in table and problem is None:
        problem = Skip("it was not run on this split with this seed")
    names = {"loss": column, "size": SET_SIZE + alias, "labels": "labels"}
    columns: dict[str, Any] = {
        k: table[name].to_numpy() for k, name in names.items() if name in table
    }
    outcomes = Outcomes(units=units(table), **columns)

    for metric in metrics:
        given = problem or partial(with_values, outcomes, metric)
        yield value_of(alias, metric, given, samples.notes.get(column, ()))


def with_values(outcomes: Outcomes, metric: Metric) -> Outcomes:
    """Add what a metric of sets makes of each sample, if it has a `per_sample`."""
    if type(metric).per_sample is Metric.per_sample:
        return outcomes
    batch = Batch.of(**{need: torch.tensor(getattr(outcomes, need)) for need in metric.needs})
    return outcomes.extended(values=metric.per_sample(batch).double().numpy())


def _ranked(cell: Cell, role: str, field: Sequence[Contestant]) -> Iterator[Mapping[str, Any]]:
    """A method that breaks its promise has small sets for nothing, so it ranks after the rest."""
    levels: dict[float, dict[bool | None, list[Contestant]]] = {}
    for one in field:
        coverage = cell.sets[one.row["scorer"]].options["coverage"]
        short = _falls_short(cell, role, one.row["scorer"], coverage) if one.costs else None
        one.row.update(coverage=coverage, falls_short=short)
        levels.setdefault(coverage, {False: [], True: [], None: []})[short].append(one)
    for _, parts in sorted(levels.items()):
        ahead = 0
        for part in filter(None, parts.values()):
            for row in ranked(part):
                behind = {"tied_with_best": False} if ahead and row["tied_with_best"] else {}
                yield row | behind | {"rank": row["rank"] + ahead}
            ahead += len(part)


def _falls_short(cell: Cell, role: str, alias: str, coverage: float) -> bool:
    seeds = list(cell.seeds.values())
    reached = 1 - np.mean([splits[role].table[SET_LOSS + alias].mean() for splits in seeds])
    counted = seeds[0][role].table[SET_LOSS + alias].notna().to_numpy()
    if not counted.any():
        return False
    tested, calibrated = (
        units(seeds[0][role].table[counted]),
        cell.calibrated[alias] * counted.mean(),
    )
    return falls_short(float(reached), coverage, effective_units(tested), calibrated)
