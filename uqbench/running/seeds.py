"""Carry out the jobs of one dataset and model, in whichever process."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from uqbench.base.crashes import running, watching
from uqbench.base.devices import exact_arithmetic, selected
from uqbench.base.errors import DataError, InputError, JobError, Skip, explain, released
from uqbench.base.plugin import Plugin
from uqbench.base.user_code import code_files
from uqbench.cache.fingerprints import Fingerprinter
from uqbench.cache.store import Cache
from uqbench.data.fields import ANSWERS
from uqbench.kinds.metric import COLUMNS
from uqbench.planning.config import Config
from uqbench.planning.plan import Plan, make_plan, make_ssl_plan
from uqbench.planning.set_specs import require_calibration
from uqbench.records.manifest import describe, make_manifest, plain
from uqbench.records.runs import Run
from uqbench.scoring.job import make_source, run_job
from uqbench.scoring.loading import Setup
from uqbench.semi.harness import run_lessons

log = logging.getLogger(__name__)

JobResult = Run | Exception
"""A run of one seed, or what stopped it."""


@dataclass(frozen=True)
class Work:
    """One dataset and model. `load` gives their data, and can be sent to another process."""

    plan: Plan
    load: Callable[[Plan], Setup]
    dispensable: bool = False
    """Whether other pairs run in its process, and so should go on without it after a crash."""

    def running(self) -> AbstractContextManager[None]:
        """Mark its code, other than the scorers' and the metrics', as running."""
        return running(self.title, self.plan.model if self.dispensable else None)

    @property
    def recipe(self) -> tuple[Callable[[Config], Plan], Callable[[Plan], Setup]]:
        """How another process gets from the config to the same plan and data."""
        return make_ssl_plan if self.plan.learners else make_plan, self.load

    @property
    def title(self) -> str:
        """Name the pair before any data is loaded."""
        config, model = self.plan.config, self.plan.model
        given = config.dataset.name if config.dataset else "saved predictions"
        dataset = given if isinstance(given, str | Path) else getattr(given, "name", "the dataset")
        own = model.title if model else "predictions"
        return f"{config.names.model or own} on {config.names.dataset or dataset}"


def watched(work: Work) -> AbstractContextManager[None]:
    """Record crashes by the plugin's code and options, and by what it ran on."""
    plan = work.plan
    chosen = plain([plan.config.dataset, plan.config.model])
    ran_on = chosen, code_files(chosen), plan.device.type

    def identify(plugin: object) -> object:
        if not isinstance(plugin, Plugin):
            return plugin
        described = plain(describe(plugin, plan.registry))
        if not (described["code"] or described["distribution_version"]):
            described["code"] = Fingerprinter()(type(plugin))
        return described, ran_on

    return watching(plan.config.cache_dir, identify)


def run_seeds(work: Work, seeds: Sequence[int], *, announce: bool = True) -> list[JobResult]:
    """Load the data once, and run each seed. One that fails does not stop the next."""
    with watched(work), selected(work.plan.device):
        return _run_seeds(work, seeds, announce=announce)


def _run_seeds(work: Work, seeds: Sequence[int], *, announce: bool) -> list[JobResult]:
    plan, config = work.plan, work.plan.config
    cache, outcomes = Cache(config.cache_dir if config.cache else None), list[JobResult]()
    try:
        with work.running():
            setup = work.load(plan)
        require_calibration(plan.sets, setup.data, saved=bool(setup.given))
    except Exception as error:
        return [error] * len(seeds)
    if not config.metrics:
        # Without such labels these metrics would only add empty rows.
        absent = ANSWERS - COLUMNS - setup.data.splits["test"].saved.keys()
        plan = replace(plan, metrics=[one for one in plan.metrics if not one.needs & absent])
    notes = [*plan.registry.problems, *setup.data.notes]
    for note in notes if announce else ():
        log.warning("%s", note)
    for seed in seeds:
        try:
            with work.running(), exact_arithmetic(), using_threads(config.threads):
                run = (run_lessons if plan.learners else _run_scorers)(plan, setup, seed, cache)
        except DataError as error:
            return outcomes + [error] * (len(seeds) - len(outcomes))
        except Exception as error:
            outcomes.append(released(error))
            continue
        outcomes.append(replace(run, manifest=run.manifest.updated(notes=notes)))
    return outcomes


def _run_scorers(plan: Plan, setup: Setup, seed: int, cache: Cache) -> Run:
    job = run_job(plan, setup, make_source(plan, setup, seed, cache))
    return Run(make_manifest(plan, setup, job, cache), [job])


def run_elsewhere(
    config: Config, planner: Callable[[Config], Plan], load: Callable[[Plan], Setup], seed: int
) -> JobResult:
    """Run one job in a worker. Errors come back as plain ones, which can always be sent."""
    with watching(config.cache_dir):
        work = Work(planner(config), load)
    (outcome,) = run_seeds(work, [seed], announce=False)
    if isinstance(outcome, Exception):
        return _plain(outcome, InputError if isinstance(outcome, InputError) else JobError)
    for samples in outcome.jobs[0].samples.values():
        for column, problem in samples.problems.items():
            samples.problems[column] = _plain(
                problem, Skip if isinstance(problem, Skip) else JobError
            )
    return outcome


def _plain(error: Exception, kind: type[Exception]) -> Exception:
    plain = kind(explain(error))
    plain.add_note("".join(traceback.format_exception(error)))
    return plain


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Compute on so many threads, and then go back to the caller's number."""
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
