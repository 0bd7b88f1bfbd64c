"""The losses of an image with several labels: as observed, and as its probabilities imply."""

from typing import Literal, get_args

import numpy as np
from torch import Tensor
from torch.nn.functional import logsigmoid

from uqbench import precise

Loss = Literal["f1", "hamming", "exact", "missed"]
LOSSES: tuple[Loss, ...] = get_args(Loss)
UNKNOWN = -1
"""Among labels of 1 and 0: one that counts for nothing."""
_NODES = 32


def label_loss(kind: Loss, predictions: Tensor, labels: Tensor) -> Tensor:
    """Compare N x K predictions with their labels. The loss is 0 where it would be 0 / 0."""
    present, absent = labels == 1, labels == 0
    true, missed = present.sum(1), (present & ~predictions).sum(1)
    wrong = missed + (absent & predictions).sum(1)
    part, whole = {
        "f1": (wrong, 2 * (true - missed) + wrong),
        "hamming": (wrong, true + absent.sum(1)),
        "exact": (wrong, wrong),
        "missed": (missed, true),
    }[kind]
    return precise(part) / precise(whole).clamp(min=1)


def expected_loss(kind: Loss, predictions: Tensor, logits: Tensor) -> Tensor:
    """Return the mean of `label_loss` over labels drawn independently from their sigmoids."""
    logits = precise(logits)
    predictions = predictions.to(logits.device)
    against = logits.where(~predictions, -logits)
    if kind == "exact":
        return -logsigmoid(-against).sum(1).expm1()
    if kind == "hamming":
        return against.sigmoid().mean(1)
    # With Y true labels, 1 / (c + Y) is the integral of t^(c + Y - 1) over [0, 1], and the mean
    # of t^Y is a product over the labels. So no sum over the 2^K sets is needed.
    probs, wrong = logits.sigmoid(), against.sigmoid()
    missed, false = wrong * ~predictions, wrong * predictions * (kind == "f1")
    size, total = predictions.sum(1).double() * (kind == "f1"), logits.new_zeros(len(logits))
    for node, weight in zip(*np.polynomial.legendre.leggauss(_NODES), strict=True):
        t = float(node + 1) / 2
        factors = 1 - (1 - t) * probs
        total += weight / 2 * t**size * factors.prod(1) * ((missed + false / t) / factors).sum(1)
    return total
