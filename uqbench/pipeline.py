"""The one-way flow from a plan and its data to a result."""

import logging
from collections.abc import Iterable

import pandas as pd
import torch

from uqbench.cache import Cache
from uqbench.data import Data
from uqbench.devices import exact_arithmetic
from uqbench.errors import Skip, explain
from uqbench.framing import settle_preprocessing
from uqbench.job import Job, make_source, run_job
from uqbench.leaderboard import leaderboard, percent_tables
from uqbench.manifest import make_manifest
from uqbench.measuring import FAILED, measure
from uqbench.plan import Plan
from uqbench.result import Result

log = logging.getLogger(__name__)


def run_pipeline(plan: Plan, data: Data, dataset: str, model: str) -> Result:
    """Run every seed on data whose splits have their roles. `dataset` and `model` are titles."""
    config = plan.config
    cache = Cache(config.cache_dir if config.cache else None)
    preprocessing, data = settle_preprocessing(plan.model, data)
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
            for role, samples in job.samples.items()
            if role != "calibration"
            for value in measure(samples, labels, plan.metrics, config.bins)
        ],
        columns=["dataset", "split", "model", "scorer", "seed", "metric", "value", "note"],
    )
    access = {entry.label: entry.access for entry in plan.entries}
    board = leaderboard(results, access, plan.metrics, config.rank_by)
    skipped, failures = _mishaps(jobs, results)
    manifest = make_manifest(plan, data, preprocessing, jobs, cache)
    manifest |= {"dataset": dataset, "model": model, "notes": notes}
    manifest |= {"skipped": skipped, "failures": failures}
    return Result(results, board, percent_tables(board, plan.metrics), manifest, jobs)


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
        for samples in job.samples.values():
            for column, problem in samples.problems.items():
                kind, _, name = column.partition(":")
                if not isinstance(problem, Skip):
                    failures.append(f"{name} failed: {explain(problem)}")
                    blamed.add(FAILED + explain(problem))
                    log.debug("%s failed", name, exc_info=problem)
                elif kind == "score":
                    skipped[name] = explain(problem)
    failed = results[results["note"].str.startswith(FAILED) & ~results["note"].isin(blamed)]
    failures += list(failed["metric"] + " " + failed["note"])
    return skipped, list(dict.fromkeys(failures))
