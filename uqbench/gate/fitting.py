"""Take from a stored run all that a gate needs."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from uqbench.errors import InputError, explain
from uqbench.gate.promise import by_class, by_split, find_threshold
from uqbench.job import Job
from uqbench.settings import suggest
from uqbench.stored.recall import PORTABLE, portable_task, require_plain
from uqbench.stored.runs import Run
from uqbench.user_code import with_absolute_files

log = logging.getLogger(__name__)

_LEAK = re.compile(r".* in (train|probe) and calibration:")
_COPIED = ("dataset", "model", "public_model", "classes", "preprocessing", "inputs", "outputs")


def choose_job(run: Run, seed: int | None) -> Job:
    """Return the job of a seed, or ask which where each seed has a model of its own."""
    jobs = {job.seed: job for job in run.jobs}
    if seed is None and len({job.record["weights"] for job in run.jobs}) == 1:
        return jobs[min(jobs)]
    if seed not in jobs:
        seeds = ", ".join(map(str, jobs))
        raise InputError(
            f"{run.title} has a model for each of the seeds {seeds}; say which with --seed"
        )
    return jobs[seed]


def set_threshold(
    run: Run,
    job: Job,
    label: str,
    risk: float,
    confidence: float,
    class_risks: Mapping[str, float],
    tolerance: float | None,
) -> dict[str, Any]:
    """Return the promise, its threshold, and what that does on each split and class."""
    manifest, splits = run.manifest, job.samples
    if label not in manifest["plugins"]["scorers"]:
        raise InputError(
            f"{run.title} has no scorer {label!r}. {suggest(label, manifest['ranked'])}"
        )
    if "calibration" not in splits:
        raise InputError(
            f"{run.title} has no calibration split. Run it with --set splits.calibration=0.1, "
            "or evaluate with --calibration FILE"
        )
    if problem := splits["calibration"].problems.get(f"score:{label}"):
        raise InputError(f"{label} has no scores: {explain(problem)}")
    for leak in filter(_LEAK.match, manifest["notes"]):
        log.warning("The bound is too hopeful if the model or scorer has seen these. %s", leak)
    if tolerance is None and manifest["loss_kind"] == "unbounded":
        raise InputError("this loss has no bound; say with --tolerance how large an error may be")
    if tolerance is not None:
        if manifest["loss_kind"] == "binary":
            raise InputError("--tolerance is for a loss with a size; this one is right or wrong")
        splits = {
            role: replace(one, table=one.table.assign(loss=1.0 * (one.table["loss"] > tolerance)))
            if "loss" in one.table
            else one
            for role, one in splits.items()
        }
    classes = manifest["classes"]
    threshold = find_threshold(
        splits["calibration"].table, label, risk, confidence, classes, class_risks
    )
    return {
        "scorer": label,
        "risk": risk,
        "class_risks": dict(class_risks),
        "confidence": confidence,
        "tolerance": tolerance,
        # As text, since JSON has no infinity.
        "threshold": repr(threshold),
        "by_split": by_split(splits, label, threshold).to_json(orient="records"),
        "by_class": by_class(splits, label, threshold, classes).to_json(orient="records"),
    }


def describe(run: Run, job: Job, label: str) -> dict[str, Any]:
    """Return the settings that rebuild the model and the scorer. Call it where the run ran."""
    manifest, config = run.manifest, run.manifest["config"]
    scorers = {name: manifest["plugins"]["scorers"][name] for name in _family(manifest, label)}
    options = {
        name: job.record["scorer_options"].get(name, {})
        | ({} if name == one["name"] else {"use": one["name"]})
        for name, one in scorers.items()
    }
    require_plain(options, f"an option of {label}", "a name, in a new run")
    settings = {key: config[key] for key in PORTABLE}
    settings |= {"task": portable_task(manifest), "scorers": [label], "scorer": options}
    plugins = [*scorers.values(), *manifest["plugins"]["samplers"], manifest["plugins"]["task"]]
    model = manifest["plugins"]["model"]
    return {key: manifest[key] for key in _COPIED} | {
        "kind": "gate",
        "seed": job.seed,
        "weights": job.record["weights"],
        "own_weights": manifest["supplied"]
        and not (model or {"options": {}})["options"].get("weights"),
        "settings": with_absolute_files(settings),
        "model_setting": model and with_absolute_files(config["model"]),
        "versions": {name: [one["version"], one["code"]] for name, one in scorers.items()},
        "plugin_files": {
            one["name"]: one["file"] for one in (*plugins, model or {}) if one.get("file")
        },
        "code": manifest["origin"]["code"],
    }


def _family(manifest: Mapping[str, Any], label: str) -> Iterator[str]:
    scorers = manifest["plugins"]["scorers"]
    # Where the members were not recorded, they are among the scorers listed before.
    members = scorers[label]["members"]
    if members is None:
        yield from list(scorers)[: list(scorers).index(label)]
    for member in members or ():
        yield from _family(manifest, member)
    yield label
