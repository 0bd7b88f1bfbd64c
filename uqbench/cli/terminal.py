"""Tables for the terminal. All text from users and plugins is shown as it is, never as markup."""

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uqbench.base.plugin import Plugin, options_of
from uqbench.base.settings import Choice, Settings
from uqbench.board.cautions import near_chance, scarcity_in
from uqbench.board.cells import Cell
from uqbench.board.fallbacks import MARK, fallbacks_in, legend
from uqbench.board.presenters import Presenters
from uqbench.board.result import Result
from uqbench.data.dataset import SHIFT, is_labelled
from uqbench.gate.deployed import Gate
from uqbench.kinds.registry import KINDS, Registry
from uqbench.planning.config import presets
from uqbench.planning.predictions import title_of
from uqbench.report.gate_sections import presenters_of
from uqbench.report.tables import Grid, grids
from uqbench.report.view import View, views_of
from uqbench.report.words import findings, named_terms

_MOST_ROWS = 20
_LONGEST_LINE = 88
_GLUE = "\N{NO-BREAK SPACE}"
_MARKS = {
    "outside_data": ("+", "uses outside pretraining"),
    "verified": ("(v)", "verified: the maintainer ran it again, and got the same scores"),
}


def show_result(result: Result, console: Console) -> None:
    """Print the leaderboard with as many metrics as fit, then what is missing and why."""
    for caution in near_chance(result.cells, private=True):
        console.print(Text(caution, "bold yellow"), soft_wrap=True)
    board = result.leaderboard
    views: dict[object, View] = {(v.cell.dataset, v.cell.model): v for v in views_of(result)}
    for key, rows in board.groupby(["dataset", "model"], sort=False):
        shifted = rows["split"].str.startswith(SHIFT)
        for split, own in rows[~shifted].groupby("split", sort=False):
            console.print(Text(f"\n{_heading(views[key].cell, str(split))}", "bold"))
            _show_split(result, own, console)
        if shifted.any():
            console.print(Text(f"\n{_heading(views[key].cell, 'under shift')}", "bold"))
            _show_shifts(result, rows[shifted], console)
        for number, paragraph in enumerate(findings(views[key])):
            console.print()
            _say(paragraph, console, "" if number else "bold")
    console.print()
    terms = {name: text for view in views.values() for name, text in named_terms(view).items()}
    for name, meaning in terms.items():
        _say(f"{name}: {meaning}", console, "dim", indent=2)
    console.print()
    if len(result.cells) > 1:
        console.print(Text("\nMean rank across datasets and models", "bold"))
        _show_frame(result.tables["overall"], console)
    _show_sections(result.presenters, result.copy, console)
    for line in _skips(result):
        console.print(Text(line, "yellow"), soft_wrap=True)
    for failure in result.failures:
        console.print(Text(failure, "red"), soft_wrap=True)


