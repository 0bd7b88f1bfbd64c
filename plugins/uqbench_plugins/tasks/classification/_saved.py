"""Make splits out of tables of saved predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import pad

from uqbench import Data, InputError, Split, Table, is_labelled, table_split

from ._classes import find_offset, moved, name_classes, name_the_numbers, predicted_indices, remarks
from ._columns import NAMES, find_column, find_matrix
from ._names import lookup
from ._rows import Rows, class_indices, read_black_box, read_labels, read_rows, require_same_columns
from ._soft_labels import distributions
from ._values import Numbers, read_numbers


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
    notes, parts = list(known.notes if known else ()), _read_labelled(tables, known, columns)
    *_, test = parts.values()
    if not classes and (listed := find_column(test.table, "classes", columns)):
        classes = [str(name) for name in test.table.columns[listed]]
    for rows in parts.values():
        require_same_columns(rows.table, rows.numbers, test)
        name_the_numbers(rows, classes)
    names = name_classes(list(parts.values()), classes, known)
    if offset is None:
        offset = find_offset(test, names)
        if offset:
            notes.append(
                f"The labels count from another start than the outputs; {offset:+} was added."
            )
    notes += remarks(test, names, known)

    splits = {}
    for role, table in tables.items():
        if role not in parts:
            splits[role] = _unlabelled(table, role, columns, test)
            continue
        true = class_indices(table, moved(parts[role].labels, offset), names, "label")
        saved = as_fields(parts[role].numbers, predicted_indices(parts[role], names, offset))
        votes = find_matrix(table, "soft_labels", columns)
        # One column of counts is something else than votes for each class.
        if votes and (len(votes.columns) > 1 or np.ndim(table.columns[votes.columns[0]][:1]) > 1):
            saved |= distributions(table, votes, names)
        if known:
            splits[role] = replace(
                known.splits[role],
                labels=true,
                saved=_reordered(known.splits[role].saved, known.classes, names) | saved,
            )
        else:
            splits[role] = table_split(table, role, true, saved, columns)
    return Data(splits, names, class_map=known.class_map if known else None, notes=notes)


def _read_labelled(
    tables: Mapping[str, Table], known: Data | None, columns: Mapping[str, str]
) -> dict[str, Rows]:
    if known is None:
        labelled = {role: table for role, table in tables.items() if is_labelled(role)}
        return {
            role: read_rows(t, columns, read_labels(t, columns)) for role, t in labelled.items()
        }
    names = np.array(known.classes, object)
    return {
        role: read_black_box(table, columns, names[known.splits[role].labels.numpy()])
        for role, table in tables.items()
    }


def _reordered(
    votes: Mapping[str, torch.Tensor], before: Sequence[str], after: Sequence[str]
) -> dict[str, torch.Tensor]:
    """Move soft labels to the predictions' classes. One that they lack gets the padded 0."""
    return {name: pad(values, (0, 1))[:, lookup(after, before)] for name, values in votes.items()}


def _unlabelled(table: Table, role: str, columns: Mapping[str, str], test: Rows) -> Split:
    """Read an OOD set, whose labels, if it has any, mean nothing to this model."""
    if "confidence" in test.numbers.fields and not find_column(table, "confidence", columns):
        columns = {**columns, "confidence": find_column(table, "probs", columns) or "confidence"}
    numbers = read_numbers(table, columns, None)
    require_same_columns(table, numbers, test)
    return table_split(table, role, None, as_fields(numbers, None), columns)


def as_fields(numbers: Numbers, predictions: torch.Tensor | None) -> dict[str, torch.Tensor]:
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
