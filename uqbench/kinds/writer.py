"""The plugins that present a result: as a file, or as a section of the report.

A `result` is a `uqbench.Result`. That class is built on these, so they cannot name it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from uqbench.base.plugin import Plugin
from uqbench.base.settings import Settings


class Writer(Plugin, ABC):
    """Writes files into the folder of results."""

    files: ClassVar[Sequence[str]] = ()
    """The names of the files and folders that it may write."""
    is_report: ClassVar[bool] = False
    """Whether `--no-report` leaves it out."""
    of_gates: ClassVar[bool] = False
    """Whether it writes into the folder of a `Gate`, and gets that in place of a result."""

    def file_names(self, tables: Sequence[str]) -> Sequence[str]:
        """Override this if the names depend on options, or on the names of the result's tables."""
        return self.files

    @abstractmethod
    def write(self, result: Any, folder: Path) -> None:
        """Write into an empty folder. Its files then move to `--out`."""


class Content(Settings):
    """One heading of the report, and what is shown under it, in this order."""

    title: str
    part: str = ""
    """A heading above the title, under which all contents with the same part are folded."""
    cautions: Sequence[str] = ()
    paragraphs: Sequence[str] = ()
    terms: Mapping[str, str] = {}
    """The meanings of names in the text, or of the tables' columns."""
    tables: Sequence[Any] = ()
    """Each is a title and a DataFrame."""
    figures: Sequence[tuple[str, Any, str]] = ()
    """Each is a name for its files, a Vega-Lite dict or a matplotlib figure, and a caption."""
    galleries: Sequence[tuple[str, Sequence[tuple[bytes, Sequence[str]]]]] = ()
    """Each is a title and some PNG images, with the lines of text below each."""
    notes: Sequence[str] = ()


class ReportSection(Plugin, ABC):
    """Adds text, tables and figures to the report. Sections appear by rising `order`."""

    order: int = 50
    of_gates: ClassVar[bool] = False
    """Whether it is for the report of a `Gate`, and gets that in place of a result."""
    in_terminal: ClassVar[bool] = False
    """Whether the command also prints its text and tables."""

    @abstractmethod
    def contents(self, result: Any) -> Iterable[Content]:
        """Yield one `Content` for each heading, or none if there is nothing to show."""
