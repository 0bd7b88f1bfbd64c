"""The built-in writers. Every registry loads this, so slow imports wait."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import Field

from uqbench.board.cautions import near_chance
from uqbench.board.result import Result
from uqbench.gate.deployed import Gate
from uqbench.kinds.hooks import hookimpl
from uqbench.kinds.writer import Writer
from uqbench.records.folders import file_name, write_csv
from uqbench.report.paper import Latex, Markdown, PaperFigures
from uqbench.report.site import Site


class CsvTables(Writer):
    """results.csv, leaderboard.csv, and a CSV file for each further table."""

    name = "csv-tables"

    def file_names(self, tables: Sequence[str]) -> Sequence[str]:
        return [f"{file_name(name)}.csv" for name in tables]

    def write(self, result: Result, folder: Path) -> None:
        tables = {**result.tables, "results": result.results, "leaderboard": result.leaderboard}
        for name, table in zip(self.file_names(list(tables)), tables.values(), strict=True):
            write_csv(table, folder / name)


class HtmlReport(Writer):
    """report.html with every report section and, if asked, each figure as SVG and PDF."""

    name, files, is_report = "html-report", ("report.html", "figures"), True
    figures: bool = False
    figure_width: Annotated[float, Field(ge=150, le=2000)] = 360
    """In points."""

    def write(self, result: Result, folder: Path) -> None:
        from uqbench.report.page import write_report
        from uqbench.report.view import views_of
        from uqbench.report.words import subtitle

        view, *others = views = views_of(result)
        write_report(
            "Leaderboard" if others else view.title,
            result.presenters,
            result.copy,
            folder,
            self.figure_width if self.figures else None,
            subtitle=subtitle(views),
            cautions=list(near_chance(result.cells, private=result.config.include_private)),
        )


class GateReport(Writer):
    """The report.html of a gate."""

    name, files, of_gates = "gate-report", HtmlReport.files, True

    def write(self, result: Gate, folder: Path) -> None:
        from uqbench.report.gate_sections import presenters_of
        from uqbench.report.page import write_report

        title = f"Gate for {result.record.public_model} on {result.record.dataset}"
        write_report(title, presenters := presenters_of(result), lambda: result, folder, None)
        for failure in presenters.failures.values():
            logging.getLogger(__name__).warning("%s", failure)


@hookimpl
def uqbench_writers() -> list[type[Writer]]:
    """Offer the usual files."""
    return [CsvTables, Markdown, Latex, PaperFigures, HtmlReport, Site, GateReport]
