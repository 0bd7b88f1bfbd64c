"""The one-way flow from a plan and its data to a result."""

from dataclasses import replace

import torch

from uqbench.board.summary import announced, summarise
from uqbench.cache import Cache
from uqbench.devices import exact_arithmetic
from uqbench.fields import ANSWERS
from uqbench.job import make_source, run_job
from uqbench.loading import Setup
from uqbench.metric import COLUMNS
from uqbench.plan import Plan
from uqbench.result import Result
from uqbench.stored.manifest import make_manifest
from uqbench.stored.runs import Run


def run_pipeline(plan: Plan, setup: Setup) -> Result:
    """Run every seed, and rank the scorers."""
    config, data = plan.config, setup.data
    cache = Cache(config.cache_dir if config.cache else None)
    if not config.metrics:
        # Without such labels these metrics would only add empty rows.
        absent = ANSWERS - COLUMNS - data.splits["test"].saved.keys()
        plan = replace(
            plan, metrics=[metric for metric in plan.metrics if not metric.needs & absent]
        )
    notes = announced([*plan.registry.problems, *data.notes])
    with exact_arithmetic():
        jobs = [
            run_job(plan, setup, make_source(plan, setup, seed, cache)) for seed in config.seeds
        ]
    if plan.supplied:
        loss = torch.tensor(jobs[0].samples["test"].table["loss"].to_numpy())
        notes += announced(plan.task.review(loss, data))
    manifest = make_manifest(plan, setup, jobs, cache) | {"notes": notes}
    return summarise([Run(manifest, jobs)], config, plan.metrics)
