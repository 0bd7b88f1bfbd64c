"""Set a table in LaTeX so that it fits a page of one or two columns."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import batched, groupby
from typing import NamedTuple

from uqbench.board.fallbacks import MARK
from uqbench.report.paper_table import DAGGER, Column, Number, Table

USUAL_WIDTH = 252.0
"""A column of an IEEE paper, in TeX's points."""
_WIDEST_OF_TWO, _GUTTER = 300, 12
_CHARACTER, _SMALL_CHARACTER, _PADDING = 4.2, 3.4, 8
"""Estimates, in points. TeX itself shrinks a table that turns out wider."""
_LEAST_SCALE, _LINES = 0.85, 54

_GREEK = "alpha beta gamma delta epsilon zeta eta theta kappa mu nu xi pi rho sigma tau phi chi psi"
_CAPITALS = "Gamma Delta Theta Pi Sigma Phi Psi Omega"
_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "-": "{-}",
    "`": r"\`{}",
    '"': r"\texttt{\char34}",
    DAGGER: r"\dag{}",
    MARK: r"\ddag{}",
    "\N{UPWARDS ARROW}": r"$\uparrow$",
    "\N{DOWNWARDS ARROW}": r"$\downarrow$",
    "\N{GREEK SMALL LETTER LAMDA}": r"$\lambda$",
}
_ESCAPES |= {
    unicodedata.lookup(f"GREEK {case} LETTER {name}"): f"$\\{name}$"
    for case, names in {"SMALL": _GREEK, "CAPITAL": _CAPITALS}.items()
    for name in names.split()
}
_FIT = r"\ifdim\wd0>\linewidth\resizebox{\linewidth}{!}{\usebox0}\else\usebox0\fi\par\smallskip"


class _Panel(NamedTuple):
    columns: Sequence[Column]
    scorers: Sequence[str]


def one_line(text: str) -> str:
    """Replace line breaks and other control characters."""
    return "".join(character if character.isprintable() else " " for character in text)


def escaped(text: str) -> str:
    """Make LaTeX print a text as it is."""
    safe = re.sub(r"--+|[^-]", lambda m: "".join(_ESCAPES.get(c, c) for c in m[0]), one_line(text))
    # The braces keep a leading [ or * from being read as part of the line break before it.
    return f"{{{safe}}}" if text.lstrip().startswith(("[", "*", "(")) else safe


def floats(table: Table, label: str, column_width: float) -> Iterator[str]:
    """Yield the lines of a table. Columns that do not fit go below, and then to further floats."""
    page = column_width if column_width > _WIDEST_OF_TWO else 2 * column_width + _GUTTER
    blocks = _blocks(table, page / _LEAST_SCALE)
    widest = max(_width(table, block) for block in blocks)
    wide = page > column_width < widest * _LEAST_SCALE
    kind, notes = "table*" if wide else "table", " ".join(table.notes)
    of_text = len(table.caption + notes) * _SMALL_CHARACTER // (page if wide else column_width)
    for number, panels in enumerate(_pages(table, blocks, max(_LINES - int(of_text), 20)), 1):
        caption = escaped(table.caption) if number == 1 else rf"Table~\ref{{{label}}}, continued."
        yield rf"\begin{{{kind}}}[tp]"
        yield rf"\caption{{{caption}}}\label{{{label}{f'-{number}' * (number > 1)}}}"
        yield r"\centering\footnotesize\setlength{\tabcolsep}{4pt}"
        for panel in panels:
            yield from _tabular(table, panel)
        yield rf"\parbox{{\linewidth}}{{\scriptsize {escaped(notes)}}}"
        yield rf"\end{{{kind}}}"


def _blocks(table: Table, room: float) -> list[list[Column]]:
    """Share out the columns among blocks that fit, with those of one split together if they do."""
    blocks: list[list[Column]] = [[]]
    for _, found in groupby(table.columns, lambda column: column.group):
        group = list(found)
        for unit in [group] if _width(table, group) <= room else map(list, batched(group, 2)):
            if blocks[-1] and _width(table, blocks[-1] + unit) > room:
                blocks.append([])
            blocks[-1] += unit
    return blocks


def _pages(table: Table, blocks: Sequence[Sequence[Column]], room: int) -> list[list[_Panel]]:
    pages: list[list[_Panel]] = []
    used, frame = room, 2 * len(table.columns[0].heading) + len(table.footer) + 1
    for block in blocks:
        scorers = [s for s in table.rows if any(s in column.numbers for column in block)]
        for some in batched(scorers, max(room - frame, 1)):
            if (used := used + frame + len(some)) > room:
                pages.append([])
                used = frame + len(some)
            pages[-1].append(_Panel(block, some))
    return pages


def _spans(columns: Sequence[Column], line: int) -> Iterator[tuple[str, int, int]]:
    """Yield each text of one line of the heading, with the columns that it starts and ends at."""
    last = line == len(columns[0].heading) - 1
    numbers = range(len(columns))
    for _, found in groupby(numbers, lambda n: n if last else columns[n].heading[: line + 1]):
        first, *others = found
        yield columns[first].heading[line], first, first + len(others) + 1


def _width(table: Table, columns: Sequence[Column]) -> float:
    def of(one: Number) -> float:
        small = len(one.spread) + 2 * bool(one.spread) + sum(len(end) + 2 for end in one.ends)
        return _CHARACTER * len(one.text) + _SMALL_CHARACTER * small

    widths = [max(map(of, column.numbers.values()), default=0) + _PADDING for column in columns]
    for line in reversed(range(len(columns[0].heading))):
        for text, start, end in _spans(columns, line):
            widths[end - 1] += max(_CHARACTER * len(text) + _PADDING - sum(widths[start:end]), 0)
    return _CHARACTER * max(map(len, [*table.rows.values(), *table.footer])) + sum(widths)


def _number(one: Number | None) -> str:
    if one is None:
        return "--"
    text = rf"$\mathbf{{{one.text}}}$" if one.bold else f"${one.text}$"
    small = rf"{{}}\pm {one.spread}" if one.spread else one.ends and f"[{', '.join(one.ends)}]"
    return rf"{text}\,{{\scriptsize${small}$}}" if small else text


def _tabular(table: Table, panel: _Panel) -> Iterator[str]:
    def row(*cells: str) -> str:
        return " & ".join(cells) + r" \\"

    def across(count: int, text: str) -> str:
        return rf"\multicolumn{{{count}}}{{c}}{{{text}}}" if count > 1 else text

    columns = panel.columns
    yield rf"\sbox0{{\begin{{tabular}}{{l{'r' * len(columns)}}}"
    yield r"\toprule"
    for line in range(len(columns[0].heading) - 1):
        spans = list(_spans(columns, line))
        yield row("", *(across(end - start, escaped(text)) for text, start, end in spans))
        yield "".join(rf"\cmidrule(lr){{{start + 2}-{end + 1}}}" for t, start, end in spans if t)
    yield row("Scorer", *(escaped(column.heading[-1]) for column in columns))
    yield r"\midrule"
    for scorer in panel.scorers:
        yield row(escaped(table.rows[scorer]), *(_number(c.numbers.get(scorer)) for c in columns))
    yield from [r"\midrule"] * bool(table.footer)
    for title, numbers in table.footer.items():
        groups = groupby(column.group for column in columns)
        cells = (across(len(list(own)), _number(numbers.get(group))) for group, own in groups)
        yield row(escaped(title), *cells)
    yield from (r"\bottomrule", r"\end{tabular}}%", _FIT)
