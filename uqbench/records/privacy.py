"""Keep a machine's paths, and the names of checkpoints, out of what is passed on."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uqbench.records.schema import Record, RunManifest

_CHECKPOINTS = {"weights", "checkpoints"}
_MAY_HOLD_PATHS = ("config", "plugins", "origin", "notes", "skipped", "failures", "model")
_FOLDER = re.compile(r"(?<![^:\s'\"(])(?:/(?![/ ])|~/|[A-Za-z]:\\)(?:.*[/\\])?")


def public_title(title: str, weights: object) -> str:
    """Drop a checkpoint's name from a model's title, and cut a path in it to its last part."""
    title = title.removesuffix(f" ({Path(str(weights)).name})")
    return re.sub(r"(?<![^: ])(?:[/~.]|[A-Za-z]:\\).*[/\\]", "", title)


def shared_title(manifest: RunManifest, *, private: bool = False) -> str:
    """Name a run's model in a gate or a bundle."""
    return manifest.model if private or manifest.config.include_private else manifest.public_model


def without_checkpoints(settings: Any) -> Any:
    """Drop the checkpoints of each model in some settings, whose weights are stored anyway."""
    if not isinstance(settings, Mapping):
        return settings
    dropped = _CHECKPOINTS if "name" in settings else ()
    kept = {k: v for k, v in settings.items() if not (k in dropped and v)}
    return {key: without_checkpoints(value) for key, value in kept.items()}


def without_folders[RecordT: Record](manifest: RecordT) -> RecordT:
    """Put a hash in place of the folders of each absolute path, so that two paths still differ."""
    return manifest.model_validate(manifest.as_dict() | _hidden(manifest.only(*_MAY_HOLD_PATHS)))


def _hidden(value: Any) -> Any:
    def short(folder: re.Match[str]) -> str:
        return hashlib.sha256(ascii(folder[0]).encode()).hexdigest()[:6] + "/"

    if isinstance(value, Mapping):
        return {_hidden(key): _hidden(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_hidden, value))
    return _FOLDER.sub(short, value) if isinstance(value, str) else value
