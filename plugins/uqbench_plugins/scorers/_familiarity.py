"""How far a network is from the inputs on which it was seen to work."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from uqbench import precise

REMEMBERED = 1000
"""How many training images a network's features are compared with."""
_USUAL = 0.9


class Familiarity(NamedTuple):
    """The features of some training images, and how near held-out images usually come to one."""

    features: Tensor
    usual: Tensor

    @classmethod
    def fit(cls, features: Tensor, held_out: Tensor) -> Self:
        """Take as usual the distance that nine in ten held-out images stay within."""
        return cls(features, _distances(held_out, features).quantile(_USUAL))

    def of(self, features: Tensor) -> Tensor:
        """Return 1 within the usual distance, and less beyond it, by its square."""
        distances, usual = _distances(features, self.features.cpu()), self.usual.cpu()
        return torch.where(distances > usual, usual / distances, 1) ** 2


def _distances(queries: Tensor, features: Tensor) -> Tensor:
    return torch.cdist(precise(queries), precise(features)).amin(1)
