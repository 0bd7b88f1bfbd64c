"""A content-addressed store of tensors: trained weights and model outputs."""

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from uqbench.errors import explain
from uqbench.fingerprints import Fingerprinter
from uqbench.tensor_files import read_state, write_state

log = logging.getLogger(__name__)


class Cache:
    """Entries under `root`. With no root, or no key, nothing is stored and nothing is found."""

    def __init__(self, root: Path | None) -> None:
        self.root = root
        self.fingerprint = Fingerprinter()

    def key(self, *parts: object) -> str | None:
        """Fingerprint everything that decides an entry, uqbench's own code included."""
        return self.fingerprint(Cache, parts) if self.root else None

    def load(self, key: str | None) -> dict[str, Any] | None:
        """Return the entry, or None if it is absent or unreadable."""
        if not (self.root and key):
            return None
        try:
            return read_state(self.root / f"{key}.safetensors")
        except (OSError, SafetensorError, ValueError):
            return None

    def store(self, key: str | None, entry: Mapping[str, Any]) -> None:
        """Write an entry whole or not at all. A cache that cannot be written only costs time."""
        if not (self.root and key):
            return
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.root, prefix="partial-") as scratch:
                write_state(Path(scratch, key), entry)
                Path(scratch, key).replace(self.root / f"{key}.safetensors")
        except (OSError, SafetensorError) as error:
            log.warning(
                "The cache cannot be written, so this run goes on without it: %s", explain(error)
            )
            self.root = None
