"""The writer of the static site. Every registry loads this, so slow imports wait."""

from collections.abc import Sequence
from pathlib import Path

from uqbench.board.result import Result
from uqbench.kinds.writer import Writer


class Site(Writer):
    """site/: a public leaderboard, with a page for each dataset and model, and for each scorer."""

    name = "static-site"
    wanted: bool | None = None
    """By default it is written where there are several datasets, unless the report is off."""

    def file_names(self, tables: Sequence[str]) -> Sequence[str]:
        return ["site"] if self.wanted or (self.wanted is None and "overall" in tables) else []

    def write(self, result: Result, folder: Path) -> None:
        usual = result.config.report and len({cell.dataset for cell in result.cells}) > 1
        if usual if self.wanted is None else self.wanted:
            from uqbench.report.site_pages import write_site

            write_site(result, folder / "site")
