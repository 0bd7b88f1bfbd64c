"""Residual networks."""

from torch import nn

from uqbench import Model, Shape, hookimpl

from ._torchvision import TorchvisionModel


class ResNet18(TorchvisionModel):
    """ResNet-18, which has no dropout.

    He et al., "Deep Residual Learning for Image Recognition", 2016.
    """

    name = "resnet18"
    citation = "He et al. 2016, arXiv:1512.03385"

    def build(self, shape: Shape, outputs: int) -> nn.Module:
        return self.architecture(outputs)


class ResNet50(ResNet18):
    """ResNet-50, the meta-model of the MetaErr paper."""

    name = "resnet50"


@hookimpl
def uqbench_models() -> list[type[Model]]:
    return [ResNet18, ResNet50]
