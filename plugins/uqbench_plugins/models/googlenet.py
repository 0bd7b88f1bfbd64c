"""GoogLeNet."""

from typing import Annotated, Any

from pydantic import Field
from torch import nn

from uqbench import Model, Shape, hookimpl

from ._torchvision import TorchvisionModel


class GoogLeNet(TorchvisionModel):
    """GoogLeNet with batch normalisation and no auxiliary heads: the MetaErr paper's base model.

    Szegedy et al., "Going Deeper with Convolutions", 2015.
    """

    name = "googlenet"
    citation = "Szegedy et al. 2015, arXiv:1409.4842"

    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2

    def usual_preprocessing(self, shape: Shape) -> dict[str, Any]:
        # The ImageNet weights were trained on inputs in [-1, 1].
        scale = {"mean": 0.5, "std": 0.5} if self.pretrained else {}
        return super().usual_preprocessing(shape) | scale

    def layers(self, shape: Shape, outputs: int) -> nn.Sequential:
        return self.architecture(outputs, dropout=self.dropout, aux_logits=False, init_weights=True)


@hookimpl
def uqbench_models() -> list[type[Model]]:
    return [GoogLeNet]
