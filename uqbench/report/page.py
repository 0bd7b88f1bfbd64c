"""Put sections on a page that works offline."""

import base64
import functools
import io
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count, groupby
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from uqbench.board.presenters import Presenters
from uqbench.kinds.writer import Content
from uqbench.records.folders import file_name
from uqbench.report.charts import Chart, save, styled
from uqbench.report.glossary import explained
from uqbench.report.tables import grids

_STATIC = Path(__file__).with_name("static")
_FONT_SIZE = 12


@functools.cache
def environment() -> jinja2.Environment:
    """Return the templates. They escape all text."""
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    jinja = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    jinja.filters["base64"] = lambda content: base64.b64encode(content).decode()
    jinja.filters["explained"] = explained
    jinja.globals["static"] = lambda name: Markup((_STATIC / name).read_text("utf-8"))  # noqa: S704
    return jinja


def render(title: str, contents: Iterable[Content], **more: Any) -> str:
    """Make a page. `page.html.jinja` lists what `more` may hold."""
    return _page(title, [_prepared(content) for content in contents], **more)


def write_assets(folder: Path) -> None:
    """Write the styles and scripts, for pages that link to them."""
    shutil.copytree(_STATIC, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


def write_report(
    title: str,
    presenters: Presenters,
    subject: Callable[[], Any],
    folder: Path,
    figure_width: float | None,
    **more: Any,
) -> None:
    """Write `report.html` about a result or a gate. A section that fails leaves no trace."""
    sections = presenters.present(subject, _prepared)
    page = _page(title, sections, **more)
    (folder / "report.html").write_text(page, encoding="utf-8", errors="replace")
    for section in sections if figure_width else ():
        for chart in section["originals"]:
            _save(Chart(*chart), section["part"], folder / "figures", figure_width or 0)


def _page(title: str, sections: Sequence[Mapping[str, Any]], **more: Any) -> str:
    numbered = [{**section, "number": number} for number, section in enumerate(sections, 1)]
    starts = {one["part"]: one["number"] for one in reversed(numbered) if one["part"]}
    numbered.sort(key=lambda one: starts.get(one["part"], one["number"]))
    parts = [(part, list(own)) for part, own in groupby(numbered, lambda one: one["part"])]
    # The sliders' tables use Vega's number formats.
    drawing = any(s["figures"] or any(t.slider for t in s["tables"]) for s in sections)
    template = environment().get_template("page.html.jinja")
    return template.render(title=title, parts=parts, drawing=drawing, **more)


def _prepared(content: Content) -> dict[str, Any]:
    """Turn tables into text and figures into JSON or SVG, which is where they may fail."""
    tables = grids(content)
    headings = {column.name for table in tables for column in table.header}
    figures = list(_figures(content))
    choices = {one["name"]: one for figure in figures for one in figure.get("choices", ())}
    picked = {name for figure in figures for name in figure.get("picked", ())}
    return dict(content) | {
        "tables": tables,
        "terms": {name: text for name, text in content.terms.items() if name not in headings},
        "figures": figures,
        "originals": content.figures,
        "choices": [one | {"picked": name in picked} for name, one in choices.items()],
    }


def _figures(content: Content) -> Iterator[dict[str, Any]]:
    for name, figure, caption in content.figures:
        if not isinstance(figure, dict):
            figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
            yield {"caption": caption, "svg": svg.getvalue()}
            continue
        choices = figure.get("usermeta", {}).get("choices", [])
        text = json.dumps(styled(figure, _FONT_SIZE), separators=(",", ":"), allow_nan=False)
        yield {
            "name": file_name(name),
            "title": figure.get("description", ""),
            "caption": caption,
            "json": Markup(text.replace("<", "\\u003c")),  # noqa: S704
            "choices": choices,
            "picked": [one["name"] for one in figure["params"][0]["value"]] if choices else [],
        }


def _save(chart: Chart, part: str, folder: Path, width: float) -> None:
    folder.mkdir(exist_ok=True)
    name = f"{part}-{chart.name}".replace(" ", "-") if part else chart.name
    stems = (folder / file_name(name + f"-{n}" * (n > 1)) for n in count(1))
    stem = next(stem for stem in stems if not Path(f"{stem}.svg").exists())
    if isinstance(figure := chart.spec, dict):
        save(chart, stem, width=width)
    else:
        for ending in ("svg", "pdf"):
            figure.savefig(f"{stem}.{ending}")
