"""Make splits out of tables of saved predictions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import Data, InputError, Split, Table, id_column, numbered

from ._class_map import MAX_CLASSES, require_one_order
from ._columns import NAMES, find_column
from ._names import all_numbers, in_order, indices, is_number, likely_offset, lookup, vocabulary
from ._values import Numbers, read_numbers


@dataclass
class _Rows:
    """One table's content, with its classes still as text."""

    table: Table
    labels: NDArray[Any]
    predicted: NDArray[Any] | None
    numbers: Numbers


def read_saved(
    tables: Mapping[str, Table],
    known: Data | None,
    columns: Mapping[str, str],
    classes: Sequence[str],
    offset: int | None,
) -> Data:
    """Read all roles with one list of classes. `known` has the labels of a black box's images."""
    if unknown := columns.keys() - {*NAMES, "id"}:
        raise InputError(f"task.columns takes id, {', '.join(NAMES)}; not {min(unknown)!r}")
    parts = {}
    for role, table in tables.items():
        labels = (
            None
            if known is None
            else np.array(known.classes, object)[known.splits[role].labels.numpy()]
        )
        parts[role] = _read(table, columns, labels)
    *_, test = parts.values()
    for rows in parts.values():
        _require_same_columns(rows, test)
    if not classes and (listed := find_column(test.table, "classes", columns)):
        classes = [str(name) for name in test.table.columns[listed]]
    names = _classes(list(parts.values()), classes, known)
    notes = list(known.notes if known else ())
    if offset is None:
        offset = _offset(test, names)
        notes += [
            f"The labels count from another start than the outputs; {offset:+} was added."
        ] * abs(offset)

    if known and not known.class_map and test.numbers.outputs is None:
        strangers = [n for n, i in zip(names, lookup(names, known.classes), strict=True) if i < 0]
        if strangers:
            notes.append(
                f"Classes that the dataset lacks count as wrong: {', '.join(strangers[:5])}."
            )
    splits = {}
    for role, rows in parts.items():
        true = _indices(rows.table, _moved(rows.labels, offset), names, "label")
        saved = {name: _tensor(values) for name, values in _fields(rows, names).items()}
        if known:
            splits[role] = replace(known.splits[role], labels=true, saved=saved)
        else:
            groups = find_column(rows.table, "groups", columns)
            ids = _ids(rows.table, role, columns)
            splits[role] = Split(
                ids, true, None, rows.table.text(groups) if groups else None, saved
            )
    return Data(splits, names, class_map=known.class_map if known else None, notes=notes)


def _read(table: Table, columns: Mapping[str, str], labels: NDArray[Any] | None) -> _Rows:
    prediction = find_column(table, "predictions", columns)
    predicted = table.text(prediction) if prediction else None
    numbers = read_numbers(table, columns, predicted)
    if labels is None:
        if (label := find_column(table, "labels", columns)) is None:
            raise _lacking(table, "true labels", "label", "labels")
        labels = table.text(label)
    elif predicted is None and numbers.outputs is None:
        # Beside images that have their own true labels, a bare `label` is the black box's.
        predicted = next(map(table.text, table.find(("label", "labels", "class"))), None)
    if predicted is None and numbers.outputs is None:
        raise _lacking(
            table,
            "logits, probabilities or predicted labels",
            "logit_0..., prob_0... or prediction",
            "predictions",
        )
    for name in () if predicted is None else pd.unique(predicted):
        if re.fullmatch(r"-?\d*[.,]\d{2,}(e.*)?", name):
            row = int(np.argmax(predicted == name))
            raise table.fault(row, f"the prediction {name} is no class; call probabilities `prob`")
    return _Rows(table, labels, predicted, numbers)


def _lacking(table: Table, what: str, names: str, role: str) -> InputError:
    return InputError(
        f"{table.source} has no {what} among its columns ({', '.join(list(table.columns)[:8])}). "
        f"Call them {names}, or choose with --set task.columns.{role}=NAME"
    )


def _classes(parts: Sequence[_Rows], given: Sequence[str], known: Data | None) -> list[str]:
    """Name the classes, in the order of the outputs where there are any."""
    table, outputs, suffixes = parts[-1].table, parts[-1].numbers.outputs, parts[-1].numbers.classes
    labels = in_order(name for rows in parts for name in pd.unique(rows.labels))
    columns = [rows.predicted for rows in parts if rows.predicted is not None]
    predicted = in_order(name for column in columns for name in pd.unique(column))
    by_position = all_numbers(predicted if outputs is None else suffixes)
    if known and not given and by_position and (known.class_map or not all_numbers(known.classes)):
        require_one_order(known)
        given = known.classes
        if known.class_map:
            # A class map need not name the outputs that no folder stands for.
            width = int(predicted[-1]) + 1 if outputs is None else outputs.shape[1]
            given = [*given, *(f"output {i}" for i in range(len(given), min(width, MAX_CLASSES)))]
    if outputs is None:
        return list(given) or vocabulary(labels, predicted, table.source)
    if given and by_position:
        if len(given) != outputs.shape[1]:
            raise InputError(
                f"{table.source} has {outputs.shape[1]} outputs for {len(given)} classes"
            )
        return list(given)
    if len(suffixes) == 1:
        return _binary_classes(suffixes[0], labels, table.source)
    return suffixes or [str(index) for index in range(outputs.shape[1])]


