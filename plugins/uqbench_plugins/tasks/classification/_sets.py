"""Judge sets of classes: N x classes truth values."""

import torch
from torch import Tensor

from uqbench import Rule


def _missed(sets: Tensor, labels: Tensor) -> Tensor:
    known = labels < sets.shape[1]
    return (~(sets.gather(1, (labels * known)[:, None])[:, 0] & known)).float()


SET_RULES = (
    Rule("set_loss", ("sets", "labels"), _missed),
    Rule("set_size", ("sets",), lambda sets: sets.sum(1, dtype=torch.int32)),
)
