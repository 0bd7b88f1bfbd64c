"""Show and prune the cache. It touches only files that uqbench named, and never loads torch."""

import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError, safe_open

from uqbench.places import CACHE_KIND, SCRATCH

DAY = 86_400


class Stored(NamedTuple):
    """One entry, or what a killed run left."""

    path: Path
    kind: str
    size: int
    days_unused: float


def entries(root: Path) -> list[Stored]:
    """List the cache, the longest unused first."""
    return sorted(_found(root), key=lambda entry: -entry.days_unused)


def prune(root: Path, older_than: float | None, keep_bytes: float | None) -> list[Stored]:
    """Remove what is unused for so many days, and then the oldest until the rest fits."""
    found, removed = entries(root), []
    left = sum(entry.size for entry in found)
    for entry in found:
        old = older_than is not None and entry.days_unused >= older_than
        over = keep_bytes is not None and left > keep_bytes
        # A young leftover may be a file that a run is writing now.
        if entry.days_unused > 1 if entry.kind == "leftovers" else old or over:
            if entry.path.is_dir():
                shutil.rmtree(entry.path, ignore_errors=True)
            else:
                entry.path.unlink(missing_ok=True)
            left -= entry.size
            removed.append(entry)
    return removed


def _found(root: Path) -> Iterator[Stored]:
    for path in (*root.glob("*"), *root.glob("locks/*")):
        with suppress(OSError):  # Another run may remove it at any moment.
            status = path.stat()
            days = (time.time() - status.st_mtime) / DAY
            if re.fullmatch(r"[0-9a-f]{64}\.safetensors", path.name):
                yield Stored(path, _kind(path), status.st_size, days)
            elif re.fullmatch(rf"{SCRATCH}\w{{8}}|[0-9a-f]{{64}}", path.name):
                size = sum(file.stat().st_size for file in path.rglob("*"))
                if size or days > 1:
                    yield Stored(path, "leftovers", size, days)


def _kind(path: Path) -> str:
    try:
        with safe_open(path, "numpy") as file:
            return str(
                json.loads(file.metadata()["json"]).get(CACHE_KIND, "from an earlier version")
            )
    except (SafetensorError, ValueError, TypeError, LookupError):
        return "damaged"
