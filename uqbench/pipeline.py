"""The one-way flow from a plan and its data to a result."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from uqbench.cache import Cache
from uqbench.data import Data
from uqbench.devices import exact_arithmetic
from uqbench.errors import Skip, explain
from uqbench.fields import ANSWERS
from uqbench.framing import settle_preprocessing
from uqbench.job import Job, make_source, run_job
from uqbench.leaderboard import leaderboard, percent_tables
from uqbench.manifest import make_manifest
from uqbench.measuring import FAILED, measure, with_group_means
from uqbench.metric import COLUMNS
from uqbench.plan import Plan
from uqbench.result import Result
from uqbench.stress import add_shifts

log = logging.getLogger(__name__)


def run_pipeline(plan: Plan, data: Data, dataset: str, model: str) -> Result:
    """Run every seed on data whose splits have their roles. `dataset` and `model` are titles."""
    config = plan.config
    cache = Cache(config.cache_dir if config.cache else None)
    preprocessing, data = settle_preprocessing(plan.model, data)
    data = add_shifts(data, plan.shifts, config.data_root, config.split_seed)
    if not config.metrics:
        # Without such labels these metrics would only add empty rows.
        absent = ANSWERS - COLUMNS - data.splits["test"].saved.keys()
        plan = replace(
            plan, metrics=[metric for metric in plan.metrics if not metric.needs & absent]
        )
    notes = _announced([*plan.registry.problems, *data.notes])
    with exact_arithmetic():
        jobs = [
            run_job(plan, make_source(plan, data, preprocessing, seed, cache))
            for seed in config.seeds
        ]
    if plan.supplied:
        loss = torch.tensor(jobs[0].samples["test"].table["loss"].to_numpy())
        notes += _announced(plan.task.review(loss, data))

    labels = [entry.label for entry in plan.entries]
    results = pd.DataFrame(
        [
            (dataset, role, model, value.scorer, job.seed, value.metric, value.value, value.note)
            for job in jobs
            for role in job.samples
            if role != "calibration"
            for value in measure(job.samples, role, labels, plan.metrics, config.bins)
        ],
        columns=["dataset", "split", "model", "scorer", "seed", "metric", "value", "note"],
    )
    results = with_group_means(results, data.ood_groups)
    board = leaderboard(
        results, _about(plan, jobs), plan.metrics, [config.rank_by, config.ood_rank_by]
    )
    skipped, failures = _mishaps(jobs, results)
    manifest = make_manifest(plan, data, preprocessing, jobs, cache)
    manifest |= {"dataset": dataset, "model": model, "notes": notes}
    manifest |= {"skipped": skipped, "failures": failures}
    return Result(results, board, percent_tables(board, plan.metrics), manifest, jobs)


def _about(plan: Plan, jobs: Sequence[Job]) -> pd.DataFrame:
    """Tabulate each scorer's access, and its cost on the test split as a mean over the seeds."""
    rows = [
        {"scorer": entry.label, **job.samples["test"].costs.get(f"score:{entry.label}", {})}
        for job in jobs
        for entry in plan.entries
    ]
    kinds: dict[str, Any] = {
        "passes": "Int64",
        "tail_passes": "Int64",
        "fit_seconds": float,
        "score_seconds": float,
    }
    costs = pd.DataFrame(rows, columns=["scorer", *kinds]).set_index("scorer").astype(float)
    means = costs.groupby("scorer").mean().round(dict(zip(kinds, (0, 0, 3, 3), strict=True)))
    return means.astype(kinds).assign(access=pd.Series({e.label: e.access for e in plan.entries}))


def _announced(notes: Iterable[str]) -> list[str]:
    notes = list(notes)
    for note in notes:
        log.warning("%s", note)
    return notes


def _mishaps(jobs: Iterable[Job], results: pd.DataFrame) -> tuple[dict[str, str], list[str]]:
    """Return why each skipped scorer was skipped, and name everything that failed."""
    skipped: dict[str, str] = {}
    failures: list[str] = []
    blamed = set()
    for job in jobs:
        failures += job.problems
        for role, samples in job.samples.items():
            for column, problem in samples.problems.items():
                kind, _, name = column.partition(":")
                if not isinstance(problem, Skip):
                    failures.append(f"{name} failed: {explain(problem)}")
                    blamed.add(FAILED + explain(problem))
                    log.debug("%s failed", name, exc_info=problem)
                elif kind == "score":
                    everywhere = column in job.samples["test"].problems
                    skipped.setdefault(
                        name, ("" if everywhere else f"on {role}, ") + explain(problem)
                    )
    failed = results[results["note"].str.startswith(FAILED) & ~results["note"].isin(blamed)]
    failures += list(failed["metric"] + " " + failed["note"])
    return skipped, list(dict.fromkeys(failures))
