"""Find the value of each class in what a model returns."""

import math
from typing import Any

import torch
from torch import Tensor

from uqbench import DataError, Misreading, Task


def class_values(output: Any) -> Tensor:
    """Find the N x classes values in a tensor, a Hugging Face output, or a tuple."""
    parts = Task.parts_of(output)
    usual: Any = parts.get("logits", parts.get(0)) if parts else output
    if is_matrix(usual):
        return torch.as_tensor(usual).reshape(len(usual), -1)
    others = [k for k, v in parts.items() if is_matrix(v)]
    if len(others) == 1:
        cause = f"the logits are part {others[0]} of what it returns"
        raise Misreading(cause, {"output_key": others[0]}, {}).refusal("the model")
    found = tuple(usual.shape) if isinstance(usual, Tensor) else type(output).__name__
    advice = f"; choose one of {others} with --set task.output_key=KEY" if others else ""
    raise DataError(f"a classifier must return logits, N x classes, but this gave {found}{advice}")


def is_matrix(value: object) -> bool:
    """Tell whether a value is a tensor with one row of numbers for each sample."""
    return isinstance(value, Tensor) and value.ndim > 0 and math.prod(value.shape[2:]) == 1
