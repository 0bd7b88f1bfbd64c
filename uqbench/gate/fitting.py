"""Take from a stored run all that a gate needs."""

import logging
import re
from dataclasses import asdict

from torch import Tensor

from uqbench.base.errors import InputError, explain
from uqbench.base.settings import suggest
from uqbench.base.user_code import code_files, with_absolute_files
from uqbench.gate.building import adopt_plugins, despite_comments
from uqbench.gate.choosing import BEST, by_merit, find_method, solve
from uqbench.gate.promise import thresholds_in_words
from uqbench.gate.tables import class_table, confusion_counts, decided, limit_table, split_table
from uqbench.gate.terms import Terms, has_groups
from uqbench.kinds.registry import Registry
from uqbench.kinds.sampler import Sampler
from uqbench.kinds.scorer import Scorer
from uqbench.records.privacy import shared_title, without_checkpoints
from uqbench.records.replay import (
    portable_settings,
    real_image,
    recalled_plan,
    recorded_signature,
    reloaded,
    require_plain,
)
from uqbench.records.runs import Run
from uqbench.records.schema import GateManifest, Promise, RunManifest
from uqbench.scoring.job import Job
from uqbench.scoring.score_table import SCORE
from uqbench.scoring.set_runner import SET_LOSS

log = logging.getLogger(__name__)

_OVERLAP = re.compile(
    r"(Identical \w+|Groups) in ((train|probe) and calibration|calibration and test): [\d,]+, such"
)
"""How a run that kept overlapping calibration rows reported them."""
_LEFT_OUT = re.compile(r"(No|Dropped .*?) calibration ")
_BLIND = "Test images of random noise cannot identify this model, as it detects nothing in them"
_COPIED = ("dataset", "public_model", "classes", "preprocessing", "inputs", "outputs")


def choose_job(run: Run, seed: int | None) -> Job:
    """Return the job of a seed, or ask which where each seed has a model of its own."""
    jobs = {job.seed: job for job in run.jobs}
    if seed is None and len({job.weights for job in run.manifest.jobs}) == 1:
        return jobs[min(jobs)]
    if seed not in jobs:
        seeds = ", ".join(map(str, jobs))
        raise InputError(
            f"{run.title} has a model for each of the seeds {seeds}; say which with --seed"
        )
    return jobs[seed]


def require_calibration(run: Run, job: Job, terms: Terms) -> None:
    """Refuse a run on which no gate can rest, whatever its scorer."""
    manifest = run.manifest
    if "calibration" not in job.samples:
        raise InputError(
            f"{run.title} has no calibration split. Run it with --set splits.calibration=0.1, "
            f"or evaluate with --calibration FILE{_on_calibration(manifest)}"
        )
    for overlap in filter(_OVERLAP.match, manifest.notes):
        raise InputError(
            f"the calibration split of {run.title} is not held out, so no bound can rest on it. "
            f"{overlap} Run it again, which leaves those rows out"
        )
    if terms.tolerance is None and manifest.loss_kind == "unbounded":
        raise InputError("this loss has no bound; say with --tolerance how large an error may be")
    if terms.tolerance is not None and manifest.loss_kind == "binary":
        raise InputError("--tolerance does not apply to classification; leave it out")


def choose_scorer(
    run: Run, job: Job, alias: str, terms: Terms, registry: Registry
) -> tuple[str, list[str]]:
    """Return the scorer to put a threshold on, and those that it was chosen from."""
    manifest = run.manifest
    if alias == BEST and alias not in manifest.plugins.scorers:
        able = [one for one in manifest.ranked if _can_be_held(run, job, one, registry)]
        ranked = by_merit(run, job, able, terms)
        return ranked[0], [one for one in able if one in ranked]
    if alias not in manifest.plugins.scorers or alias in manifest.sets:
        hint = suggest(alias, [*manifest.ranked, BEST])
        raise InputError(f"{run.title} has no scorer {alias!r}. {hint}")
    if problem := job.samples["calibration"].problems.get(SCORE + alias):
        raise InputError(f"{alias} has no scores: {explain(problem)}")
    return alias, []


def make_promise(
    run: Run, job: Job, alias: str, terms: Terms, method: object, registry: Registry
) -> Promise:
    """Return the promise, its thresholds, and what those do on each split and class."""
    table = job.samples["calibration"].table
    request = terms.request(table, job.probe, alias, run.manifest.classes)
    plugin, classes = find_method(registry, method, request.kinds), request.classes
    try:
        found = solve(plugin, request, alias)
    except InputError as error:
        raise InputError(f"{error}{_on_calibration(run.manifest)}") from None
    splits = decided(job.samples, alias, found, terms, classes)
    tables = {
        "by_split": split_table(splits, request.defer_cost),
        "by_class": class_table(splits, classes),
        "by_limit": limit_table(splits, request.limits),
        "confusion": confusion_counts(splits, classes),
    }
    own = (found.by_class.get(number, found.rest) for number in range(len(classes)))
    return Promise.model_validate(
        asdict(terms)
        | {name: table.to_json(orient="records") for name, table in tables.items()}
        | {
            "scorer": alias,
            "method": registry.full_name(type(plugin)),
            "threshold": repr(float(found.rest)),
            "class_thresholds": [repr(float(one)) for one in own if found.by_class],
            "threshold_in_words": thresholds_in_words(table, alias, found, classes),
            "grouped": has_groups(table),
        }
    )


