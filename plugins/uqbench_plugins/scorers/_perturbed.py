"""Training on perturbed images, so that a network does not hinge on exact pixel values."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from uqbench import Supervised

_MOST_OF_ANOTHER = 0.45
"""Under half, so that an image keeps its label."""


class Perturbed(Supervised):
    """Blends half of the images with another image, and half with a random convolution of itself.

    Neither is one of the shifts that scorers are judged under. Inoue, "Data Augmentation by
    Pairing Samples", 2018; Xu et al., "Robust and Generalizable Visual Representation Learning via
    Random Convolutions", 2021.
    """

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        paired = inputs.lerp(inputs.roll(1, 0), _MOST_OF_ANOTHER * _amounts(inputs))
        patches = pad(paired, (1,) * 4, mode="replicate").unfold(2, 3, 1).unfold(3, 3, 1)
        kernels = torch.randn(len(inputs), 1, 1, 1, 3, 3, device=inputs.device) / 3
        convolved = (patches * kernels).sum((4, 5))
        return super().forward(paired.lerp(convolved, _amounts(inputs)), targets)


def _amounts(inputs: Tensor) -> Tensor:
    """Draw 0 for half of the images, and evenly from 0 to 1 for the others."""
    return (2 * torch.rand(len(inputs), 1, 1, 1, device=inputs.device) - 1).clamp(min=0)
