"""Test-time augmentation."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor
from torch.nn.functional import pad

from uqbench import Batch, ClassScores, Scorer, Scores, hookimpl

from ._uncertainty import mean_probability

_USUAL = 1 / 32


class Tta(Scorer):
    """The mean probability of the predicted class over the image and four diagonal shifts of it.

    The options that are not set are chosen on probe, since a transform hurts a model that has
    not learnt to ignore it. With neither transform this is softmax response.
    Ayhan and Berens, "Test-time Data Augmentation for Estimation of Heteroscedastic Aleatoric
    Uncertainty in Deep Neural Networks", 2018.
    """

    name = "tta"
    citation = "Ayhan and Berens 2018"
    needs = frozenset({"inputs", "model", "log_probs", "predictions"})
    default_grid = {"shift": (0, _USUAL, 2 * _USUAL), "flip": (False, True)}  # noqa: RUF012

    shift: NonNegativeInt | Annotated[float, Field(gt=0, lt=1)] | None = _USUAL
    """In pixels, or as a share of the shorter side, which makes at least one pixel."""
    flip: bool = False
    """Mirror two of the four, or with no shift add the mirror image. It suits photographs."""

    @property
    def model_passes(self) -> int:  # type: ignore[override]
        return int(self.flip) if self.shift == 0 else 4

    def score(self, batch: Batch) -> Scores:
        views = torch.stack([batch.log_probs, *map(batch.model, self._views(batch.inputs))], 1)
        # The geometric mean tells `stack` more, as it also hears a view that is very sure.
        classes = views.log_softmax(2).mean(1).log_softmax(1)
        return ClassScores(*mean_probability(views, batch.predictions), classes)

    def _views(self, images: Tensor) -> Iterator[Tensor]:
        if self.shift == 0:
            yield from [images.flip(3)] if self.flip else []
            return
        (height, width), shift = images.shape[2:], self.shift or _USUAL
        step = max(1, int(shift * min(height, width) if shift < 1 else shift))
        padded = pad(images, (step,) * 4, mode="replicate")
        for top in (0, 2 * step):
            for left in (0, 2 * step):
                view = padded[..., top : top + height, left : left + width]
                yield view.flip(3) if self.flip and top == left else view


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Tta]