def _binary_classes(positive: str, labels: Sequence[str], source: str) -> list[str]:
    """Name the two classes of a lone column such as `prob_dog`."""
    others = [name for name, index in zip(labels, lookup(labels, [positive]), strict=True) if index]
    if len(others) <= 1:
        return [*(others or ["0" if positive == "1" else f"not {positive}"]), positive]
    if labels == ["0", "1"] and positive.lower().startswith("pos"):
        return ["0", "1"]
    raise InputError(
        f"{source} has one output, for {positive!r}, but the labels {', '.join(others[:3])} besides"
    )


def _require_same_columns(rows: _Rows, test: _Rows) -> None:
    ours, theirs = rows.numbers.fields, test.numbers.fields
    widths = [
        ours[name].shape[1:] == theirs[name].shape[1:] for name in ours.keys() & theirs.keys()
    ]
    if not all(widths) or rows.numbers.classes != test.numbers.classes:
        raise InputError(f"{rows.table.source} and {test.table.source} have different columns")


def _offset(rows: _Rows, classes: Sequence[str]) -> int:
    """Find labels that count from 1 beside outputs that count from 0, or the reverse."""
    outputs = rows.numbers.outputs
    if not all_numbers(pd.unique(rows.labels)):
        return 0
    numbers = np.array([int(n) for n in classes] if all_numbers(classes) else range(len(classes)))
    labels = rows.labels.astype(float)
    if outputs is not None:
        predicted = numbers[outputs.argmax(1)]
    else:
        assert rows.predicted is not None
        predicted = numbers[indices(rows.predicted, classes)]
    offset = likely_offset(labels, predicted)
    only_reading = not np.isin(labels, numbers).all() and np.isin(labels + offset, numbers).all()
    if offset and not only_reading:
        raise InputError(
            f"{rows.table.source}: the labels start at {labels.min():g} and the predictions at "
            f"{predicted.min()}, and they agree far better one apart. Say which is meant with "
            f"--set task.label_offset={offset} or --set task.label_offset=0"
        )
    return offset


def _moved(labels: NDArray[Any], offset: int) -> NDArray[Any]:
    if not offset:
        return labels
    return np.array(
        [str(int(name) + offset) if is_number(name) else name for name in labels], object
    )


def _indices(table: Table, cells: NDArray[Any], classes: Sequence[str], what: str) -> torch.Tensor:
    found = indices(cells, classes)
    for row in np.flatnonzero(found < 0)[:1]:
        shown = ", ".join(classes if len(classes) <= 5 else [*classes[:3], "...", classes[-1]])
        hint = (
            "If the labels count from 1, add --set task.label_offset=-1"
            if is_number(cells[row])
            else "Name the outputs in order with --set task.classes=[...]"
        )
        raise table.fault(
            row, f"the {what} {cells[row]!r} is not among the classes ({shown}). {hint}"
        )
    return torch.from_numpy(found)


def _fields(rows: _Rows, classes: Sequence[str]) -> dict[str, Any]:
    fields: dict[str, Any] = dict(rows.numbers.fields)
    if rows.predicted is not None:
        fields["predictions"] = _indices(rows.table, rows.predicted, classes, "prediction").numpy()
    if rows.numbers.rounded:
        # Rounding wipes out the small probabilities, so 1 - p is truer than their sum.
        probs = fields["probs"]
        top = probs[np.arange(len(probs)), fields.get("predictions", probs.argmax(1))]
        fields["log_odds"] = torch.from_numpy(top).double().logit().numpy()
    return fields


def _ids(table: Table, role: str, columns: Mapping[str, str]) -> NDArray[Any]:
    """Take the IDs of the table if they tell its rows apart, and else number the rows."""
    if column := id_column(table, columns.get("id")):
        ids = table.text(column)
        if len(pd.unique(ids)) == len(ids):
            return ids
    return numbered(role, len(table))


def _tensor(values: NDArray[Any]) -> torch.Tensor:
    usable = values.flags.writeable and values.dtype.isnative and min(values.strides) >= 0
    return torch.from_numpy(values if usable else values.astype(values.dtype.newbyteorder("=")))
