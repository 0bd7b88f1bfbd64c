"""The record of what was run, on what, and with which code."""

import json
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from uqbench.cache import Cache
from uqbench.data import Data, Split
from uqbench.devices import hardware
from uqbench.job import Job
from uqbench.plan import Plan
from uqbench.plugin import Plugin
from uqbench.preprocessing import Preprocessing

FORMAT_VERSION = 1
_PACKAGES = ("uqbench", "torch", "torchvision", "numpy", "pandas", "netcal", "pluggy")


def make_manifest(
    plan: Plan, data: Data, preprocessing: Preprocessing | None, jobs: Sequence[Job], cache: Cache
) -> dict[str, Any]:
    """Describe a run in plain JSON values."""

    def described(plugin: Plugin) -> dict[str, Any]:
        origin = plan.registry.origin(type(plugin))
        return {
            "name": plugin.name,
            "version": plugin.version,
            "distribution": origin.distribution,
            "distribution_version": origin.version,
            "citation": plugin.citation,
            "options": plugin.options,
        }

    entries = {e.label: e for entry in plan.entries for e in entry.family()}
    manifest = {
        "format_version": FORMAT_VERSION,
        "config": plan.config,
        "packages": {"python": platform.python_version()} | {n: _version(n) for n in _PACKAGES},
        "device": hardware(plan.device),
        "plugins": {
            "task": described(plan.task),
            "model": plan.model and described(plan.model),
            "scorers": {
                label: described(entry.scorer) | {"access": entry.access}
                for label, entry in entries.items()
            },
            "samplers": [described(sampler) for sampler in plan.samplers.values()],
            "shifts": list(
                {shift.name: described(shift) for shift, _ in plan.shifts.values()}.values()
            ),
            "metrics": [described(metric) for metric in plan.metrics],
        },
        "preprocessing": preprocessing,
        "classes": list(data.classes),
        "class_map": data.class_map or {name: label for label, name in enumerate(data.classes)},
        "ood_groups": dict(data.ood_groups),
        "splits": {role: _summary(split, cache) for role, split in data.splits.items()},
        "jobs": [job.record for job in jobs],
    }
    return dict(json.loads(json.dumps(manifest, default=_plain)))


def _summary(split: Split, cache: Cache) -> dict[str, Any]:
    images = split.images and b"".join(split.images.digests)
    ids = "\0".join(map(str, split.ids)).encode(errors="replace")
    return {
        "samples": len(split),
        "fingerprint": cache.fingerprint(ids, images, split.labels),
        "saved_fingerprint": cache.fingerprint(sorted(split.saved.items()))
        if split.saved
        else None,
    }


def _version(package: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=package)), None)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return dict(value)
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Plugin):
        return {"name": value.name, **{k: v for k, v in value.options.items() if v is not None}}
    return f"<{type(value).__name__}>"
