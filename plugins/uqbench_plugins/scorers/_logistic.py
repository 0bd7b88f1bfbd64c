"""Fit a few weights exactly."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def minimise(loss: Callable[[Tensor], Tensor], start: Sequence[float]) -> Tensor:
    """Return the float64 weights at which a smooth loss is least."""
    weights = torch.tensor(start, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=100, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        (value := loss(weights)).backward()
        return value

    with torch.enable_grad():
        optimizer.step(evaluate)
    return weights.detach()
