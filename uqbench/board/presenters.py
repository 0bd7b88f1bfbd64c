"""Set up the writers and report sections, and keep the failure of one from costing the others."""

import errno
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from uqbench.base.crashes import running
from uqbench.base.errors import InputError, Skip, explain
from uqbench.base.plugin import Plugin
from uqbench.base.user_code import source_hash
from uqbench.kinds.registry import Registry
from uqbench.kinds.writer import Content, ReportSection, Writer
from uqbench.planning.config import Config
from uqbench.records.ownership import MANIFEST
from uqbench.records.runs import RUNS

log = logging.getLogger(__name__)

_ALWAYS = ("results", "leaderboard")


class Presenters:
    """The writers and report sections of one result."""

    def __init__(self) -> None:
        self.registry: Registry | None = None
        self.writers: list[Writer] = []
        self.sections: list[ReportSection] = []
        self.files: dict[str, str] = {}
        """The writer of each file or folder."""
        self.failures: dict[str, str] = {}

    def add_installed(self, config: Config, registry: Registry, tables: Sequence[str]) -> Self:
        """Set them all up, for a result with further tables of these names."""
        tables = list(dict.fromkeys(filter(None, (*_ALWAYS, *tables))))
        for name in dict.fromkeys([*(w.name for w in registry.installed(Writer)), *config.writer]):
            with self.blaming(f"the writer {name}"):
                writer = registry.create(Writer, name, config.writer.get(name))
                if not writer.of_gates and (config.report or not writer.is_report):
                    self._add(writer, tables)
        if not (self.writers or config.block):
            broken = "".join(f" Note: {problem}." for problem in registry.problems)
            raise InputError(f"no writer of results is installed; install uqbench again.{broken}")
        return self.add_sections(registry, config.section, of_gates=False)

    def add_sections(
        self, registry: Registry, options: Mapping[str, Any], *, of_gates: bool
    ) -> Self:
        """Set up the sections of results, or those of gates."""
        self.registry = registry
        for name in dict.fromkeys([*(s.name for s in registry.installed(ReportSection)), *options]):
            with self.blaming(f"the report section {name}"):
                section = registry.create(ReportSection, name, options.get(name))
                self.sections += [section] * (section.of_gates == of_gates)
        self.sections.sort(key=lambda section: section.order)
        return self

    def present[T](
        self, subject: Callable[[], Any], form: Callable[[Content], T], *, terminal: bool = False
    ) -> list[T]:
        """Give each section a `subject`, and put its contents in some form: all, or none."""
        formed: list[T] = []
        for section in self.sections:
            if section.in_terminal or not terminal:
                with self.blaming(f"the report section {section.name}", section):
                    formed += [form(content) for content in section.contents(subject())]
        return formed

    def _add(self, writer: Writer, tables: Sequence[str]) -> None:
        names = writer.file_names(tables)
        if isinstance(names, str) or any(n in {"", ".."} or n != Path(n).name for n in names):
            raise TypeError(f"its files must be a list of names without folders, not {names!r}")
        taken = dict.fromkeys((MANIFEST, "samples", RUNS), "uqbench") | self.files
        for name, owner in taken.items():
            if name.lower() in map(str.lower, names):
                raise InputError(
                    f"both {owner} and {writer.name} write {name}; leave a writer out with --block"
                )
        self.files |= dict.fromkeys(names, writer.name)
        self.writers.append(writer)

    @contextmanager
    def blaming(self, title: str, plugin: Plugin | None = None) -> Iterator[None]:
        """Record a failure and go on. Bad input stops the run only before a `plugin` is made."""
        self.failures.pop(title, None)
        try:
            with running(title, plugin and source_hash(type(plugin))):
                yield
        except Skip as reason:
            log.warning("%s is left out: %s", title, reason)
        except Exception as error:
            full_disk = isinstance(error, OSError) and error.errno in {errno.ENOSPC, errno.EDQUOT}
            if full_disk or (plugin is None and isinstance(error, InputError)):
                raise
            log.debug("%s failed", title, exc_info=error)
            self.failures[title] = (
                f"{title} failed: {explain(error).rstrip('.')}. Only its own output is left out; "
                "--verbose shows where it failed"
            )

    def write(self, writer: Writer, result: Any, folder: Path, tables: Iterable[str] = ()) -> None:
        """Add all of a writer's files to a folder, or none."""
        with (
            tempfile.TemporaryDirectory(dir=folder) as own,
            self.blaming(f"the writer {writer.name}", writer),
        ):
            writer.write(result, Path(own))
            written = sorted(Path(own).iterdir())
            names = writer.file_names([*_ALWAYS, *tables])
            for path in written:
                if path.name not in names or (folder / path.name).exists():
                    raise InputError(_not_its_file(path.name, names))
            for path in written:
                path.rename(folder / path.name)


def _not_its_file(name: str, declared: Sequence[str]) -> str:
    if name in declared:
        return f"it wrote {name}, but another file has that name"
    listed = ", ".join(declared) or "nothing"
    return f"it wrote {name}, but its `files` lists {listed}; list every file that it writes there"