def _can_be_held(run: Run, job: Job, alias: str, registry: Registry) -> bool:
    """Tell whether a scorer has scores, and whether a gate could restore it and its members."""
    plugins = run.manifest.plugins
    scorers = {one.name: one for one in registry.installed(Scorer)}
    samplers = registry.names(Sampler)
    for name in plugins.with_members(alias):
        own = plugins.scorers[name]
        learns = scorers.get(own.name, Scorer).fit is not Scorer.fit
        stateless = learns and scorers[own.name].state_dict is Scorer.state_dict
        known = own.sampler and own.sampler["name"] in samplers
        if stateless or (known and registry.create(Sampler, own.sampler).prepares):
            return False
    return SCORE + alias in job.samples["calibration"].table


def require_sets(run: Run, job: Job, alias: str) -> None:
    """Refuse a set method that the run did not calibrate."""
    if not run.manifest.sets:
        raise InputError(f"{run.title} has no prediction sets; run it again with --sets {alias}")
    if alias not in run.manifest.sets:
        hint = suggest(alias, run.manifest.sets)
        raise InputError(f"{run.title} has no set method {alias!r}. {hint}")
    if problem := job.samples["test"].problems.get(SET_LOSS + alias):
        raise InputError(f"{alias} has no sets: {explain(problem)}")
    if not run.state_file(job.seed, alias).is_file():
        raise InputError(
            f"the thresholds of {alias} are not in this folder; use that of its own run"
        )


def describe(
    run: Run, seed: int, promise: Promise, sets: str | None, registry: Registry
) -> GateManifest:
    """Add the settings that rebuild the model and the scorer. Call it where the run ran."""
    manifest, record, alias = run.manifest, run.record(seed), promise.scorer
    plugins, hashes = manifest.plugins, manifest.origin.code
    held = [alias, *([sets] if sets else [])]
    scorers = {name: plugins.scorers[name] for one in held for name in plugins.with_members(one)}
    options = {
        name: (one.options if name == sets else record.scorer_options.get(name, {}))
        | ({} if name == one.name else {"use": one.name})
        for name, one in scorers.items()
    }
    require_plain(options, f"an option of {alias}", "a name, in a new run")
    used = [*scorers.values(), *plugins.samplers, plugins.task, plugins.model]
    files = {one.name: one.file for one in used if one and one.file}
    logic: dict[str, str | None] = {one.name: one.logic for one in scorers.values() if one.logic}
    hashes = despite_comments(files, logic, hashes)
    adopt_plugins(registry, files, hashes, run.folder)
    of_sets = {"sets": [sets], "set_method": {sets: options.pop(sets)}} if sets else {}
    settings = portable_settings(manifest, registry) | {"scorers": [alias], "scorer": options}
    settings = with_absolute_files(settings | of_sets)
    setting = with_absolute_files(manifest.config.model) if plugins.model else None
    needed, trial = code_files([settings, setting, files]), record.trial
    return GateManifest(
        kind="gate",
        model=shared_title(manifest),
        seed=seed,
        weights=record.weights,
        own_weights=manifest.supplied and setting == without_checkpoints(setting),
        settings=settings,
        reviewed="near_chance" in record.model_fields_set,
        scorer_trial=trial and trial | {"scores": {alias: trial["scores"].get(alias)}},
        task_version=plugins.task.version,
        model_setting=setting,
        versions={name: [one.version, one.code] for name, one in scorers.items()},
        logic=logic,
        sets={"method": sets, "coverage": scorers[sets].options["coverage"]} if sets else None,
        plugin_files=files,
        code={file: code for file, code in hashes.items() if file in needed},
        **promise.as_dict() | manifest.only(*_COPIED),
    )


def trial_image(
    run: Run, seed: int, model: object, weights: object, registry: Registry
) -> Tensor | None:
    """Fetch the calibration image by which to know a model that detects nothing in noise."""
    if recorded_signature(run, seed).row is None:
        return None
    try:
        moved = {"model": {"weights": weights}} if weights else {}
        plan = recalled_plan(run, moved, model, registry)
        image = real_image(run, seed, reloaded(run, plan))
    except InputError as error:
        log.warning("%s, and its calibration images cannot be read: %s", _BLIND, error)
        return None
    if run.manifest.config.include_private:
        log.warning("%s. The gate stores one calibration image to check it with.", _BLIND)
    else:
        log.warning(
            "%s. It was checked on a calibration image now, but gate apply cannot repeat that "
            "check. To store that image in the gate, run again with --include-private.",
            _BLIND,
        )
    return image


def _on_calibration(manifest: RunManifest) -> str:
    """Repeat what the run said of rows that it left out of the calibration split."""
    notes = [note for note in manifest.notes if _LEFT_OUT.match(note)]
    return f". The run noted: {' '.join(notes)}" if notes else ""
