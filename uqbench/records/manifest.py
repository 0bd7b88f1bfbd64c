"""The record of what was run, on what, and with which code."""

import json
import platform
import re
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from uqbench.base.devices import hardware
from uqbench.base.plugin import Plugin, description
from uqbench.base.user_code import code_files, file_of, logic_hash, source_hash
from uqbench.cache.store import Cache
from uqbench.data.dataset import Split
from uqbench.data.fields import ANSWERS
from uqbench.data.pixel_scale import count_signs, scale_of
from uqbench.kinds.registry import Registry
from uqbench.planning.default_grids import default_grid
from uqbench.planning.plan import Plan
from uqbench.planning.predictions import COLUMN
from uqbench.planning.scorer_specs import Entry, involved
from uqbench.records.folders import FORMAT_VERSIONS
from uqbench.records.privacy import public_title
from uqbench.records.schema import RunManifest, SplitRecord
from uqbench.scoring.job import Job
from uqbench.scoring.loading import Setup
from uqbench.scoring.seen_images import fingerprint

_PACKAGES = ("uqbench", "torch", "torchvision", "numpy", "pandas", "netcal", "pluggy")


def make_manifest(plan: Plan, setup: Setup, job: Job, cache: Cache) -> RunManifest:
    """Describe the run of one seed."""
    described = partial(describe, registry=plan.registry)

    def entrant(entry: Entry) -> dict[str, Any]:
        own = described(entry.scorer)
        return own | {
            "logic": own["code"] and logic_hash(type(entry.scorer)),
            "default_grid": default_grid(entry),
            "access": entry.access,
            "members": [member.alias for member in entry.members],
            "sampler": plan.sampler_of(entry) or "",
            "columns": [
                cache.fingerprint(saved[n]) for n in entry.scorer.needs if n.startswith(COLUMN)
            ],
            "outside_data": any(member.scorer.outside_data for member in entry.with_members()),
        }

    data, names = setup.data, plan.config.names
    saved = data.splits["test"].saved
    entries = involved([*plan.entries, *plan.sets])
    unscored = job.samples["test"].unscored()
    shifts = {shift.name: described(shift) for shift, _ in plan.shifts.values()}
    plugins = {
        "task": described(plan.task),
        "model": (model := plain(plan.model and described(plan.model))),
        "scorers": {one.alias: entrant(one.without(unscored)) for one in entries},
        "samplers": [described(sampler) for sampler in plan.samplers.values()],
        "shifts": list(shifts.values()),
        "metrics": [described(metric) for metric in plan.metrics],
    }
    code = code_files(plain([plan.config, plugins]))
    values = {
        "kind": "results",
        "format_version": FORMAT_VERSIONS["results"],
        "dataset": names.dataset or setup.dataset,
        "model": names.model or setup.model,
        "public_model": names.model or public_title(setup.model, plan.model and plan.model.weights),
        "config": plan.config,
        "packages": {"python": platform.python_version()} | {n: _version(n) for n in _PACKAGES},
        "device": hardware(plan.device),
        "plugins": plugins,
        "ranked": [entry.alias for entry in plan.entries],
        "sets": [entry.alias for entry in plan.sets],
        "supplied": plan.supplied,
        "loss_kind": plan.task.loss_kind,
        "loss_options": {key: plan.task.options[key] for key in plan.task.loss_options},
        "loss_definition": plan.task.loss_definition(),
        "public": setup.public,
        "preprocessing": setup.preprocessing,
        "inputs": _inputs(data.splits["test"], data.splits.get("calibration")),
        "outputs": int(plan.task.outputs(data)),
        "classes": list(data.classes),
        "class_map": data.class_map or {name: n for n, name in enumerate(data.classes)},
        "ood_groups": dict(data.ood_groups),
        "splits": {role: summary(split, cache) for role, split in data.splits.items()},
        "jobs": [job.record],
        "origin": {"folder": Path.cwd(), "given": setup.given, "code": code},
        "model_code": list(code_files(model).values()),
    }
    return RunManifest.model_validate(plain({**values, **setup.inherited}))


def describe(plugin: Plugin, registry: Registry) -> dict[str, Any]:
    """Say what a plugin is, where it is from, and how it is set up."""
    origin = registry.origin(type(plugin))
    return {
        "name": plugin.name,
        "version": plugin.version,
        "distribution": origin.distribution,
        "distribution_version": origin.version,
        # Work in progress changes without a new version.
        "code": None if origin.distribution == "uqbench" else source_hash(type(plugin)),
        "file": file_of(type(plugin)),
        "description": description(type(plugin)),
        "citation": plugin.citation,
        "options": plugin.options,
    }


def summary(split: Split, cache: Cache) -> SplitRecord:
    """Count and fingerprint a split's samples, and any predictions that came with them."""
    outputs = _outputs(split)
    saved = cache.fingerprint(sorted(outputs.items())) if outputs else None
    return SplitRecord(
        samples=len(split), fingerprint=fingerprint(split, cache), saved_fingerprint=saved
    )


def plain(value: object) -> Any:
    """Reduce settings to JSON values. An object that has none becomes `<its type>`."""
    text = json.dumps(value, default=_plain)
    # JSON has no NaN, and options take it as a word.
    return json.loads(text, parse_constant=lambda word: "nan" if word == "NaN" else float(word))


def _outputs(split: Split) -> dict[str, Any]:
    return {k: v for k, v in split.saved.items() if k not in ANSWERS and not k.startswith(COLUMN)}


def _inputs(test: Split, calibration: Split | None) -> dict[str, Any]:
    """Say what the scorers were fed, so that a gate can refuse something else."""
    return {
        "shape": test.images and test.images.shape,
        "scale": test.images and scale_of(test.images),
        "signs": calibration and calibration.images and count_signs(calibration.images),
        "saved": {name: values.shape[1:] for name, values in _outputs(test).items()},
    }


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, re.Pattern):
        return value.pattern
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, type) and issubclass(value, Plugin):
        return value.name
    if isinstance(value, Plugin):
        return {"name": value.name, **{k: v for k, v in value.options.items() if v is not None}}
    return f"<{type(value).__name__}>"
