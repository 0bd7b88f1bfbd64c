"""Conformal risk control for segmentation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from uqbench import Batch, SetMethod, hookimpl

from .._shared.pixel_sets import at_true_class

_QUANTILES = 2048


class PixelRiskControl(SetMethod):
    """Each pixel gets every class whose probability reaches a threshold.

    The threshold holds the mean share of an image's pixels whose set lacks the true class to
    1 - coverage. With two classes, these are the foreground's pixels, in the images that have any.
    Angelopoulos et al., "Conformal Risk Control", 2024.
    """

    name = "pixel-crc"
    citation = "Angelopoulos et al. 2024, arXiv:2208.02814"
    tasks = frozenset({"segmentation"})
    needs = frozenset({"pixel_probs"})
    fit_needs = frozenset({"pixel_labels"})

    def nonconformity(self, batch: Batch) -> Tensor:
        scores = torch.full((len(batch), _QUANTILES), torch.nan)
        for row, probs, labels in zip(scores, batch.pixel_probs, batch.pixel_labels, strict=True):
            own = (-at_true_class(probs, labels)).sort().values.cpu()
            if len(own) > _QUANTILES:
                # Each run of pixels counts as its worst, which errs on the safe side.
                own = own[(torch.arange(1, _QUANTILES + 1) * len(own) - 1) // _QUANTILES]
            row[: len(own)] = own
        return scores

    def predict(self, batch: Batch) -> Tensor:
        sets: Tensor = batch.pixel_probs >= -float(self.thresholds[0])
        return sets

    def as_lists(self, sets: Tensor, classes: Sequence[str]) -> list[Any]:
        """Give each image's masks as an array, classes x H x W."""
        return list(sets.cpu().numpy())


@hookimpl
def uqbench_set_methods() -> list[type[SetMethod]]:
    return [PixelRiskControl]
