"""What a scorer returns, and the checks that it must pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

_ROUNDING = 1e-6


class Scores(NamedTuple):
    """One score per sample, higher for more trusted, and perhaps a probability of being right."""

    score: Tensor
    probability: Tensor | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> "Scores":
        """Apply `function` to the score, and to the probability if there is one."""
        probability = self.probability
        return Scores(function(self.score), None if probability is None else function(probability))

    def take(self, rows: Tensor | slice) -> "Scores":
        """Select samples by position."""
        return self.map(lambda values: values[rows])


class ClassScores(Scores):
    """Scores with the scorer's own `log_probs` of all classes, on which sets can be built."""

    log_probs: Tensor

    def __new__(cls, score: Tensor, probability: Tensor | None, log_probs: Tensor) -> Self:
        """Keep `log_probs` out of the tuple, which unpacks as any `Scores` do."""
        scores = super().__new__(cls, score, probability)
        scores.log_probs = log_probs
        return scores

    def map(self, function: Callable[[Tensor], Tensor]) -> "ClassScores":
        """Apply `function` to all three."""
        return ClassScores(*super().map(function), function(self.log_probs))


def checked(returned: Tensor | Scores, size: int) -> Scores:
    """Copy a batch's scores to float64 on the CPU, or raise what is wrong with them."""
    scores = returned if isinstance(returned, Scores) else Scores(returned)
    score, probability = Scores(*scores).map(lambda values: per_sample(values, size))
    if probability is not None:
        if ((probability < -_ROUNDING) | (probability > 1 + _ROUNDING)).any():
            raise ValueError("it returned a probability outside [0, 1]")
        probability = probability.clamp(0, 1)
    if not isinstance(scores, ClassScores):
        return Scores(score, probability)
    log_probs = scores.log_probs.detach().to("cpu", torch.float32, copy=True)
    if log_probs.ndim != 2 or len(log_probs) != size or not (log_probs <= _ROUNDING).all():
        raise ValueError(f"its log_probs must be {size} x classes, and none above 0 or NaN")
    return ClassScores(score, probability, log_probs)


def per_sample(values: object, size: int) -> Tensor:
    """Copy one number for each of `size` samples to float64 on the CPU."""
    if not isinstance(values, Tensor | np.ndarray):
        raise TypeError(f"it returned a {type(values).__name__}, not a tensor")
    tensor = values.detach().cpu() if isinstance(values, Tensor) else torch.tensor(values.copy())
    if tensor.shape != (size,):
        raise ValueError(
            f"it returned shape {tuple(tensor.shape)} for {size} samples, not ({size},)"
        )
    if tensor.isnan().any():
        raise ValueError("it returned NaN")
    return tensor.to(torch.float64, copy=True)


def joined(pieces: Sequence[Scores]) -> Scores:
    """Concatenate the scores of several batches."""
    probabilities = [piece.probability for piece in pieces if piece.probability is not None]
    whole = torch.cat(probabilities) if len(probabilities) == len(pieces) else None
    scores = Scores(torch.cat([piece.score for piece in pieces]), whole)
    wide = [piece.log_probs for piece in pieces if isinstance(piece, ClassScores)]
    return ClassScores(*scores, torch.cat(wide)) if len(wide) == len(pieces) else scores
