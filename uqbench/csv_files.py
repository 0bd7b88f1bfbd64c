"""Read a CSV or TSV file as people save it."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from uqbench.errors import InputError
from uqbench.table import Table, plain_name

_SEPARATORS = ",;\t| "
_LINES_SEARCHED = 50
_BLOCK_BYTES = 16 << 20


def read_csv(path: Path, expected: Collection[str]) -> Table:
    """Read every cell as text. The header is the first line with one of the `expected` names."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            lines = list(islice(file, _LINES_SEARCHED))
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    line, separator, names = _header(path, lines, expected)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]!r}")
    keys = [name or f"\0{index}" for index, name in enumerate(names)]
    ragged: list[Any] = []

    def on_ragged_row(row: Any) -> str:
        if row.text.strip(_SEPARATORS) and not row.text.startswith("# "):
            ragged.append(row)
            return "error"
        return "skip"

    try:
        cells = arrow_csv.read_csv(
            path,
            arrow_csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=line + 1, column_names=keys
            ),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
        )
    except pa.ArrowInvalid as error:
        raise InputError(f"{path}{_fault(error, ragged)}") from None
    blank = reduce(pc.and_, (pc.equal(pc.utf8_trim_whitespace(c), "") for c in _telling(cells)))
    kept = np.flatnonzero(~blank.to_numpy(zero_copy_only=False))
    cells = cells.take(kept) if len(kept) < len(cells) else cells
    columns = {name: cells[name] for name in names if name}
    if not names[0] and len(cells) and pc.all(pc.match_substring(cells[0], ".")).as_py():
        # pandas and R leave their index unnamed, and it may hold file names.
        columns.setdefault("index", cells[0])
    return Table(str(path), columns, kept + line + 2, "line", comma_is_decimal=separator == ";")


def _telling(cells: Any) -> list[Any]:
    """Enough columns to tell a blank row by, without reading a thousand logits."""
    return [*cells.columns[:8], *cells.columns[8:][-8:]]


def _header(
    path: Path, lines: Sequence[str], expected: Collection[str]
) -> tuple[int, str, list[str]]:
    """Return the header's line, the separator and the column names."""
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty")
    found = []
    for separator in _SEPARATORS:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            for line in lines
        ]
        filled = [(line, row) for line, row in enumerate(rows) if "".join(row).strip()]
        for (line, row), (_, below) in zip(filled, [*filled[1:], (0, [])], strict=False):
            names = [name.strip().removeprefix("#").strip() for name in row]
            known = sum(plain_name(name).rstrip("0123456789") in expected for name in names)
            if known and (sum(map(bool, names)) > 1 or _is_only_column(names, below)):
                # R's write.table leaves the column of row names out of the header.
                names = [""] * (len(below) == len(names) + 1 and separator != ",") + names
                found.append((separator == " ", -known, line, separator, names))
    if not found:
        raise InputError(
            f"{path} has no header with a column named "
            f"{', '.join(list(expected)[:6])} or the like. "
            f"It begins {''.join(lines).strip()[:60]!r}"
        )
    # With one column any separator fits, and a semicolon leaves decimal commas whole.
    return min(found, key=lambda one: (*one[:3], -len(one[4]), one[3] != ";"))[2:]


def _is_only_column(names: Sequence[str], below: Sequence[str]) -> bool:
    """Tell a header of one column from a one-word title, by the number beneath it."""
    return len(names) == len(below) == 1 and bool(re.fullmatch(r"[-+.,\deE%]+", below[0].strip()))


def _fault(error: Exception, ragged: Sequence[Any]) -> str:
    if ragged:
        row = ragged[0]
        return (
            f", line {row.number}: {row.actual_columns} cells under a header of "
            f"{row.expected_columns}, in {row.text[:60]!r}"
        )
    if "UTF8" in str(error):
        return " is not UTF-8 text; save it as CSV UTF-8"
    return " has no rows" if "Empty CSV" in str(error) else f" cannot be read: {error}"
