"""CIFAR-10 and CIFAR-100."""

from pathlib import Path
from typing import Any

from uqbench import Dataset, hookimpl

from ._torchvision import TorchvisionDataset


class Cifar10(TorchvisionDataset):
    """50,000 + 10,000 colour images of 32 x 32 pixels, in 10 classes."""

    name = "cifar10"
    citation = "Krizhevsky 2009, Learning Multiple Layers of Features from Tiny Images"
    loader = "CIFAR10"

    def instructions(self, loader: Any, root: Path) -> str:
        return f"unpack {loader.url} so that its files are in {root / loader.base_folder}"


class Cifar100(Cifar10):
    """50,000 + 10,000 colour images of 32 x 32 pixels, in 100 classes."""

    name = "cifar100"
    loader = "CIFAR100"


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Cifar10, Cifar100]
