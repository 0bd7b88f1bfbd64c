"""From some datasets and models to a result: here, on local workers, or on Slurm."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

import torch

from uqbench.base.devices import gpus
from uqbench.base.errors import ExitError, InputError, JobError, explain
from uqbench.base.progress import progress_bar
from uqbench.board.result import Result
from uqbench.board.summary import announced, summarise
from uqbench.bundles.withholding import unmeasured
from uqbench.planning.config import Config
from uqbench.records.runs import Run
from uqbench.running.seeds import JobResult, Work, run_elsewhere, run_seeds, watched
from uqbench.running.slurm import on_slurm

log = logging.getLogger(__name__)

_ANY_GPU = {"auto", "cuda"}


def run_pipeline(works: Sequence[Work]) -> Result:
    """Run every job, and rank the scorers of those that finished. If none did, raise why."""
    config, outcomes = works[0].plan.config, _run_all(works)
    runs, failures = [], list(works[0].plan.registry.failures)
    for work, own in zip(works, outcomes, strict=True):
        for seed, outcome in zip(work.plan.config.seeds, own, strict=True):
            if isinstance(outcome, Exception):
                failures.append(f"{work.title}, seed {seed}, failed: {explain(outcome)}")
                log.debug("%s failed", work.title, exc_info=outcome)
        if done := [outcome for outcome in own if isinstance(outcome, Run)]:
            runs.append(_joined(done, heard=config.workers is None and config.slurm is None))
    if not runs:
        error = next(one for own in outcomes for one in own if isinstance(one, Exception))
        raise ExitError(failures[0]) if isinstance(error, ExitError) else error
    if runs[0].manifest.scores_only:
        return unmeasured(runs[0], config, failures)
    computed = {one.name for run in runs for one in run.manifest.plugins.metrics}
    metrics = {m.name: m for work in works for m in work.plan.metrics if m.name in computed}
    merged = len(works) > 1
    with watched(works[0]):
        return summarise(runs, config, list(metrics.values()), merged=merged, earlier=failures)


def _joined(seeds: Sequence[Run], *, heard: bool) -> Run:
    """Make one run of the seeds of one pair. Its notes were `heard` if it ran in this process."""
    first, records = seeds[0].manifest, [record for run in seeds for record in run.manifest.jobs]
    announced(() if heard else first.notes)
    config = first.config.updated(seeds=[record.seed for record in records])
    manifest = first.updated(jobs=records, config=config)
    return Run(manifest, [job for run in seeds for job in run.jobs])


def _run_all(works: Sequence[Work]) -> list[list[JobResult]]:
    """Return the outcome of each seed of each pair."""
    config = works[0].plan.config
    if config.slurm is None and config.workers is None:
        works = [replace(work, dispensable=len(works) > 1) for work in works]
        return [run_seeds(work, work.plan.config.seeds) for work in works]
    if config.slurm is not None and config.workers is not None:
        raise InputError("choose either workers or slurm")
    jobs = [(work, seed) for work in works for seed in work.plan.config.seeds]
    outcomes = iter((_on_workers if config.slurm is None else on_slurm)(jobs, config))
    return [[next(outcomes) for _ in work.plan.config.seeds] for work in works]


def _on_workers(jobs: Sequence[tuple[Work, int]], whole: Config) -> list[JobResult]:
    """Give each worker a pool of its own, so that a crash takes only its one job along."""
    from loky import ProcessPoolExecutor

    devices = gpus() if whole.device in _ANY_GPU else []
    if whole.workers == "gpus" and not devices:
        raise InputError("--workers gpus needs a GPU, and device auto or cuda")
    count = min(whole.workers if isinstance(whole.workers, int) else len(devices), len(jobs))
    # The number of threads decides the last bits, so by default it stays what it is here.
    threads = whole.threads or torch.get_num_threads()
    if not devices and count * threads > (os.cpu_count() or 1):
        log.warning(
            "%d workers of %d threads share the cores; --threads sets fewer.", count, threads
        )
    new_pool = partial(ProcessPoolExecutor, 1, env={"OMP_WAIT_POLICY": "PASSIVE"})
    pools, idle = [new_pool() for _ in range(count)], SimpleQueue[int]()
    for slot in range(count):
        idle.put(slot)

    def carry_out(work: Work, seed: int) -> JobResult:
        slot, config = idle.get(), work.plan.config
        device = (
            devices[slot % len(devices)] if devices and config.device in _ANY_GPU else config.device
        )
        config = config.model_copy(update={"device": device, "threads": config.threads or threads})
        try:
            outcome: JobResult = (
                pools[slot].submit(run_elsewhere, config, *work.recipe, seed).result()
            )
        except Exception as error:
            pools[slot].shutdown(kill_workers=True)
            pools[slot], outcome = new_pool(), JobError(f"its worker gave up: {explain(error)}")
        advance(1)
        idle.put(slot)
        return outcome

    waiting = ThreadPoolExecutor(count)
    try:
        with progress_bar(f"Running {len(jobs)} jobs", len(jobs)) as advance:
            return list(waiting.map(carry_out, *zip(*jobs, strict=True)))
    finally:
        waiting.shutdown(wait=False, cancel_futures=True)
        for pool in list(pools):
            pool.shutdown(kill_workers=True)
