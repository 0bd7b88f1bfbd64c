"""Hand jobs to this process, to local workers, or to Slurm."""

import logging
import os
import subprocess
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch

from uqbench.config import Config
from uqbench.devices import gpus
from uqbench.errors import InputError, JobError, explain
from uqbench.progress import progress_bar
from uqbench.running.jobs import Outcome, Work, run_elsewhere, run_seeds

log = logging.getLogger(__name__)

_MOST_SLURM_THREADS = 8
_SLURM_USUAL = {"job_name": "uqbench", "time": 240}
_REQUEUES = 20
_GRACE = 15


def run_all(works: Sequence[Work]) -> list[list[Outcome]]:
    """Return the outcome of each seed of each pair."""
    config = works[0].plan.config
    if config.slurm is None and config.workers is None:
        return [run_seeds(work, work.plan.config.seeds) for work in works]
    if config.slurm is not None and config.workers is not None:
        raise InputError("choose either workers or slurm")
    jobs = [(work, seed) for work in works for seed in work.plan.config.seeds]
    outcomes = iter((_on_workers if config.slurm is None else _on_slurm)(jobs, config))
    return [[next(outcomes) for _ in work.plan.config.seeds] for work in works]


def _on_workers(jobs: Sequence[tuple[Work, int]], whole: Config) -> list[Outcome]:
    """Give each worker a pool of its own, so that a crash takes only its one job along."""
    from loky import ProcessPoolExecutor

    devices = gpus() if whole.device in {"auto", "cuda"} else []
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

    def carry_out(work: Work, seed: int) -> Outcome:
        slot, config = idle.get(), work.plan.config
        device = devices[slot % len(devices)] if devices else config.device
        config = config.model_copy(update={"device": device, "threads": config.threads or threads})
        try:
            outcome: Outcome = (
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


class _Requeueable:
    """A job that submitit puts back in the queue at a time limit or a preemption."""

    def __call__(self, *arguments: Any) -> Outcome:
        return run_elsewhere(*arguments)

    def checkpoint(self, *arguments: Any) -> Any:
        """Ask for the same job again. The cache has its progress."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def _on_slurm(jobs: Sequence[tuple[Work, int]], whole: Config) -> list[Outcome]:
    try:
        import submitit
    except ImportError:
        raise InputError('submitit is not installed; add it with pip install ".[slurm]"') from None
    asked = dict(whole.slurm or {})
    usual = min(torch.get_num_threads(), _MOST_SLURM_THREADS)
    threads = whole.threads or asked.get("cpus_per_task") or usual
    logs = whole.cache_dir.absolute() / "slurm"
    try:
        executor = submitit.SlurmExecutor(logs / "%A", max_num_timeout=_REQUEUES)
        executor.update_parameters(**_SLURM_USUAL | {"cpus_per_task": threads} | asked)
        with executor.batch():
            queued = [
                executor.submit(
                    _Requeueable(),
                    work.plan.config.model_copy(update={"threads": threads, "slurm": None}),
                    *work.recipe,
                    seed,
                )
                for work, seed in jobs
            ]
    except (RuntimeError, ValueError) as error:
        raise InputError(f"the jobs were not submitted to Slurm: {explain(error)}") from error
    log.warning("Submitted %d jobs, from %s on. Logs are in %s.", len(jobs), queued[0].job_id, logs)
    outcomes: list[Outcome] = []
    try:
        with progress_bar(f"Waiting for {len(jobs)} Slurm jobs", len(jobs)) as advance:
            for job in queued:
                outcomes.append(_awaited(job))
                advance(1)
    finally:
        for job in queued[len(outcomes) :]:
            job.cancel(check=False)
    return outcomes


def _awaited(job: Any) -> Outcome:
    """Wait on the queue itself: submitit asks the accounting, which not every cluster keeps."""
    listing = ["squeue", "--noheader", "--array", "--format=%i", "--me"]
    pause = 1.0
    while not job.paths.result_pickle.exists():
        queue = subprocess.run(listing, capture_output=True, text=True, check=False)  # noqa: S603
        gone = not queue.returncode and job.job_id not in queue.stdout.split()
        # A shared file system may show the result some time after the job has ended.
        time.sleep(_GRACE if gone else (pause := min(1.2 * pause, 60)))
        if gone and not job.paths.result_pickle.exists():
            return JobError(
                f"Slurm job {job.job_id} ended without a result; see {job.paths.stderr}"
            )
    try:
        outcome: Outcome = job.result()
    except Exception as error:
        return JobError(f"Slurm job {job.job_id}: {explain(error)[:300]}; see {job.paths.stderr}")
    for path in (job.paths.result_pickle, job.paths.submitted_pickle):
        with suppress(OSError):
            path.unlink()
    return outcome
