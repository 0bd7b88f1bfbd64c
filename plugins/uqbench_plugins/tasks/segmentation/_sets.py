"""Judge sets of classes for each pixel: N x classes x H x W truth values."""

import torch
from torch import Tensor

from ..._shared.pixel_sets import at_true_class, first_class


def missed_pixels(sets: Tensor, labels: Tensor) -> Tensor:
    """Return the share of each image's pixels whose set lacks the true class; NaN if none count."""
    return torch.stack(
        [(one == 0).cpu().double().mean() for one in map(at_true_class, sets, labels)]
    )


def classes_per_pixel(sets: Tensor) -> Tensor:
    """With two classes, this is the share of the image that is marked as foreground."""
    return sets[:, first_class(sets.shape[1]) :].sum(1).float().mean((1, 2))
