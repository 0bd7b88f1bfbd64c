"""Measure, resample and rank some runs: the one way from samples to a result."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd

from uqbench.base.errors import Skip, explain
from uqbench.base.progress import progress_bar
from uqbench.board.cautions import near_chance, with_caution
from uqbench.board.cells import Cell, join_runs
from uqbench.board.intervals import Bands, find_bands, mean_of
from uqbench.board.measuring import FAILED, RESULTS, group_means, measure
from uqbench.board.ranking import as_table, contestants, percent_tables, ranked
from uqbench.board.result import Result
from uqbench.board.sets import rank_sets
from uqbench.board.standings import mean_ranks, ranked_splits, systems
from uqbench.data.dataset import OOD, is_labelled
from uqbench.kinds.metric import Metric
from uqbench.planning.config import Config
from uqbench.records.manifest import plain
from uqbench.records.runs import Run
from uqbench.records.schema import MergeManifest, Results
from uqbench.scoring.score_table import SCORE
from uqbench.scoring.set_runner import SET_LOSS

log = logging.getLogger(__name__)


def summarise(
    runs: Sequence[Run],
    config: Config,
    metrics: Sequence[Metric],
    *,
    merged: bool = False,
    seeds: Collection[int] | None = None,
    earlier: Sequence[str] = (),
) -> Result:
    """Make the result of one run, or of several `merged`. Some jobs may have failed `earlier`."""
    runs = [with_caution(run) for run in runs]
    cells, named = join_runs(runs, seeds), {metric.name: metric for metric in metrics}
    cautions = list(near_chance(cells, private=True))
    for caution in cautions:
        # The mark lets the command line leave it to the top of the result.
        log.warning("%s", caution, extra={"in_result": True})
    measured, fields, failures, estimates = [], [], [], {}
    for cell in cells:
        for split, results, bands in _measure(cell, config, metrics):
            rank_by = named[config.rank_by if is_labelled(split) else config.ood_rank_by]
            fields.append((cell, split, contestants(cell, results, bands, metrics, rank_by)))
            measured.append(results)
            failures += bands.failures
            # A family has many members, and shifts make many splits.
            estimates[cell.dataset, split, cell.model] = {
                key: estimate
                for key, estimate in bands.estimates.items()
                if split == "test" or key[1] == rank_by.name or not named[key[1]].family
            }
    sets = rank_sets(cells, config, metrics)
    failures += sets.failures
    results = pd.concat([*measured, *sets.results], ignore_index=True)
    board = as_table([row for *_, field in fields for row in ranked(field)], metrics)
    tables = percent_tables(board, metrics)
    tables |= _rounds(cells) | sets.tables
    skipped, failed = _mishaps(cells, results)
    failures = list(dict.fromkeys([*earlier, *failed, *failures]))
    record: Results
    if merged:
        tables["systems"] = systems(fields, metrics)
        tables["overall"] = mean_ranks(ranked_splits(board, cells, config))
        runs = [run for cell in cells for run in cell.runs]
        notes = [f"{cell.title}: {note}" for cell in cells for note in dict.fromkeys(cell.notes)]
        record = MergeManifest(
            kind="results",
            config=plain(config),
            runs=[run.title for run in runs],
            notes=cautions + announced(notes),
            skipped=skipped,
            failures=failures,
        )
    else:
        record = runs[0].manifest.updated(skipped=skipped, failures=failures)
        runs = [replace(runs[0], manifest=record)]
    return Result(results, board, tables, record, runs, cells, config, named, estimates=estimates)


def announced(notes: Iterable[str]) -> list[str]:
    """Show notes now, and return them for the manifest."""
    notes = list(notes)
    for note in notes:
        log.warning("%s", note)
    return notes


def _measure(
    cell: Cell, config: Config, metrics: Sequence[Metric]
) -> Iterator[tuple[str, pd.DataFrame, Bands]]:
    """Yield each split's results and bands, and then those of the near and far means."""
    kind, task = cell.manifest.loss_kind, cell.manifest.plugins.task.name
    metrics = [metric for metric in metrics if kind in metric.loss_kinds and metric.serves(task)]
    roles = [role for role in cell.splits if not role.startswith("calibration")]
    done: dict[str, tuple[pd.DataFrame, Bands]] = {}
    with progress_bar("Measuring", len(roles)) as advance:
        for role in roles:
            values = [
                (seed, value)
                for seed, splits in cell.seeds.items()
                for value in measure(splits, role, list(cell.scorers), metrics, config.bins)
            ]
            rows = [
                (cell.dataset, role, cell.model, v.scorer, seed, v.metric.name, v.value, v.note)
                for seed, v in values
            ]
            found = [value for _, value in values]
            bands = find_bands(list(cell.seeds.values()), role, found, config.resamples)
            if rows:
                done[role] = pd.DataFrame(rows, columns=RESULTS), bands
                yield role, *done[role]
            advance(1)
    for group in dict.fromkeys(cell.ood_groups.values()):
        if sets := [done[r] for r, own in cell.ood_groups.items() if own == group and r in done]:
            results, parts = zip(*sets, strict=True)
            yield OOD + group, group_means(pd.concat(results), OOD + group), mean_of(parts)


def _rounds(cells: Sequence[Cell]) -> dict[str, pd.DataFrame]:
    """Tabulate the rounds of any semi-supervised methods."""
    rows = [
        {"dataset": cell.dataset, "model": cell.model, "scorer": column.removeprefix(SCORE)}
        | {"seed": seed, **one, "precision": one["right"] / (one["admitted"] or math.nan)}
        for cell in cells
        for seed, splits in cell.seeds.items()
        for column, rounds in splits["test"].rounds.items()
        for one in rounds
    ]
    return {"rounds": pd.DataFrame(rows)} if rows else {}


def _mishaps(cells: Sequence[Cell], results: pd.DataFrame) -> tuple[dict[str, str], list[str]]:
    """Return why each skipped scorer was skipped, and name everything that failed."""
    skipped: dict[str, str] = {}
    failures: list[str] = []
    blamed = set()
    for cell in cells:
        where = f" ({cell.title})" if len(cells) > 1 else ""
        for job in (job for run in cell.runs for job in run.jobs):
            failures += [problem + where for problem in job.problems]
        for splits in cell.seeds.values():
            for role, samples in splits.items():
                for column, problem in samples.problems.items():
                    name = column.partition(":")[2]
                    if not isinstance(problem, Skip):
                        failures.append(f"{name}{where} failed: {explain(problem)}")
                        blamed.add(FAILED + explain(problem))
                        log.debug("%s failed", name, exc_info=problem)
                    elif column.startswith((SCORE, SET_LOSS)):
                        split = "" if column in splits["test"].problems else f"on {role}, "
                        skipped.setdefault(name + where, split + explain(problem))
    failed = results[results["note"].str.startswith(FAILED) & ~results["note"].isin(blamed)]
    return skipped, failures + list(failed["metric"] + " " + failed["note"])
