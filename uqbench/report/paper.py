"""The writers of a paper's tables and figures. Every registry loads this, so slow imports wait."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from uqbench.board.result import Result
from uqbench.kinds.writer import Writer
from uqbench.report import markup
from uqbench.report.paper_latex import USUAL_WIDTH, escaped
from uqbench.report.paper_table import Choices

_POINTS = {"pt": 1, "in": 72.27, "cm": 72.27 / 2.54, "mm": 72.27 / 25.4}
_FONT_SIZE = 8


def _in_points(width: Any) -> Any:
    if not isinstance(width, str):
        return width
    found = re.fullmatch(r"(\d*\.?\d+) *(pt|in|cm|mm)?", width.strip())
    if not found:
        raise ValueError("give a length such as 252pt, 3.5in or 8.9cm")
    return float(found[1]) * _POINTS[found[2] or "pt"]


Width = Annotated[float, Field(ge=150, le=1000), BeforeValidator(_in_points)]
"""In TeX's points."""


class PaperWriter(Writer):
    """Its options are the `Choices`, which the flags of `uqbench leaderboard` set."""

    metrics: Sequence[str] = ()
    scorers: Sequence[str] = ()
    splits: Sequence[str] = ()
    names: dict[str, str] = {}  # noqa: RUF012
    baseline: str | None = None

    @property
    def choices(self) -> Choices:
        """What is to be shown."""
        return Choices(self.metrics, self.scorers, self.splits, self.names, self.baseline)


class Markdown(PaperWriter):
    """leaderboard.md: the leaderboard as Markdown."""

    name, files = "markdown", ("leaderboard.md",)

    def write(self, result: Result, folder: Path) -> None:
        (folder / self.files[0]).write_text(markup.markdown(result, self.choices), encoding="utf-8")


class Latex(PaperWriter):
    """leaderboard.tex: the leaderboard as LaTeX."""

    name, files = "latex", ("leaderboard.tex",)
    label: Annotated[str, Field(pattern=r"^[A-Za-z0-9:._/+-]+$")] = markup.USUAL_LABEL
    column_width: Width = USUAL_WIDTH

    def write(self, result: Result, folder: Path) -> None:
        text = markup.latex(result, self.choices, self.label, self.column_width)
        (folder / self.files[0]).write_text(text, encoding="utf-8")


class PaperFigures(PaperWriter):
    """paper/: each figure as PDF and SVG, if a column's width is given."""

    name = "paper-figures"
    column_width: Width | None = None

    def file_names(self, tables: Sequence[str]) -> Sequence[str]:
        return ["paper"] if self.column_width else []

    def write(self, result: Result, folder: Path) -> None:
        if not self.column_width:
            return
        from uqbench.report.charts import save
        from uqbench.report.figures import charts_of
        from uqbench.report.site_names import slugs
        from uqbench.report.view import views_of

        if splits := self.choices.chosen_splits(result):
            rows = result.leaderboard
            result = replace(result, leaderboard=rows[rows["split"].isin(["test", *splits])])
        chosen = {"names": self.names, "baseline_name": self.baseline}
        shown = list(result.leaderboard["scorer"].unique()) if self.scorers else None
        found = [(v, c) for v in views_of(result, shown=shown, **chosen) for c in charts_of(v)]
        stems = slugs([f"{view.cell.dataset}-{view.model}-{chart.name}" for view, chart in found])
        (folder := folder / "paper").mkdir()
        lines = [r"% Needs \usepackage{graphicx}, and this folder in \graphicspath"]
        for stem, (view, chart) in zip(stems, found, strict=True):
            save(
                chart,
                folder / stem,
                width=self.column_width * 72 / _POINTS["in"],
                font_size=_FONT_SIZE,
            )
            subject = f"{view.name(view.model)} on {view.name(view.cell.dataset)}"
            caption = f"{chart.spec['description']}: {subject}. {chart.caption}"
            lines += [r"\begin{figure}[tp]", rf"\includegraphics{{{stem}.pdf}}"]
            lines += [rf"\caption{{{escaped(caption)}}}\label{{fig:{stem}}}", r"\end{figure}", ""]
        (folder / "figures.tex").write_text("\n".join(lines), encoding="utf-8")
