"""The usual other ways to read one output for each label."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from uqbench import Misreading

from .._names import as_written
from ._labels import SEVERAL, SINGLE
from ._outputs import Output, in_unit_range

_FEWEST_VALUES, _FEWEST_UNSURE = 50, 5
_SUM_SLACK, _SURE = 0.01, 0.95


def of_values(logits: Tensor, said: Output | None) -> Iterator[Misreading]:
    """Find a softmax, and probabilities that were taken for logits."""
    squashed = said != "sigmoids" and in_unit_range(logits) and logits.numel() >= _FEWEST_VALUES
    forms = [logits.sigmoid(), logits.exp(), *([logits] if squashed else [])]
    if any(map(_is_softmax, forms)):
        cause = "the outputs are a softmax over classes that exclude each other"
        yield Misreading(cause, SINGLE, SEVERAL)
    if squashed:
        cause = "the logits are probabilities, which a second sigmoid would distort"
        yield Misreading(cause, {"output": "sigmoids"}, {"output": "logits"})


def of_order(kept: Mapping[str, Tensor], outputs: Sequence[str | int]) -> Iterator[Misreading]:
    """Try the opposite sign, and other orders of the `outputs`, if theirs is open to doubt."""
    ranks, weights = _ranks(kept["values"]), _weights(kept["labels"])
    loss, guess = against_chance(kept)
    cause = "the outputs are for the absence of each label"
    yield Misreading(cause, {"negated": True}, {"negated": False}, (loss, 2 * guess - loss, guess))
    names = [str(name) for name in outputs if name != ""]
    if not names or len(ranks) < 2:
        return
    same = torch.arange(len(names))
    by_name = torch.tensor(sorted(range(len(names)), key=names.__getitem__))
    everything, half = slice(None), slice(1, None, 2)
    # An order that is searched for is found on half of the samples, and tested on the others.
    tried = [(one, one, everything) for one in (by_name, same.roll(1), same.roll(-1), same.flip(0))]
    tried.append((_best_order(ranks[::2], weights[::2]), _best_order(ranks, weights), half))
    for order, advised, rows in tried:
        # Only the labels that move count, so that two swapped among many still show.
        moved = weights[rows] * (order != same)
        if moved.any() and not advised.equal(same):
            other = _loss(ranks[rows][:, order.argsort()], moved)
            losses = _loss(ranks[rows], moved), other, moved.abs().sum(1) / 2
            new = (as_written(names[number]) for number in advised.tolist())
            instead = {"classes": [name if name == "" else next(new) for name in outputs]}
            as_read = {"classes": [as_written(str(name)) for name in outputs]}
            yield Misreading("the outputs are in another order", instead, as_read, losses)


def against_chance(kept: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """Judge outputs by their ranks, since a threshold of 0.5 may never predict a rare label."""
    weights = _weights(kept["labels"])
    return _loss(_ranks(kept["values"]), weights), weights.abs().sum(1) / 2


def _is_softmax(probs: Tensor) -> bool:
    # Sure sigmoids of images with one label add up to 1 as well.
    unsure = int((probs.amax(1) < _SURE).sum())
    return unsure >= _FEWEST_UNSURE and bool((probs.sum(1) - 1).abs().max() < _SUM_SLACK)


def _ranks(values: Tensor) -> Tensor:
    """Return each value's place in its column, in (0, 1). Ties share theirs."""
    columns = values.T.float().contiguous()
    rising = columns.sort().values
    places = (torch.searchsorted(rising, columns, right=right) for right in (False, True))
    return torch.stack(list(places)).sum(0).T / (2 * len(values))


def _weights(labels: Tensor) -> Tensor:
    """Weigh present labels above 0 and absent ones below, each by how rare it is."""
    present, absent = labels == 1, labels == 0
    share = present.sum(0) / (present | absent).sum(0).clamp(min=1)
    return present * (1 - share) - absent * share


def _loss(ranks: Tensor, weights: Tensor) -> Tensor:
    return (weights.abs() * torch.where(weights > 0, 1 - ranks, ranks)).sum(1)


def _best_order(ranks: Tensor, weights: Tensor) -> Tensor:
    """Return the label that suits each output best. Without evidence, it keeps its own."""
    from scipy.optimize import linear_sum_assignment

    # In standard errors of a rank that has nothing to do with the label.
    fit = (ranks - 1 / 2).T @ weights * (12 / weights.square().sum(0).clamp(min=1e-9)).sqrt()
    return torch.from_numpy(linear_sum_assignment(fit + torch.eye(len(fit)), maximize=True)[1])
