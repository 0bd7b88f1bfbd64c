"""The content of one table of saved predictions."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import InputError, Misreading, Table

from ..._shared.labels import is_one_hot
from .._columns import Matrix, find_column, find_matrix
from .._names import MISSING, NAN, all_numbers, in_order, indices
from ._labels import several_labels, unlabelled_marks
from ._values import Numbers, Reading, apart, read_numbers

_ENOUGH_ROWS = 20
_FRACTION = re.compile(r"-?\d*[.,]\d{2,}(e.*)?")


@dataclass
class Rows:
    """One table's content, with its classes still as text."""

    table: Table
    labels: NDArray[Any]
    predicted: NDArray[Any] | None
    numbers: Numbers
    void: NDArray[np.bool_]
    """The rows to leave out. Their `labels` are stand-ins."""


def read_labels(table: Table, columns: Mapping[str, str], void: Sequence[str]) -> NDArray[Any]:
    """Read one column of labels, or one-hot labels."""
    label = find_column(table, "labels", columns)
    if label and math.prod(getattr(table.columns[label], "shape", ())[1:]) == 1:
        return _with_gaps(table, label, void)
    matrix = Matrix([label], []) if label else find_matrix(table, "labels", columns)
    if matrix is None or len(matrix.suffixes) == 1:
        raise _lacking(table, "true labels", "label", "labels")
    values = table.numbers(matrix.columns)
    for row in np.flatnonzero(~is_one_hot(values) | (values.ndim != 2))[:1]:  # N x classes
        raise table.fault(row, several_labels(values[row].ravel().tolist()))
    names = matrix.suffixes or map(str, range(values.shape[1]))
    return np.asarray(np.array(list(names), object)[values.argmax(1)])


def _with_gaps(table: Table, name: str, void: Sequence[str]) -> NDArray[Any]:
    """Read an empty label as `nan`, and among numbers also NA and its like. It must be `void`."""
    try:
        labels, gaps = table.text(name), np.zeros(len(table), bool)
    except InputError:
        cells = pd.Series(np.asarray(table.columns[name], object).ravel())
        gaps = (cells.isna() | (cells.astype(str).str.strip() == "")).to_numpy()
        labels = replace(table, columns={name: np.where(gaps, "NA", cells)}).text(name)
    written = set(pd.unique(labels)) - set(void)
    if written & MISSING and all_numbers(written - MISSING):
        gaps = gaps | pd.Series(labels).isin(written & MISSING).to_numpy()
    for row in np.flatnonzero(gaps)[:1] if NAN not in void else ():
        cause = f"the samples whose {name} is empty or NaN have no label, and are to be left out"
        where = f"{table.source}, {table.unit} {table.positions[row]}"
        raise unlabelled_marks([NAN], void)._replace(cause=cause).refusal(where)
    return np.where(gaps, NAN, labels) if gaps.any() else labels


def read_black_box(table: Table, reading: Reading, labels: NDArray[Any]) -> Rows:
    """Beside images that have their own true labels, a bare `label` may be the prediction."""
    alike = [name for name in table.columns if re.search(r"(?i)pred|label|class|prob|logit", name)]
    only = alike == table.find(("label", "labels", "class")) and len(alike) == 1
    chosen = "predictions" in reading.columns
    if only and not chosen and not np.array_equal(table.text(alike[0]), labels):
        reading = reading.choosing("predictions", alike[0])
    return read_rows(table, reading, labels)


def read_predicted(table: Table, columns: Mapping[str, str]) -> NDArray[Any] | None:
    """Read the predicted labels, if there are any."""
    if (name := find_column(table, "predictions", columns)) is None:
        return None
    if math.prod(getattr(table.columns[name], "shape", ())[1:]) > 1:
        values = table.numbers([name], infinite=[-np.inf])
        role = "probs" if values.min() >= 0 and values.max() <= 1 else "logits"
        cause = f"{name} holds {role} (for numbers to predict, use --task regression)"
        raise Misreading(cause, {f"columns.{role}": name}, {}).refusal(table.source)
    return table.text(name)


def read_rows(table: Table, reading: Reading, labels: NDArray[Any]) -> Rows:
    """Read the predictions that go with these labels."""
    void = pd.Series(labels).isin(reading.void or ()).to_numpy()
    if void.any():
        labels = np.where(void, labels[void.argmin()], labels)
    predicted = read_predicted(table, reading.columns)
    seen = {*pd.unique(labels), *(() if predicted is None else pd.unique(predicted))}
    numbers = read_numbers(table, reading, predicted, reading.classes or in_order(seen))
    if predicted is None and numbers.outputs is None:
        names = "logit_0..., prob_0... or prediction"
        raise _lacking(table, "logits, probabilities or predicted labels", names, "predictions")
    for name in () if predicted is None else pd.unique(predicted):
        if _FRACTION.fullmatch(name):
            row = int(np.argmax(predicted == name))
            raise table.fault(
                row,
                f"the prediction {name} is no class; call probabilities `prob`, "
                "or add --task regression",
            )
    if predicted is not None:
        _refuse_other_confidence(table, reading, numbers, predicted, labels)
    return Rows(table, labels, predicted, numbers, void)


def _refuse_other_confidence(
    table: Table, reading: Reading, numbers: Numbers, predicted: NDArray[Any], labels: NDArray[Any]
) -> None:
    """Refuse a single value per row that does not belong to the class it was taken for."""
    classes, outputs, first = len(pd.unique(predicted)), numbers.outputs, predicted == predicted[0]
    if first.all() or len(predicted) < _ENOUGH_ROWS:
        return
    if outputs is not None:
        gap = outputs[:, -1] - outputs[:, 0]
        if outputs.shape[1] == classes == 2 and gap.min() >= 0 and not apart(gap, first):
            raise InputError(
                f"{table.source}: its outputs favour one class whatever is predicted, so they seem "
                "to be of the predicted class. Give that as a probability named `confidence`"
            )
        return
    name = find_column(table, "confidence", reading.columns)
    values = numbers.fields.get("confidence")
    if name is None or values is None or "confidence" in reading.columns:
        return
    if classes == 2 and values.min() < 0.4 and apart(values, first):
        cause = f"{name} is the probability of one class, and not of the predicted one"
        instead, as_read = {"columns.probs": name}, {"columns.confidence": name}
        raise Misreading(cause, instead, as_read).refusal(table.source)
    right = predicted == labels
    if 0 < right.mean() < 1 and np.median(values) < right.mean() / 2:
        ranks = pd.Series(values).rank(pct=True).to_numpy()
        error = (1 / right.sum() + 1 / (~right).sum()) ** 0.5 / 12**0.5
        if ranks[~right].mean() - ranks[right].mean() > 4 * error:
            raise InputError(
                f"{table.source}: {name} is low, and higher for errors, so it seems to be an "
                f"uncertainty. If so, rename it and use --score-column=-NAME. "
                f"If not, add --set task.columns.confidence={name}"
            )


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
        hint = "Name the class of each output, in order, with --set task.classes=[...]"
        if re.search(r"[|;]|^\[", cells[row]):
            hint = "If it lists several labels, add --task multi-label"
        elif _FRACTION.fullmatch(cells[row]):
            hint = "If it is a number to predict, add --task regression"
        raise table.fault(
            row, f"the {what} {cells[row]!r} is not among the classes ({shown}). {hint}"
        )
    return torch.from_numpy(found)
