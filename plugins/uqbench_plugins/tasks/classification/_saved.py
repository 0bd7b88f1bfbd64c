"""Make splits out of tables of saved predictions, with labels or as a gate meets them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import Data, InputError, Split, Table

from .._columns import NAMES, find_column, find_matrix
from .._common import require_roles
from .._names import all_numbers, in_order, indices, lookup
from ._class_map import in_output_order
from ._classes import (
    by_position,
    find_offset,
    moved,
    name_classes,
    name_the_numbers,
    numbering,
    predicted_indices,
    remarks,
)
from ._rows import (
    Rows,
    class_indices,
    read_black_box,
    read_labels,
    read_predicted,
    read_rows,
    require_same_columns,
)
from ._soft_labels import distributions, reordered
from ._strays import refuse_other_columns, refuse_strays
from ._values import Numbers, Reading, read_numbers


def read_saved(
    tables: Mapping[str, Table], known: Data | None, reading: Reading
) -> tuple[Data, Sequence[str], list[str] | None]:
    """Read all roles with one list of classes. `known` has the labels of a black box's images.

    Also return each label as it is written, if the outputs could be in another order, and the
    classes that the columns are named after, if those are overruled.
    """
    columns = reading.columns
    require_roles(columns, ["id", *NAMES])
    notes, parts = list(known.notes if known else ()), _read_labelled(tables, known, reading)
    *_, test = parts.values()
    for rows in parts.values():
        require_same_columns(rows.table, rows.numbers, test)
    given = _given_classes(list(parts.values()), reading)
    names = name_classes(list(parts.values()), given, known)
    _refuse_idle(test, reading)
    refuse_other_columns(test, given)
    offset = find_offset(test, names) if reading.offset is None else reading.offset
    if offset and reading.offset is None:
        notes.append(f"The labels count from another start than the outputs; {offset:+} was added.")
    notes += remarks(test, names, known)

    splits = {}
    for role, table in tables.items():
        if role not in parts:
            splits[role] = _unlabelled(table, role, reading, test, names)
            continue
        rows = parts[role]
        refuse_strays(rows, names, offset, reading.void, given=bool(given))
        true = class_indices(table, moved(rows.labels, offset), names, "label")
        true, predicted = true.masked_fill(torch.tensor(rows.void), -1), None
        if rows.predicted is not None:
            outputs = rows.numbers.outputs
            predicted = predicted_indices(table, rows.predicted, outputs, names, offset)
        saved = _as_fields(rows.numbers, predicted)
        votes = find_matrix(table, "soft_labels", columns)
        # One column of counts is something else than votes for each class.
        if votes and (len(votes.columns) > 1 or np.ndim(table.columns[votes.columns[0]][:1]) > 1):
            saved |= distributions(table, votes, names)
        if known:
            votes_known = reordered(known.splits[role].saved, known.classes, names)
            splits[role] = replace(known.splits[role], labels=true, saved=votes_known | saved)
        else:
            splits[role] = table.split(role, true, saved, columns)
    data = Data(splits, names, class_map=known.class_map if known else None, notes=notes)
    written = [str(n) for n in range(len(names))] if by_position(test, names) else names
    named = test.predicted is not None and not all_numbers(pd.unique(test.predicted))
    written = [] if named and test.numbers.outputs is None else written
    header = test.numbers.classes
    overruled = given and header != names and (len(header) == 1 or not all_numbers(header))
    return data, written, header if overruled else None


def read_inputs(
    table: Table,
    reading: Reading,
    classes: Sequence[str],
    like: Mapping[str, Sequence[int]],
    header: Sequence[str] | None,
) -> tuple[Split, Sequence[str]]:
    """Read the fields that `like` gives the shapes of. Also name each predicted number."""
    predicted = read_predicted(table, reading.columns)
    reading = _with_confidence(table, reading) if "confidence" in like else reading
    numbers = read_numbers(table, reading._replace(classes=classes), predicted, classes)
    for name in like.keys() & {"logits", "probs", "confidence", *numbers.fields}:
        found = numbers.fields.get(name)
        if found is None or list(found.shape[1:]) != list(like[name]):
            size = "".join(f" for {width} classes or features" for width in like[name][-1:])
            raise InputError(f"{table.source} is of another model: the gate needs {name}{size}")
    named, expected = numbers.classes, header or classes
    # A lone column is that of the last class.
    places = list(range(len(expected)))[-len(named) :]
    if (len(named) == 1 or not all_numbers(named)) and lookup(named, expected) != places:
        raise InputError(f"{table.source} has other classes than the gate, or in another order")

    predictions = None
    if predicted is not None and numbers.outputs is None:
        found = indices(predicted, numbering(predicted, classes))
        strangers, others = pd.factorize(predicted[found < 0])
        # A rare class may have been missing from the calibration split, but not a common one.
        if (counts := np.bincount(strangers, minlength=1)).max() > max(10, len(found) / 10):
            raise InputError(
                f"{table.source} often predicts {others[counts.argmax()]!r}, a class that the gate "
                "has never seen; number or name the classes as in the calibration data"
            )
        found[found < 0], classes = len(classes) + strangers, [*classes, *others]
        predictions = torch.from_numpy(found)
    elif predicted is not None and ("predictions" in like or not like):
        predictions = predicted_indices(table, predicted, numbers.outputs, classes)
    # A few rows cannot show whether a model's probabilities are rounded; the calibration did.
    numbers = numbers._replace(rounded="log_odds" in like) if like else numbers
    return table.split("row", None, _as_fields(numbers, predictions), reading.columns), classes


def _refuse_idle(test: Rows, reading: Reading) -> None:
    if reading.output and test.numbers.outputs is None:
        raise InputError(f"task.output has no effect: {test.table.source} has no logits or probs")
    if reading.negated and "logits" not in test.numbers.fields:
        raise InputError(f"task.negated has no effect: {test.table.source} has no logits")
    if reading.offset and not all_numbers(pd.unique(test.labels)):
        raise InputError(f"task.label_offset has no effect: {test.table.source} names its labels")


def _given_classes(parts: Sequence[Rows], reading: Reading) -> Sequence[str]:
    """Return the class of each output, as far as an option or the file's `classes` say."""
    test, classes = parts[-1], reading.classes
    outputs, labels = test.numbers.outputs, pd.unique(np.concatenate([p.labels for p in parts]))
    if reading.class_map is not None:
        width = 0 if outputs is None else outputs.shape[1]
        classes = in_output_order(reading.class_map, in_order(labels), width)
    said = bool(classes)
    if not said and (listed := find_column(test.table, "classes", reading.columns)):
        classes = [str(name) for name in test.table.columns[listed]]
    if not classes or all_numbers(test.numbers.classes):
        return classes
    if said and (all_numbers(classes) or not all_numbers(labels)):
        return classes
    for rows in parts:
        name_the_numbers(rows, classes)
    return ()


