"""Make splits out of tables of saved predictions."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import (
    MAX_CLASSES,
    Data,
    InputError,
    Split,
    Table,
    id_column,
    is_labelled,
    numbered,
    unlabelled,
)

from ._class_map import require_one_order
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
    notes, parts = list(known.notes if known else ()), {}
    for role, table in tables.items():
        if known is not None:
            labels = np.array(known.classes, object)[known.splits[role].labels.numpy()]
            parts[role] = _read_black_box(table, columns, labels)
        elif is_labelled(role):
            parts[role] = _read(table, columns, _labels(table, columns))
    *_, test = parts.values()
    if not classes and (listed := find_column(test.table, "classes", columns)):
        classes = [str(name) for name in test.table.columns[listed]]
    for rows in parts.values():
        _require_same_columns(rows.table, rows.numbers, test)
        _name_the_numbers(rows, classes)
    names = _classes(list(parts.values()), classes, known)
    if offset is None:
        offset = _offset(test, names)
        notes += [
            f"The labels count from another start than the outputs; {offset:+} was added."
        ] * abs(offset)
    notes += _remarks(test, names, known)

    splits = {}
    for role, table in tables.items():
        if role not in parts:
            splits[role] = _unlabelled(table, role, columns, test)
            continue
        true = _indices(table, _moved(parts[role].labels, offset), names, "label")
        saved = _fields(parts[role].numbers, _predictions(parts[role], names, offset))
        if known:
            splits[role] = replace(
                known.splits[role], labels=true, saved={**known.splits[role].saved, **saved}
            )
        else:
            groups = find_column(table, "groups", columns)
            splits[role] = Split(
                _ids(table, role, columns),
                true,
                None,
                table.text(groups) if groups else None,
                saved,
            )
    return Data(splits, names, class_map=known.class_map if known else None, notes=notes)


def _labels(table: Table, columns: Mapping[str, str]) -> NDArray[Any]:
    if (label := find_column(table, "labels", columns)) is None:
        raise _lacking(table, "true labels", "label", "labels")
    return table.text(label)


def _read_black_box(table: Table, columns: Mapping[str, str], labels: NDArray[Any]) -> _Rows:
    """Beside images that have their own true labels, a bare `label` may be the prediction."""
    bare = table.find(("label", "labels", "class"))
    if (
        bare
        and not find_column(table, "predictions", columns)
        and not np.array_equal(table.text(bare[0]), labels)
    ):
        if read_numbers(table, columns, table.text(bare[0])).outputs is None and not _may_predict(
            table, bare[0]
        ):
            columns = {**columns, "predictions": bare[0]}
    return _read(table, columns, labels)


def _may_predict(table: Table, besides: str) -> bool:
    return any(
        re.search(r"(?i)pred|label|class", name) for name in table.columns if name != besides
    )


def _read(table: Table, columns: Mapping[str, str], labels: NDArray[Any]) -> _Rows:
    prediction = find_column(table, "predictions", columns)
    predicted = table.text(prediction) if prediction else None
    numbers = read_numbers(table, columns, predicted)
    if predicted is None and numbers.outputs is None:
        names = "logit_0..., prob_0... or prediction"
        raise _lacking(table, "logits, probabilities or predicted labels", names, "predictions")
    for name in () if predicted is None else pd.unique(predicted):
        if re.fullmatch(r"-?\d*[.,]\d{2,}(e.*)?", name):
            row = int(np.argmax(predicted == name))
            raise table.fault(row, f"the prediction {name} is no class; call probabilities `prob`")
    return _Rows(table, labels, predicted, numbers)


def _unlabelled(table: Table, role: str, columns: Mapping[str, str], test: _Rows) -> Split:
    """Read an OOD set, whose labels, if it has any, mean nothing to this model."""
    if "confidence" in test.numbers.fields and not find_column(table, "confidence", columns):
        columns = {**columns, "confidence": find_column(table, "probs", columns) or "confidence"}
    numbers = read_numbers(table, columns, None)
    _require_same_columns(table, numbers, test)
    return replace(unlabelled(_ids(table, role, columns), None), saved=_fields(numbers, None))


def _name_the_numbers(rows: _Rows, classes: Sequence[str]) -> None:
    """Where the columns are named after classes, a given list says what the numbers mean."""
    if classes and not all_numbers(rows.numbers.classes):
        names = np.array(classes, object)
        rows.labels = names[_indices(rows.table, rows.labels, classes, "label").numpy()]
        if rows.predicted is not None:
            rows.predicted = names[
                _indices(rows.table, rows.predicted, classes, "prediction").numpy()
            ]


def _remarks(test: _Rows, names: Sequence[str], known: Data | None) -> Iterator[str]:
    """Say what was assumed, and what was left unused."""
    fields, source = test.numbers.fields, test.table.source
    if test.numbers.outputs is not None:
        if all_numbers(labels := pd.unique(test.labels)) and max(lookup(labels, names)) < 0:
            predicted, numbers = test.numbers.outputs.argmax(1), test.labels.astype(int)
            if np.mean(np.argsort(np.argsort(names))[predicted] == numbers) > np.mean(
                predicted == numbers
            ):
                raise InputError(
                    f"{source}: the labels are numbers, and fit the sorted class names better than the "
                    "order of the columns; list the classes in their order with --set task.classes=[...]"
                )
            yield "The labels are read as positions among the columns of the classes."
    elif known and not known.class_map:
        if strangers := [
            n for n, i in zip(names, lookup(names, known.classes), strict=True) if i < 0
        ]:
            yield f"Classes that the dataset lacks count as wrong: {', '.join(strangers[:5])}."
    if not fields.keys() & {"logits", "probs", "confidence"} and (
        unused := test.table.find(("score", "scores"))
    ):
        yield (
            f"The column {unused[0]} does not say what it holds. Use it with --score-column "
            f"{unused[0]}, or with --set task.columns.confidence={unused[0]} if it is a probability."
        )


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


def _require_same_columns(table: Table, numbers: Numbers, test: _Rows) -> None:
    ours, theirs = numbers.fields, test.numbers.fields
    widths = [
        ours[name].shape[1:] == theirs[name].shape[1:] for name in ours.keys() & theirs.keys()
    ]
    if not all(widths) or numbers.classes != test.numbers.classes:
        raise InputError(f"{table.source} and {test.table.source} have different columns")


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
            if is_number(cells[row]) and what == "label"
            else "Name the outputs in order with --set task.classes=[...], or with --class-map"
        )
        raise table.fault(
            row, f"the {what} {cells[row]!r} is not among the classes ({shown}). {hint}"
        )
    return torch.from_numpy(found)


def _predictions(rows: _Rows, classes: Sequence[str], offset: int) -> torch.Tensor | None:
    """Read the predicted labels, which may count as the labels do or as the outputs do."""
    predicted, outputs = rows.predicted, rows.numbers.outputs
    if predicted is None:
        return None
    if offset and outputs is not None:
        readings = (predicted, _moved(predicted, offset))
        predicted = max(
            readings, key=lambda cells: np.mean(indices(cells, classes) == outputs.argmax(1))
        )
    return _indices(rows.table, predicted, classes, "prediction")


def _fields(numbers: Numbers, predictions: torch.Tensor | None) -> dict[str, torch.Tensor]:
    fields = {name: _tensor(values) for name, values in numbers.fields.items()}
    if numbers.rounded:
        # Rounding wipes out the small probabilities, so 1 - p is truer than their sum.
        chosen = fields["probs"].argmax(1) if predictions is None else predictions
        fields["log_odds"] = fields["probs"].gather(1, chosen[:, None])[:, 0].double().logit()
    return fields if predictions is None else fields | {"predictions": predictions}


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
