"""Scores of a whole segmentation, from its pixels' probabilities."""

import torch
from torch import Tensor

from uqbench import Batch, Scorer, hookimpl

from ._uncertainty import entropy


class _OfPixels(Scorer):
    tasks = frozenset({"segmentation"})
    needs = frozenset({"pixel_probs"})


class PixelConfidence(_OfPixels):
    """The model's own confidence: the pixels' mean probability of their predicted class."""

    name = "pixel-confidence"

    def score(self, batch: Batch) -> Tensor:
        probs: Tensor = batch.pixel_probs
        return probs.amax(1).mean((1, 2))


class PixelEntropy(_OfPixels):
    """Minus the mean entropy of the pixels."""

    name = "pixel-entropy"

    def score(self, batch: Batch) -> Tensor:
        return -entropy(batch.pixel_probs.movedim(1, -1)).mean((1, 2))


class PixelInformation(_OfPixels):
    """Minus the pixels' mean mutual information, over dropout passes or an ensemble's members."""

    name = "pixel-information"
    needs = frozenset({"samples"})

    sampler: str = ""

    def score(self, batch: Batch) -> Tensor:
        def information(samples: Tensor) -> Tensor:
            probs = samples.softmax(1).movedim(1, -1)
            return (entropy(probs.mean(0)) - entropy(probs).mean(0)).mean()

        return -torch.stack([information(samples) for samples in batch.samples])


class SoftDice(_OfPixels):
    """The Dice score of the prediction against its own probabilities, over the predicted classes.

    Borges, Pacheco and Silva, "Soft Dice Confidence: A Near-Optimal Confidence Estimator for
    Selective Prediction in Semantic Segmentation", 2024.
    """

    name = "soft-dice"
    citation = "Borges, Pacheco and Silva 2024"

    def score(self, batch: Batch) -> Tensor:
        probs: Tensor = batch.pixel_probs.flatten(2)
        # On CUDA the order of these sums would vary, and in float32 a million terms drift.
        confidence, predicted = (part.cpu() for part in probs.max(1))
        confidence = confidence.double()
        sizes, shared = (
            confidence.new_zeros(probs.shape[:2]).scatter_add_(1, predicted, values).to(probs)
            for values in (torch.ones_like(confidence), confidence)
        )
        return (2 * shared / (sizes + probs.sum(2))).where(sizes > 0, torch.nan).nanmean(1)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [PixelConfidence, PixelEntropy, PixelInformation, SoftDice]
