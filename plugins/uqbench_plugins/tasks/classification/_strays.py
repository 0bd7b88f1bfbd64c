"""Refuse labels and columns of saved predictions that fit no class, and say what may be meant."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from uqbench import InputError, Misreading

from .._names import NAN, all_numbers, as_written, in_order, indices, is_number
from ._classes import by_position, moved
from ._labels import marks_unlabelled, plus_and_minus_one, unlabelled_marks
from ._order import counted_from_elsewhere, from_one_with_void, likeliest_order
from ._rows import Rows


def refuse_strays(
    rows: Rows, classes: Sequence[str], offset: int, void: Sequence[str] | None, *, given: bool
) -> None:
    """Refuse labels that are no class, where there is a usual reason for them.

    `given` says that the user or the file listed the classes.
    """
    written, source = in_order(pd.unique(rows.labels)), rows.table.source
    if rows.numbers.outputs is None:
        # Leaving out the rows that have no label says nothing of what -1 or 255 means.
        if not given and (void is None or list(void) == [NAN]):
            _refuse_marks(rows, written, offset, void)
        return
    found = indices(moved(np.array(written, object), offset), classes)
    if not (strays := [name for name, index in zip(written, found, strict=True) if index < 0]):
        return
    width = len(classes)
    if (
        offset
        and not any(map(marks_unlabelled, strays))
        and indices(rows.labels, classes).min() >= 0
    ):
        raise InputError(
            f"{source} has the label {strays[0]}, which is no class once {offset:+} is added. "
            f"Number the labels of all files alike, or add --set task.void={strays[0]}"
        )
    if all_numbers(written) and written[0] == "1" and written[-1] == str(width) and not offset:
        raise counted_from_elsewhere(-1)._replace(as_read={}).refusal(source)
    if len(written) == width and (written == ["-1", "1"] or len(strays) > width / 2):
        labels = torch.from_numpy(indices(rows.labels, written))
        order = likeliest_order(torch.from_numpy(rows.numbers.outputs.argmax(1)), labels, width)
        listed = [as_written(written[n]) for n in order.tolist()]
        cause = f"output 0 means {listed[0]} and output 1 {listed[1]}, but nothing names them"
        raise Misreading(cause, {"classes": listed}, {}).refusal(source)
    if marks := list(filter(marks_unlabelled, strays)):
        raise unlabelled_marks(marks, void).refusal(_first_row(rows, marks[0]))
    if all_numbers(written) and strays == [str(width)] and not offset:
        gaps = rows.labels.astype(int) - rows.numbers.outputs.argmax(1)
        if np.mean(gaps == 1) > np.mean(gaps == 0):
            raise from_one_with_void(void)._replace(as_read={}).refusal(source)
        raise unlabelled_marks(strays, void).refusal(_first_row(rows, strays[0]))


def _refuse_marks(rows: Rows, written: list[str], offset: int, void: Sequence[str] | None) -> None:
    assert rows.predicted is not None
    # Any label is a class here, so only one that is never predicted can be a mark.
    said = set(pd.unique(rows.predicted))
    numbers = [int(name) for name in said if is_number(name)]
    marks = [
        name
        for name, now in zip(written, moved(np.array(written, object), offset), strict=True)
        if marks_unlabelled(name) and now not in said
        if not is_number(name) or not 0 <= int(name) <= 1.5 * max(numbers, default=0)
    ]
    if marks and written == ["-1", "1"]:
        raise plus_and_minus_one().refusal(rows.table.source)
    if marks:
        cause = unlabelled_marks(marks, void, may_be_classes=void is None)
        raise cause.refusal(_first_row(rows, marks[0]))


def _first_row(rows: Rows, label: str) -> str:
    table = rows.table
    return f"{table.source}, {table.unit} {table.positions[np.argmax(rows.labels == label)]}"


def refuse_other_columns(rows: Rows, given: Sequence[str]) -> None:
    """Refuse named columns that the labels contradict, or that a list of classes does."""
    outputs, named, table = rows.numbers.outputs, rows.numbers.classes, rows.table
    found = indices(rows.labels, named) if len(named) > 1 and not all_numbers(named) else None
    if outputs is None or found is None or found.min() < 0 or by_position(rows, named):
        return
    largest = outputs.argmax(1)
    if given and np.mean(found == largest) > np.mean(indices(rows.labels, given) == largest):
        raise InputError(
            f"{table.source}: the names of its columns fit the labels better than the order in "
            "task.classes or --class-map; leave that option out"
        )
    strangers = np.bincount(largest[~np.isin(largest, found)], minlength=1)
    if not given and strangers.max() > max(20, len(largest) / 3):
        cause = f"no label is {named[strangers.argmax()]!r}, yet its column is often the largest"
        raise InputError(
            f"{table.source}: {cause}. If it is no class, rename that column. "
            "If it is one, list the classes in order with --set task.classes=[...]"
        )
