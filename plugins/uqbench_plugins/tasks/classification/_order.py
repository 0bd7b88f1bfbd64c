"""Find outputs that stand for other classes than their numbers say."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from uqbench import DataError, Misreading

from .._common import beats
from .._names import all_numbers, as_written, in_order

_MOST_MOVED = 5000


def of_order(
    kept: Mapping[str, Tensor], names: Sequence[str], void: Sequence[str] | None
) -> Iterator[Misreading]:
    """Offer other classes for the outputs. `names` are the labels as the data writes them."""
    if not names:
        return
    labels, outputs = kept["labels"], kept.get("largest", kept["predictions"])
    width, sure = max(len(names), int(outputs.max()) + 1), kept.get("confidence")
    if all_numbers(names) and list(names) == in_order(names):
        yield from _of_offset(outputs, labels, sure, width, void)
    names = [*names, *(f"output {number}" for number in range(len(names), width))]
    as_text = torch.tensor(sorted(range(width), key=names.__getitem__))
    for order in (as_text, *([torch.tensor([1, 0])] if width == 2 else [])):
        if losses := evidence(outputs, order[outputs], labels, sure):
            yield _reordered(names, order, losses)
    # A file's predicted labels say what its columns mean, however weak the model is.
    for wanted, confidence in ((kept["predictions"], None), (labels, sure)):
        order = _best_order(outputs, wanted, width)
        if order.equal(torch.arange(width)) or not _in_proportion(order[outputs], wanted, width):
            continue
        if losses := evidence(outputs, _out_of_fold(outputs, wanted, width), wanted, confidence):
            yield _reordered(names, order, losses)
            return
    _require_related(outputs, kept["predictions"], labels)


def _require_related(outputs: Tensor, predictions: Tensor, labels: Tensor) -> None:
    """Refuse outputs that know nothing of the good predictions that were saved with them."""
    chance = guessing(outputs, predictions).mean()
    unrelated = (outputs != predictions).double().mean() > 0.9 * chance > 0.3
    if unrelated and len(labels) >= 100 and (predictions != labels).double().mean() < chance / 2:
        raise DataError(
            "the largest outputs have nothing to do with the predicted labels beside them. Each "
            "column must belong to one class: top-k values, or rows in another order, do not"
        )


def _of_offset(
    outputs: Tensor, labels: Tensor, sure: Tensor | None, width: int, void: Sequence[str] | None
) -> Iterator[Misreading]:
    if labels.max() + 1 < width and (losses := evidence(outputs, outputs - 1, labels, sure)):
        yield counted_from_elsewhere(1, losses)
    rest = labels > 0
    losses = evidence(
        outputs[rest], outputs[rest] + 1, labels[rest], None if sure is None else sure[rest]
    )
    if losses and rest.all():
        yield counted_from_elsewhere(-1, losses)
    # Where the label 0 has the last output to itself, the classes are merely rotated.
    elif losses and (outputs[~rest] == labels.max()).double().mean() < 1 / 4:
        yield from_one_with_void(void, losses)


def from_one_with_void(
    void: Sequence[str] | None, losses: tuple[Tensor, ...] | None = None
) -> Misreading:
    """Say that the label 0 is no class."""
    cause = "the classes count from 1, and the label 0 marks samples that have none"
    instead = {"void": [*map(as_written, void or ()), 0], "label_offset": -1}
    return Misreading(cause, instead, {"label_offset": 0}, losses)


def likeliest_order(outputs: Tensor, labels: Tensor, width: int) -> Tensor:
    """Return the class of each output: its own number, unless another order fits far better."""
    better = beats(_out_of_fold(outputs, labels, width) == labels, outputs == labels, 3, 0)
    return _best_order(outputs, labels, width) if better else torch.arange(width)


def counted_from_elsewhere(offset: int, losses: tuple[Tensor, ...] | None = None) -> Misreading:
    """Say that the labels and the outputs are one apart."""
    cause = f"the labels count from one {'higher' if offset < 0 else 'lower'} than the outputs"
    return Misreading(cause, {"label_offset": offset}, {"label_offset": 0}, losses)


def guessing(predictions: Tensor, labels: Tensor) -> Tensor:
    """Return the expected loss of each label against the prediction for a random sample."""
    counts = predictions.clamp(min=0).bincount(minlength=int(labels.max()) + 1)
    return 1 - counts[labels] / len(labels)


def _reordered(names: Sequence[str], order: Tensor, losses: tuple[Tensor, ...]) -> Misreading:
    first = int((order != torch.arange(len(order))).int().argmax())
    cause = (
        f"the outputs are in another order than the classes: output {first} means "
        f"{names[int(order[first])]}, not {names[first]}"
    )
    listed = list(map(as_written, names))
    instead = [listed[number] for number in order.tolist()]
    return Misreading(cause, {"classes": instead}, {"classes": listed}, losses)


def evidence(
    as_read: Tensor, other: Tensor, labels: Tensor, confidence: Tensor | None
) -> tuple[Tensor, ...] | None:
    """Return the losses where two readings differ, if the other is like a trained model's."""
    rows = as_read != other
    before, after = (as_read != labels)[rows], (other != labels)[rows]
    if not rows.any() or (~after).sum() < 2 * (~before).sum():
        return None
    accuracy, floor = (~after).double().mean(), 1 / max(2, len(labels.unique()))
    # An untrained network sorts images into clusters too, but is unsure of all of them.
    if confidence is not None and confidence[rows].mean() - floor < (accuracy - floor) / 2:
        return None
    return before, after, 0.85 * guessing(other[rows], labels[rows])


def _in_proportion(predictions: Tensor, labels: Tensor, width: int) -> bool:
    """A trained model predicts each class about as often as it occurs, and a random one not."""
    surplus = predictions.bincount(minlength=width) - labels.bincount(minlength=width)
    return bool(surplus.clamp(min=0).sum() <= 0.15 * len(labels) + (width * len(labels)) ** 0.5 / 2)


def _out_of_fold(outputs: Tensor, labels: Tensor, width: int) -> Tensor:
    """Renumber each half of the samples by the order that suits the other half."""
    found = outputs.clone()
    first = torch.rand(len(outputs), generator=torch.Generator().manual_seed(0)) < 1 / 2
    for half in (first, ~first):
        found[half] = _best_order(outputs[~half], labels[~half], width)[outputs[half]]
    return found


def _best_order(outputs: Tensor, labels: Tensor, width: int) -> Tensor:
    """Give each output the class that it agrees with most. Only doubtful ones may move."""
    order = torch.arange(width)
    pairs, counts = (outputs * width + labels).unique(return_counts=True)
    said, true = pairs // width, pairs % width
    own = counts.new_zeros(width).index_add_(0, said, counts * (said == true))
    # An output is beyond doubt if its class is its commonest label, or it is its class's output.
    rivals = [own.new_ones(width).scatter_reduce_(0, side, counts, "amax") for side in (said, true)]
    doubtful = own < torch.minimum(*rivals)
    among = doubtful[said] & doubtful[true]
    if among.any() and doubtful.sum() <= _MOST_MOVED:
        from scipy.optimize import linear_sum_assignment

        place, agreement = doubtful.cumsum(0) - 1, torch.eye(int(doubtful.sum())) / 2
        agreement[place[said[among]], place[true[among]]] += counts[among]
        order[doubtful] = order[doubtful][linear_sum_assignment(agreement, maximize=True)[1]]
    return order
