"""From a model's outputs, or saved ones, to one logit for each label."""

import copy
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from uqbench import DataError, Misreading

Output = Literal["logits", "sigmoids"]
_SLACK = 1e-6
_WIDEST = 100.0
"""Stands in for an infinite logit."""


def in_unit_range(values: Tensor) -> bool:
    """Tell whether all values could be probabilities. NaN is reported elsewhere."""
    return not (values.min() < -_SLACK or values.max() > 1 + _SLACK)


def as_logits(values: Tensor, kind: Output | None, where: str) -> Tensor:
    """Undo the sigmoids, if that is what the values are said to be."""
    if kind != "sigmoids":
        return values
    if not in_unit_range(values):
        span = f"the values run from {values.min():.3g} to {values.max():.3g}"
        if values.min() >= 0:
            raise DataError(f"{where}: {span}, and are no probabilities; divide percentages by 100")
        raise Misreading(f"these are logits, since {span}", {"output": "logits"}, {}).refusal(where)
    values = values.to(torch.promote_types(values.dtype, torch.float32))
    # Clamped before the logit too, whose slope would be infinite in training.
    limits = torch.finfo(values.dtype)
    return values.clamp(torch.finfo().tiny, 1 - limits.eps / 2).logit()


def finite(logits: Tensor) -> Tensor:
    """Return float32 logits, without infinities."""
    return logits.float().nan_to_num(posinf=_WIDEST, neginf=-_WIDEST)


def rows_of(head: nn.Linear, rows: Sequence[int]) -> nn.Linear:
    """Return the head of only these outputs."""
    if len(rows) == head.out_features:
        return head
    twin = copy.deepcopy(head)
    twin.out_features = len(rows)
    for name, value in head.named_parameters(recurse=False):
        setattr(twin, name, nn.Parameter(value[list(rows)], requires_grad=False))
    return twin