def _say(text: str, console: Console, style: str = "", indent: int = 0) -> None:
    """Print prose in lines that are short enough to read, and break no name."""
    lines = textwrap.fill(
        text,
        min(console.width, _LONGEST_LINE),
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    console.print(Text(lines.replace(_GLUE, " "), style), soft_wrap=True)


def _skips(result: Result) -> Iterator[str]:
    """Give a reason once, with its scorers and, in a merge, with their datasets and models."""
    aliases: dict[tuple[str, str], list[str]] = defaultdict(list)
    for key, reason in result.skipped.items():
        title = next((c.title for c in result.cells if key.endswith(f" ({c.title})")), "")
        aliases[reason, title].append(key.removesuffix(f" ({title})"))
    titles: dict[tuple[str, str], list[str]] = defaultdict(list)
    for (reason, title), own in aliases.items():
        titles[", ".join(own), reason].append(title)
    for (names, reason), where in titles.items():
        yield f"Skipped {names}{f' ({", ".join(where)})' * any(where)}: {reason}"


def _heading(cell: Cell, split: str) -> str:
    """Name saved predictions by their file, unless the user or a merge has named them."""
    source = cell.manifest.origin.given.get("test")
    source = next(iter(source.values())) if isinstance(source, dict) else source
    if cell.model != "saved" or cell.dataset not in {title_of(source), title_of(None)}:
        return f"{cell.title} ({split})"
    file = "" if source in {None, "<arrays>"} else f" from {Path(source).name or source}"
    return f"Saved predictions{file} ({split}{' split' * (split == 'test')})"


def _show_split(result: Result, board: pd.DataFrame, console: Console) -> None:
    config = result.config
    rank_by = config.rank_by if is_labelled(board["split"].iloc[0]) else config.ood_rank_by
    present = [
        m for m in result.metrics.values() if m.name in board and board[m.name].notna().any()
    ]
    of_model = [metric.name for metric in present if metric.scope == "model"]
    others = [
        metric.name
        for metric in present
        if metric.name not in {rank_by, *of_model}
        if not metric.family or (metric.name in config.metrics and not result.merged)
    ]
    if of_model:
        values = (f"{name} {_with_spread(board.iloc[0], name)}" for name in of_model)
        _say(", ".join(value.replace(" ", _GLUE) for value in values), console)
    ends = [
        end for end in (f"{rank_by}_low", f"{rank_by}_high") if end in board and config.resamples
    ]
    rows = [
        [
            _number(row["rank"], 0) + "*" * (row["tied_with_best"] is True),
            row["scorer"]
            + "".join(f" {mark}" for key, (mark, _) in _MARKS.items() if row.get(key) is True)
            + f" {MARK}" * bool(fallbacks_in(row["note"])),
            row["access"],
        ]
        + [
            _with_spread(row, rank_by),
            *[" to ".join(filter(None, map(_number, row[ends])))][: len(ends)],
        ]
        + [_number(row[name]) for name in others]
        for _, row in board.dropna(subset=[rank_by, *others], how="all").iterrows()
    ]
    header = ["rank", "scorer", "access", rank_by, *["95% interval"][: len(ends)], *others]
    console.print(_fitted(header, rows, console.width))
    for key, (mark, meaning) in _MARKS.items():
        if key in board and board[key].any():
            console.print(Text(f" {mark} {meaning}"))
    if board["tied_with_best"].notna().any():
        caution = scarcity_in(board["caution"].iloc[0])
        star = " * not significantly worse than the best"
        console.print(Text(star + (caution and f"; {caution}")))
    for line in legend(board):
        console.print(Text(f" {line}", "yellow"), soft_wrap=True)


def _show_shifts(result: Result, board: pd.DataFrame, console: Console) -> None:
    """Give each shifted split one line: the model's first metric, and the best scorer."""
    of_model = [name for name, metric in result.metrics.items() if metric.scope == "model"][:1]
    best = board.drop_duplicates("split").dropna(subset="rank")
    shown = best.filter(["split", *of_model, "scorer", result.config.rank_by])
    _show_frame(shown.rename(columns={"scorer": "best scorer"}), console)


def show_gate(gate: Gate, console: Console) -> None:
    """Print a gate's promise, and what it does on each split and in the worst classes."""
    _show_sections(presenters_of(gate), lambda: gate, console)


def _show_sections(presenters: Presenters, subject: Callable[[], Any], console: Console) -> None:
    """Print the report's sections that ask for it, without figures and folded tables."""
    for content, tables in presenters.present(subject, lambda c: (c, grids(c)), terminal=True):
        console.print(Text(f"\n{content.title}", "bold"))
        for paragraph in content.paragraphs:
            _say(paragraph, console)
        for table in (table for table in tables if not table.folded):
            _show_grid(table, console)
        for caution in content.cautions:
            _say(caution, console, "bold yellow")


def _show_grid(table: Grid, console: Console) -> None:
    """Print each value with its interval below it, as the report does."""
    console.print(Text(table.title), end="\n" * bool(table.title))
    lines, shown = [], table.rows[:_MOST_ROWS]
    for row in shown:
        lines.append([entry.text for entry in row.entries])
        if any(details := [entry.detail for entry in row.entries]):
            lines.append(details)
    console.print(_fitted([column.name for column in table.header], lines, console.width))
    if len(lines) > len(shown):
        console.print(Text(" Below each value is its 95% interval."))
    if len(table.rows) > len(shown):
        console.print(Text(f" The first {len(shown)} of {len(table.rows)} rows."))


def _show_frame(table: pd.DataFrame, console: Console) -> None:
    def shown(cell: Any) -> str:
        return cell if isinstance(cell, str) else "" if pd.isna(cell) else f"{cell:.10g}"

    rows = [list(map(shown, row)) for row in table.round(4).itertuples(index=False)]
    console.print(_fitted(list(table.columns), rows, console.width))


def show_plugins(registry: Registry, console: Console) -> None:
    """Print every plugin with its distribution, needs and options, and those that are broken."""
    for kind, noun in KINDS.items():
        common = options_of(kind).model_fields
        table = _table([noun, "from", f"all take: {_options(kind, common)}" if common else ""])
        # A family such as adr@10 to adr@100 is listed once.
        families = {p.family or p: p for p in registry.installed(kind)}
        for family, plugin in families.items():
            own = [key for key in options_of(plugin).model_fields if key not in common]
            members = registry.expand(kind, family) if isinstance(family, str) else []
            about = Text((inspect.getdoc(plugin) or "").partition("\n")[0])
            for title, detail in (
                ("members", ", ".join(members)),
                ("needs", "" if members else _needs(plugin)),
                ("options", _options(plugin, own)),
            ):
                about.append(detail and f"\n{title}: {detail}", "cyan")
            name = family if isinstance(family, str) else plugin.name
            table.add_row(Text(name, "bold"), Text(str(registry.origin(plugin))), about)
        console.print(table)
    console.print(Text(f" Presets: {', '.join(presets())}"))
    for problem in registry.problems:
        console.print(Text(f" Problem: {problem}", "red"), soft_wrap=True)


def _table(header: Iterable[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    return table


def _fitted(header: list[str], rows: list[list[str]], width: int) -> Table:
    """Drop columns from the right until the table fits. The CSV has them all."""
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    count = max(4, sum(sum(widths[: end + 1]) <= width for end in range(len(widths))))
    table = _table(header[:count])
    for row in rows:
        table.add_row(*map(Text, row[:count]))
    return table


def _number(value: Any, digits: int = 4) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}f}"


def _with_spread(row: "pd.Series[Any]", metric: str) -> str:
    return " ± ".join(filter(None, (_number(row[metric]), _number(row[f"{metric}_std"]))))


def _needs(plugin: type[Plugin]) -> str:
    declared = [
        getattr(plugin, key, ()) for key in ("needs", "members", "fit_needs", "train_needs")
    ]
    needs, members, to_fit, on_train = (
        ", ".join(sorted(names)) if isinstance(names, Iterable) else "by its options"
        for names in declared
    )
    parts = (needs, members and f"scores of {members}", to_fit and f"to fit: {to_fit}")
    return "; ".join(filter(None, (*parts, on_train and f"on train: {on_train}")))


def _options(plugin: type[Plugin], keys: Iterable[str]) -> str:
    def shown(key: str) -> str:
        value = getattr(plugin, key)
        if value is None or isinstance(value, Settings):
            return key
        return f"{key}={value.name if isinstance(value, Choice) else value}"

    return ", ".join(map(shown, keys))
