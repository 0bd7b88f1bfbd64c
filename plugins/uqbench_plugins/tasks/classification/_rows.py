"""The content of one table of saved predictions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import InputError, Table

from ._columns import find_column
from ._names import indices, is_number
from ._values import Numbers, read_numbers


@dataclass
class Rows:
    """One table's content, with its classes still as text."""

    table: Table
    labels: NDArray[Any]
    predicted: NDArray[Any] | None
    numbers: Numbers


def read_labels(table: Table, columns: Mapping[str, str]) -> NDArray[Any]:
    if (label := find_column(table, "labels", columns)) is None:
        raise _lacking(table, "true labels", "label", "labels")
    return table.text(label)


def read_black_box(table: Table, columns: Mapping[str, str], labels: NDArray[Any]) -> Rows:
    """Beside images that have their own true labels, a bare `label` may be the prediction."""
    alike = [name for name in table.columns if re.search(r"(?i)pred|label|class|prob|logit", name)]
    only = alike == table.find(("label", "labels", "class")) and len(alike) == 1
    if only and "predictions" not in columns and not np.array_equal(table.text(alike[0]), labels):
        columns = {**columns, "predictions": alike[0]}
    return read_rows(table, columns, labels)


def read_rows(table: Table, columns: Mapping[str, str], labels: NDArray[Any]) -> Rows:
    prediction = find_column(table, "predictions", columns)
    predicted = table.text(prediction) if prediction else None
    numbers = read_numbers(table, columns, predicted)
    if predicted is None and numbers.outputs is None:
        names = "logit_0..., prob_0... or prediction"
        raise _lacking(table, "logits, probabilities or predicted labels", names, "predictions")
    for name in () if predicted is None else pd.unique(predicted):
        if re.fullmatch(r"-?\d*[.,]\d{2,}(e.*)?", name):
            row = int(np.argmax(predicted == name))
            raise table.fault(
                row,
                f"the prediction {name} is no class; call probabilities `prob`, "
                "or add --task regression",
            )
    return Rows(table, labels, predicted, numbers)


def _lacking(table: Table, what: str, names: str, role: str) -> InputError:
    return InputError(
        f"{table.source} has no {what} among its columns ({', '.join(list(table.columns)[:8])}). "
        f"Call them {names}, or choose with --set task.columns.{role}=NAME"
    )


def require_same_columns(table: Table, numbers: Numbers, test: Rows) -> None:
    ours, theirs = numbers.fields, test.numbers.fields
    widths = [
        ours[name].shape[1:] == theirs[name].shape[1:] for name in ours.keys() & theirs.keys()
    ]
    if not all(widths) or numbers.classes != test.numbers.classes:
        raise InputError(f"{table.source} and {test.table.source} have different columns")


def class_indices(
    table: Table, cells: NDArray[Any], classes: Sequence[str], what: str
) -> torch.Tensor:
    found = indices(cells, classes)
    for row in np.flatnonzero(found < 0)[:1]:
        shown = ", ".join(classes if len(classes) <= 5 else [*classes[:3], "...", classes[-1]])
        hint = (
            "If the labels count from 1, add --set task.label_offset=-1"
            if is_number(cells[row]) and what == "label"
            else "Name the outputs in order with --set task.classes=[...], or with --class-map"
        )
        raise table.fault(
            row, f"the {what} {cells[row]!r} is not among the classes ({shown}). {hint}"
        )
    return torch.from_numpy(found)
