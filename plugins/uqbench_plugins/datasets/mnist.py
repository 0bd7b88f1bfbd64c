"""MNIST and Fashion-MNIST."""

from pathlib import Path
from typing import Any

from uqbench import Dataset, hookimpl

from ._torchvision import TorchvisionDataset


class Mnist(TorchvisionDataset):
    """60,000 + 10,000 handwritten digits of 28 x 28 pixels."""

    name = "mnist"
    citation = "LeCun et al. 1998, Gradient-Based Learning Applied to Document Recognition"
    loader = "MNIST"

    def instructions(self, loader: Any, root: Path) -> str:
        files = ", ".join(file for file, _ in loader.resources)
        return f"unzip {files} from {loader.mirrors[0]} into {root / self.loader / 'raw'}"


class FashionMnist(Mnist):
    """60,000 + 10,000 grey images of clothing, 28 x 28 pixels, in 10 classes."""

    name = "fashion-mnist"
    citation = "Xiao, Rasul and Vollgraf 2017, arXiv:1708.07747"
    loader = "FashionMNIST"


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Mnist, FashionMnist]
