"""Read several labels for each row of a table: a column for each, or a list in one cell."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench import InputError, Table

_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_WORDS |= dict.fromkeys(("", "na", "n/a", "#n/a", "<na>", "null", "none"), "nan")


def label_values(table: Table, columns: Sequence[str]) -> NDArray[np.float64]:
    """Read an array, or columns side by side. True is 1, and an empty cell is NaN."""
    if len(columns) == 1:
        return table.numbers(columns, missing=True).astype(np.float64)
    values = np.empty((len(table), len(columns)))
    for number, name in enumerate(columns):
        codes, cells = pd.factorize(_cells(table, name))
        spelt = [_WORDS.get(cell.lower(), cell).replace(",", ".") for cell in cells]
        for code, cell in enumerate(spelt):
            try:
                values[codes == code, number] = float(cell)
            except ValueError:
                row = np.argmax(codes == code)
                raise table.fault(row, f"{name} is {cells[code]!r}, not 0 or 1") from None
    return values


def label_lists(
    table: Table, name: str, classes: Collection[str] = ()
) -> tuple[NDArray[np.intp], NDArray[np.intp], list[str]]:
    """Split cells such as `cat|dog`. Return each label's row, its number, and the names."""
    cells = [cell.strip("[](){}") if cell[:1] in "[({" else cell for cell in _cells(table, name)]
    cells = [re.sub(r"^(\d+)\.0+$", r"\1", cell) for cell in cells]
    # A name may itself have a space or a comma in it.
    whole = set(cells) - set(classes)
    separator = next((one for one in "|;," if any(one in cell for cell in whole)), None)
    if (
        separator is None
        and not classes
        and not all(c.replace(" ", "").isdigit() for c in whole - {""})
    ):
        separator = "|"
    lists = [
        [word.strip().strip("'\"") for word in cell.split(separator)] if cell in whole else [cell]
        for cell in cells
    ]
    pairs = [(row, word) for row, words in enumerate(lists) for word in words if word]
    if not pairs:
        raise InputError(f"{table.source}: {name} is empty throughout")
    codes, names = pd.factorize(np.array([word for _, word in pairs], object))
    return np.array([row for row, _ in pairs]), codes, list(names)


def _cells(table: Table, name: str) -> NDArray[Any]:
    cells = pd.Series(np.asarray(table.columns[name], object))
    if len(cells) != len(table):
        raise InputError(f"{table.source}: {name} has {len(cells)} rows, not {len(table)}")
    return np.asarray(cells.where(cells.notna(), "").astype(str).str.strip(), object)
