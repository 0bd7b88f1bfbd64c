"""What `gate fit` prints. All text from users and plugins is shown as it is, never as markup."""

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uqbench.gate.deployed import Gate
from uqbench.gate.promise import promise_in_words
from uqbench.gate.showing import tables_to_show


def show_gate(gate: Gate, console: Console) -> None:
    """Print a gate's promise, and what it does on each split and class."""
    console.print(Text(promise_in_words(gate.record)))
    for title, frame in tables_to_show(gate, most_classes=20, widest=console.width // 7):
        console.print(Text(f"\n{title}", "bold"))
        console.print(_table(frame))
    for caution in gate.cautions:
        console.print(Text(caution, "bold yellow"))


def _table(frame: pd.DataFrame) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True, show_edge=False)
    frame = frame.reset_index(allow_duplicates=True) if frame.index.name else frame
    for title in frame.columns:
        table.add_column(Text(title), overflow="fold")
    for row in frame.round(4).itertuples(index=False):
        cells = (c if isinstance(c, str) else "" if pd.isna(c) else f"{c:.10g}" for c in row)
        table.add_row(*map(Text, cells))
    return table
