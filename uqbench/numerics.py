"""Arithmetic that several plugins share."""

import torch
from torch import Tensor

from uqbench.devices import precise


def log_odds(logits: Tensor, classes: Tensor) -> Tensor:
    """Return log(p / (1 - p)) of one class per row, in float64, exact where p rounds to 1."""
    logits = precise(logits)
    index = classes.to(logits.device)[:, None]
    return logits.gather(1, index)[:, 0] - logits.scatter(1, index, -torch.inf).logsumexp(1)
