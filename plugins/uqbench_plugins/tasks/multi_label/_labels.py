"""Turn labels into N x K marks: 1 for present, 0 for absent, and -1 for unknown."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from uqbench import Data, InputError, Misreading, Split

from ..._shared.label_losses import UNKNOWN
from .._names import NAN, all_numbers, as_written, is_number, lookup

SINGLE = {"name": "classification"}
SEVERAL = {"exclusive": False}
_BOX, _CATEGORY = 6, 4
_NEARLY_ALL = 0.9


def not_among(classes: Sequence[str]) -> str:
    """End an error about a name."""
    shown = classes if len(classes) <= 6 else [*classes[:4], "...", classes[-1]]
    return f"which is not among the labels ({', '.join(shown)})"


def marked(data: Data, void: Sequence[str], threshold: float | None) -> Data:
    """Read every split's labels, and leave out the samples of which nothing is known."""
    data = _as_matrices(data)
    splits, notes = dict(data.splits), list(data.notes)
    for role, split in data.labelled.items():
        marks = _marks(split, void, threshold, f"the {role} split")
        known = (marks != UNKNOWN).any(1)
        if not known.any():
            raise InputError(f"task.void leaves no label in the {role} split")
        splits[role] = replace(split, labels=marks)
        if not known.all():
            splits[role] = splits[role].take(split.rows()[known])
            notes.append(f"Left out of {role}, since no label is known: {int((~known).sum()):,}.")
        if count := int((splits[role].labels == UNKNOWN).sum()):
            notes.append(f"Labels in {role} that are unknown, and count for nothing: {count:,}.")
    return replace(data, splits=splits, notes=notes)


def require_several(data: Data) -> None:
    """Refuse labels that are those of single-label data."""
    counts = torch.cat([(split.labels == 1).sum(1) for split in data.labelled.values()])
    if counts.max() == 1 and counts.float().mean() > _NEARLY_ALL:
        cause = "this is single-label data, since no sample has more than one label"
        raise Misreading(cause, SINGLE, SEVERAL).refusal("the labels")


def outputs_named(names: Sequence[str], classes: Sequence[str]) -> list[str | int] | None:
    """Return the data's label for each output, if the model's own names are mostly those."""
    found = [] if all_numbers(classes) else lookup(names, classes)
    lacking = [name for number, name in enumerate(classes) if number not in found]
    if 2 * len(lacking) > len(classes):
        return None
    if lacking:
        raise InputError(
            f"the model has no output named {lacking[0]!r}. List each output's label with "
            '--set task.classes=[...], or "" to leave it out'
        )
    return [classes[number] if number >= 0 else "" for number in found]


def in_order_of(data: Data, outputs: Sequence[str]) -> Data:
    """Keep the labels that `outputs` name, in that order. Unnamed labels take the names."""
    names = [name for name in outputs if name]
    columns = lookup(names, data.classes)
    if all_numbers(data.classes) and -1 in columns and len(names) == len(data.classes):
        columns = list(range(len(names)))
    elif -1 in columns:
        stranger = names[columns.index(-1)]
        raise InputError(f"task.classes lists {stranger!r}, {not_among(data.classes)}")
    else:
        names = [data.classes[number] for number in columns]
    if len(set(names)) < max(2, len(names)):
        raise InputError("task.classes must list at least two labels, and each only once")
    left = len(data.classes) - len(names)
    notes = [f"Labels that task.classes does not list, and that are left out: {left}."] * bool(left)
    data = data.relabelled(lambda labels: labels[:, columns].contiguous())
    return replace(data, classes=names, notes=[*data.notes, *notes])


def _as_matrices(data: Data) -> Data:
    first = next(iter(data.labelled.values())).labels
    if first.ndim == 3 and first.shape[2] == _BOX and data.classes:
        # A category counts if the image has a box of it. Unused IDs have no name.
        used = torch.tensor([number for number, name in enumerate(data.classes) if name])
        data = data.relabelled(lambda boxes: _categories(boxes, len(data.classes))[:, used])
        return replace(data, classes=[name for name in data.classes if name])
    if first.ndim == 1 and len(data.classes) > 1:
        return data.relabelled(lambda labels: _one_hot(labels, len(data.classes)))
    if first.ndim != 2 or first.shape[1] < 2 or not data.classes:
        raise InputError(
            "multi-label needs `labels` of N x classes, with at least two classes; "
            "for other labels, choose the task with --task"
        )
    return data


def _categories(boxes: Tensor, count: int) -> Tensor:
    # Rows are padded with the category -1.
    marks = torch.zeros(len(boxes), count + 1, dtype=torch.int8)
    return marks.scatter_(1, boxes[..., _CATEGORY].long() + 1, 1)[:, 1:]


def _one_hot(labels: Tensor, count: int) -> Tensor:
    return one_hot(labels.clamp(min=0), count).to(torch.int8).where(labels[:, None] >= 0, UNKNOWN)


def _marks(split: Split, void: Sequence[str], threshold: float | None, where: str) -> Tensor:
    values = split.labels
    unknown = torch.isin(values, torch.tensor([int(one) for one in void if is_number(one)]))
    unknown |= values.isnan() & (NAN in void)
    odd = ~unknown & (values.isnan() if threshold is not None else (values != 0) & (values != 1))
    if odd.any():
        row = int(odd.any(1).int().argmax())
        raise _fault(values, values[odd], void, f"{where}, as in {split.ids[row]}")
    present = values >= (1 if threshold is None else threshold)
    return present.to(torch.int8).masked_fill(unknown, UNKNOWN)


def _fault(values: Tensor, odd: Tensor, void: Sequence[str], where: str) -> InputError:
    """Say what labels that are neither 0 nor 1 seem to be."""
    halfway, listed = {"label_threshold": 0.5}, list(map(as_written, void))
    if odd.isnan().any():
        cause = "an empty or NaN label is unknown (if it means absent, write 0 for it)"
        return Misreading(cause, {"void": [*listed, NAN]}, {}).refusal(where)
    if (odd == -1).all() and not (values == 0).any():
        return Misreading("-1 means absent", halfway, {"void": [*listed, -1]}).refusal(where)
    if (odd == odd[0]).all() and odd[0] % 1 == 0 and not 0 < odd[0] < values.shape[1]:
        mark = int(odd[0])
        unknown = {"void": [*listed, mark]}
        cause = f"{mark} marks a label that is unknown"
        return Misreading(cause, unknown, halfway if mark < 0 else {}).refusal(where)
    if odd.min() < 0 or odd.max() > 1:
        return InputError(
            f"{where}: a label is {float(odd[0]):g}, and not 0 or 1. Lists of class numbers must "
            "be saved as a column of 0 and 1 for each class. For counts of votes, say how many "
            "make a label present with --set task.label_threshold=N"
        )
    if ((values.sum(1) - 1).abs() < 0.02).all():
        return InputError(
            f"{where}: the labels add up to 1, so they seem to be soft labels of one class per "
            "image. If so, save them as soft_labels beside each image's class, and leave --task "
            "out. If not, add --set task.label_threshold=0.5"
        )
    cause = "the labels are soft, and those from 0.5 up are to count as present"
    return Misreading(cause, halfway, {}).refusal(where)
