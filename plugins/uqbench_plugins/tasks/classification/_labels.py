"""Labels that are no output's number as they stand: void ones, and those counted from 1."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from uqbench import Data, DataError, InputError, Misreading, Table

from ..._shared.labels import is_one_hot
from .._names import MISSING, all_numbers, as_written, is_number
from ._order import counted_from_elsewhere
from ._soft_labels import votes_of, with_votes_moved

_MARKS = {"255", "999", "9999", "65535", "unlabelled", "unlabeled", "ignore", "ignored", "void"}


def marks_unlabelled(label: str) -> bool:
    """Tell a label that people give to samples that have none."""
    negative = is_number(label) and int(label) < 0
    return negative or label in MISSING or Table.plain_name(label) in _MARKS


def unlabelled_marks(
    marks: Collection[str], void: Iterable[str] | None = None, *, may_be_classes: bool = False
) -> Misreading:
    """Say that these labels mean no class, besides those that are `void` already."""
    listed = list(map(as_written, sorted({*marks, *(void or ())})))
    cause = f"the label {' or '.join(sorted(marks))} marks samples that have no label"
    return Misreading(cause, {"void": listed}, {"void": []} if may_be_classes else {})


def plus_and_minus_one() -> Misreading:
    """Say that -1 is a class, as in support vector machines."""
    return Misreading("the two classes are labelled -1 and 1", {"classes": [-1, 1]}, {"void": [-1]})


def several_labels(row: Any) -> str:
    """Say what to do about one sample's row of labels, which is not one-hot."""
    if all(value in {0, 1} for value in row):
        return (
            f"it marks {sum(row):.0f} of the {len(row)} classes. "
            "If a sample may have any number of them, add --task multi-label"
        )
    return (
        "its labels are not one-hot. If they are votes for one class, save them as soft_labels "
        "beside the class. If a sample may have several classes, add --task multi-label. "
        "If they are numbers to predict, add --task regression"
    )


def refuse_label_columns(data: Data) -> None:
    """Refuse N x classes labels. A dataset has turned them into classes if all are one-hot."""
    for split in data.labelled.values():
        if split.labels.ndim == 2 and data.classes:
            for row in np.flatnonzero(~is_one_hot(split.labels.numpy()))[:1]:
                raise InputError(f"{split.ids[row]}: {several_labels(split.labels[row].tolist())}")


def with_negative_classes(data: Data, classes: Iterable[str | int]) -> Data:
    """Number a dataset's labels in rising order, if one of the `classes` is a number below 0."""
    listed = [name for name in classes if isinstance(name, int)]
    least, by_number = min(listed, default=0), list(map(str, range(len(data.classes))))
    if least >= 0 or not _has_images(data) or list(data.classes) != by_number:
        return data
    found = [split.labels[split.labels >= least] for split in data.labelled.values()]
    numbers = torch.cat([torch.tensor(listed), *found]).unique()
    data = data.relabelled(lambda old: torch.searchsorted(numbers, old).where(old >= least, old))
    return replace(data, classes=list(map(str, numbers.tolist())))


def _has_images(data: Data) -> bool:
    return any(split.images is not None for split in data.splits.values())


