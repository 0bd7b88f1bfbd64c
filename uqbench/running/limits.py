"""Run a child process, and end it if it takes too much time or memory. This is no sandbox."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from uqbench.base.errors import InputError, JobError, printable

SECONDS, GIGABYTES = 3600.0, 8.0
_GLANCE_SECONDS = 0.05
_LAST_BYTES = 300


@dataclass(frozen=True)
class Limits:
    """For a process together with all that it starts."""

    seconds: float = SECONDS
    gigabytes: float = GIGABYTES

    def __post_init__(self) -> None:
        if not (self.seconds > 0 and self.gigabytes > 0):
            raise InputError("the limits on time and memory must be above 0")

    def run(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        """Run a command in a folder, and raise why if it did not end well."""
        log, end = folder / "output.txt", time.monotonic() + self.seconds
        with log.open("wb") as output:
            child = psutil.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        family: set[psutil.Process] = {child}
        try:
            while child.poll() is None:
                with suppress(psutil.Error):
                    family.update(child.children(recursive=True))
                if time.monotonic() > end:
                    raise JobError(f"it ran past the --time-limit of {self.seconds:g} seconds")
                # A limit on address space would refuse CUDA, which reserves far more than it uses.
                if sum(map(_own_bytes, family)) > self.gigabytes * 1e9:
                    raise JobError(f"it went past the --memory-limit of {self.gigabytes:g} GB")
                time.sleep(_GLANCE_SECONDS)
        finally:
            for process in family:
                with suppress(psutil.Error):
                    process.kill()
            child.wait()
        if child.returncode:
            raise JobError(f"its process ended with status {child.returncode}: {_last_words(log)}")


def _own_bytes(process: psutil.Process) -> int:
    """Leave out mapped files, such as a bundle's pixels, where the system tells them apart."""
    with suppress(psutil.Error):
        if process.is_running():
            memory = process.memory_info()
            return int(memory.rss - getattr(memory, "shared", 0))
    return 0


def _last_words(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LAST_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return printable(lines[-1]) if lines else "it printed nothing"