def _read_labelled(
    tables: Mapping[str, Table], known: Data | None, reading: Reading
) -> dict[str, Rows]:
    if known is None:
        return {
            role: read_rows(table, reading, read_labels(table, reading.columns, reading.void or ()))
            for role, table in tables.items()
            if Data.is_labelled(role)
        }
    names = np.array(known.classes, object)
    return {
        role: read_black_box(table, reading, names[known.splits[role].labels.numpy()])
        for role, table in tables.items()
    }


def _unlabelled(
    table: Table, role: str, reading: Reading, test: Rows, classes: Sequence[str]
) -> Split:
    """Read an OOD set, whose labels, if it has any, mean nothing to this model."""
    if "confidence" in test.numbers.fields:
        reading = _with_confidence(table, reading)
    numbers = read_numbers(table, reading, None, classes)
    require_same_columns(table, numbers, test)
    return table.split(role, None, _as_fields(numbers, None), reading.columns)


def _with_confidence(table: Table, reading: Reading) -> Reading:
    """Take a lone probability as the confidence, as it was beside the labelled rows."""
    if find_column(table, "confidence", reading.columns):
        return reading
    column = find_column(table, "probs", reading.columns)
    return reading.choosing("confidence", column or "confidence")


def _as_fields(numbers: Numbers, predictions: torch.Tensor | None) -> dict[str, torch.Tensor]:
    """Turn what was read into a split's saved fields."""
    fields = {name: _tensor(values) for name, values in numbers.fields.items()}
    if numbers.rounded:
        # Rounding wipes out the small probabilities, so 1 - p is truer than their sum.
        chosen = fields["probs"].argmax(1) if predictions is None else predictions
        fields["log_odds"] = fields["probs"].gather(1, chosen[:, None])[:, 0].double().logit()
    return fields if predictions is None else fields | {"predictions": predictions}


def _tensor(values: NDArray[Any]) -> torch.Tensor:
    usable = values.flags.writeable and values.dtype.isnative and min(values.strides) >= 0
    return torch.from_numpy(values if usable else values.astype(values.dtype.newbyteorder("=")))
