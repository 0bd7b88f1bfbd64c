"""The leaderboard as Markdown and LaTeX, with the scorers that are tied for best in bold."""

import re
from collections.abc import Iterator

from uqbench.board.cautions import near_chance
from uqbench.board.result import Result
from uqbench.report.paper_latex import USUAL_WIDTH, escaped, floats, one_line
from uqbench.report.paper_table import Choices, Number, tables

USUAL_LABEL = "tab:leaderboard"


def markdown(result: Result, choices: Choices | None = None) -> str:
    """Write each table below its caption."""

    def text(name: str) -> str:
        special = r"[\\`*_\[\]<>|&~$!]|(?<=\w)(?::(?=//)|\.(?<=www\.))"
        return re.sub(special, r"\\\g<0>", one_line(name))

    def entry(one: Number | None) -> str:
        if one is None:
            return ""
        shown = " ± ".join(filter(None, (one.text, one.spread)))
        shown += f" ({' to '.join(one.ends)})" * bool(one.ends)
        return f"**{shown}**" if one.bold else shown

    parts = [f"**{text(caution)}**" for caution in _cautions(result)]
    for table in tables(result, choices or Choices()):
        columns = table.columns
        rows = [["Scorer", *(text(", ".join(filter(None, c.heading))) for c in columns)]]
        rows += [["---", *["---:"] * len(columns)]]
        for scorer, title in table.rows.items():
            rows += [[text(title), *(entry(column.numbers.get(scorer)) for column in columns)]]
        for title, numbers in table.footer.items():
            left = dict(numbers)
            rows += [[text(title), *(entry(left.pop(column.group, None)) for column in columns)]]
        parts += [text(" ".join([table.caption, *table.notes]))]
        parts += ["\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(parts) + "\n"


def latex(
    result: Result,
    choices: Choices | None = None,
    label: str = USUAL_LABEL,
    column_width: float = USUAL_WIDTH,
) -> str:
    """Write each table as a float. A second one has `-ood` after its label."""
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    lines += [rf"\noindent\textbf{{{escaped(caution)}}}\par" for caution in _cautions(result)]
    for number, table in enumerate(tables(result, choices or Choices())):
        lines += floats(table, label + "-ood" * number, column_width)
    return "\n".join(lines) + "\n"


def _cautions(result: Result) -> Iterator[str]:
    return near_chance(result.cells, private=result.config.include_private)
