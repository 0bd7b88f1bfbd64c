"""Keep a plugin that exits, or crashes Python, from costing more than its own rows."""

import atexit
import faulthandler
import functools
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from uqbench.base import crash_watcher
from uqbench.base.errors import ExitError, contained
from uqbench.base.paths import CRASH


@dataclass
class _Watch:
    folder: Path
    identify: Callable[[Any], object]
    pid: int = field(default_factory=os.getpid)
    records: dict[str, Path] = field(default_factory=dict)

    def record(self, name: str, plugin: object) -> Path:
        """Locate the record of this plugin's crash, and stop the plugin if there is one."""
        if name not in self.records:
            key = hashlib.sha256(ascii((name, self.identify(plugin))).encode()).hexdigest()
            if os.path.lexists(record := self.folder / (key + CRASH)):
                raise ExitError(
                    "it crashed Python in an earlier run, and is left out. "
                    f"To try it again, change it, or delete {record.name} from the cache folder"
                )
            self.records[name] = record
        return self.records[name]


_WATCH: ContextVar[_Watch | None] = ContextVar("watch", default=None)
_RUNNING: ContextVar[tuple[str, str | None] | None] = ContextVar("running", default=None)
_real_exit = os._exit


@contextmanager
def watching(folder: Path, identify: Callable[[Any], object] = str) -> Iterator[None]:
    """Record crashes in `folder`. A plugin is tried again once `identify` says something else."""
    outermost, traced, exit_before = _WATCH.get() is None, faulthandler.is_enabled(), os._exit
    token = _WATCH.set(_Watch(folder.absolute(), identify))
    if outermost and (pipe := _pipe()) is not None:
        faulthandler.enable(pipe, all_threads=False)
    os._exit = _exit
    try:
        yield
    finally:
        os._exit = exit_before
        _WATCH.reset(token)
        if outermost:
            faulthandler.enable(2) if traced else faulthandler.disable()


@contextmanager
def running(name: str, plugin: object = None) -> Iterator[None]:
    """Run a plugin's code under this name. After a crash, a rerun leaves the `plugin` out."""
    watch = _WATCH.get()
    record = str(watch.record(name, plugin)) if watch and plugin is not None else None
    with _blaming((name, record)), contained():
        yield


def unblamed[T](items: Iterable[T]) -> Iterator[T]:
    """Make items for the running plugin. A crash in that work is not the plugin's."""
    remaining = iter(items)
    while True:
        with _blaming(("the model or the dataset", None)):
            try:
                item = next(remaining)
            except StopIteration:
                return
        yield item


@contextmanager
def _blaming(culprit: tuple[str, str | None]) -> Iterator[None]:
    token = _RUNNING.set(culprit)
    _tell_watcher()
    try:
        yield
    finally:
        _RUNNING.reset(token)
        _tell_watcher()


def _tell_watcher() -> None:
    if _WATCH.get() and (pipe := _pipe()) is not None:
        with suppress(OSError):
            os.write(pipe, _message(_RUNNING.get()))


@functools.lru_cache
def _message(culprit: tuple[str, str | None] | None) -> bytes:
    return crash_watcher.MARK + json.dumps(culprit).encode() + b"\n"


def _exit(status: int) -> NoReturn:
    """Stand in for `os._exit`, which leaves no trace and would look like a kill."""
    culprit, watch = _RUNNING.get(), _WATCH.get()
    if not (culprit and watch and watch.pid == os.getpid()):
        _real_exit(status)
    _, record = culprit
    if record:  # The run can do without it.
        raise SystemExit(status)
    _real_exit(1)


@functools.cache
def _pipe() -> int | None:
    """Start this process's watcher, and return its input. Without one, crashes go unnamed."""
    command = [sys.executable, "-I", "-S", crash_watcher.__file__]
    try:
        watcher = subprocess.Popen(  # noqa: S603
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=True
        )
    except OSError:
        return None
    assert watcher.stdin
    atexit.register(_dismiss, watcher, os.getpid())
    return watcher.stdin.fileno()


def _dismiss(watcher: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() == owner:
        watcher.kill()
        watcher.communicate()