def without_void(data: Data, void: Collection[str] | None) -> Data:
    """Leave out the samples with a negative label or a `void` one, and count them."""
    splits, notes = dict(data.splits), list(data.notes)
    # Saved predictions have had their void labels made negative while they were read.
    named = (void or ()) if _has_images(data) else ()
    dropped = torch.tensor([name in named for name in data.classes], dtype=torch.bool)
    for role, split in data.labelled.items():
        if split.labels.ndim > 1 or split.labels.is_floating_point():
            continue
        if void is None and (negative := split.labels[split.labels < 0].unique().tolist()):
            signs = split.labels.unique().tolist() == [-1, 1]
            cause = plus_and_minus_one() if signs else unlabelled_marks([*map(str, negative)])
            raise cause.refusal(f"the {role} split")
        gone = (split.labels < 0) | torch.isin(split.labels, dropped.nonzero())
        if gone.all():
            raise InputError(f"task.void leaves no sample in the {role} split")
        if gone.any():
            splits[role] = split.take(split.rows()[~gone])
            notes.append(f"Left out of {role}, since their label is void: {int(gone.sum()):,}.")
    data = replace(data, splits=splits, notes=notes)
    if not dropped.any():
        return data
    if data.labels_are_outputs:
        return _with_numbers_kept(data, dropped)
    numbers = ((~dropped).cumsum(0) - 1).masked_fill(dropped, -1)
    data = with_votes_moved(data, numbers).relabelled(lambda labels: numbers[labels])
    return replace(data, classes=[name for name in data.classes if name not in (void or ())])


def classes_left(data: Data, void: Collection[str] | None) -> Sequence[str]:
    """List the classes that a label may still have once the `void` ones are left out."""
    if not void or not _has_images(data):
        return data.classes
    return [name for name in without_void(data, void).classes if name not in void]


def _with_numbers_kept(data: Data, dropped: torch.Tensor) -> Data:
    """Numbers keep their meaning, but a void one at the end must not widen the model."""
    # Votes with more or fewer columns than the data has classes are the outputs' already.
    votes = [one for one in votes_of(data) if one.shape[1] == len(dropped)]
    width = len(dropped)
    if dropped[-1] and all_numbers(data.classes):
        used = [split.labels for split in data.splits.values()]
        used += [(one.any(0) & ~dropped).nonzero().flatten() for one in votes]
        width = int(torch.cat(used).max()) + 1
    if votes:
        numbers = torch.arange(len(dropped))
        data = with_votes_moved(data, numbers.masked_fill(dropped | (numbers >= width), -1))
    return replace(data, classes=data.classes[:width])


def with_offset(data: Data, offset: int) -> Data:
    """Add to every label."""
    data = data.relabelled(lambda labels: labels + offset)
    if (least := min(int(split.labels.min()) for split in data.splits.values())) < 0:
        raise InputError(
            f"task.label_offset={offset} makes a label {least}. If the label {least - offset} "
            f"marks samples that have none, add --set task.void={least - offset}"
        )
    # Votes with more or fewer columns than the data has classes are the outputs' already.
    if all(one.shape[1] == len(data.classes) for one in votes_of(data)):
        data = with_votes_moved(data, torch.arange(len(data.classes)) + offset)
    before = [f"output {number}" for number in range(offset)]
    classes = [*before, *data.classes[max(0, -offset) :]]
    if data.labels_are_outputs and all_numbers(data.classes):
        classes = list(map(str, range(len(classes))))
    return replace(data, classes=classes, labels_are_outputs=True)


def require_within(data: Data, width: int) -> None:
    """Refuse a label that no output stands for."""
    for role, split in data.labelled.items():
        if not (outside := split.labels >= width).any():
            continue
        found = torch.cat([one.labels for one in data.labelled.values()]).unique().tolist()
        beyond = [str(label) for label in found if label >= width]
        if found[0] > 0 and found[-1] == width:
            raise counted_from_elsewhere(-1)._replace(as_read={}).refusal(f"the {role} split")
        if marks := list(filter(marks_unlabelled, beyond)):
            raise unlabelled_marks(marks).refusal(f"the {role} split")
        if found[-1] == width:
            raise DataError(
                f"the labels run from 0 to {width}, but the model has {width} outputs. If {width} "
                f"marks samples that have no label, add --set task.void={width}. If 0 does, and "
                "the classes count from 1, add --set task.void=0 --set task.label_offset=-1"
            )
        row = int(outside.int().argmax())
        raise DataError(
            f"{split.ids[row]} has label {int(split.labels[row])}, but the model's {width} outputs "
            f"are classes 0 to {width - 1}. Name each output's label with --set task.classes=[...]"
        )
