"""Street View House Numbers."""

from pathlib import Path
from typing import Any

import torch

from uqbench import Dataset, hookimpl

from ._torchvision import TorchvisionDataset


class Svhn(TorchvisionDataset):
    """73,257 + 26,032 colour images of house-number digits, 32 x 32 pixels."""

    name = "svhn"
    citation = (
        "Netzer et al. 2011, Reading Digits in Natural Images with Unsupervised Feature Learning"
    )
    loader = "SVHN"

    def instructions(self, loader: Any, root: Path) -> str:
        urls = " and ".join(loader.split_list[role][0] for role in ("train", "test"))
        return f"put {urls} into {root}"

    def arguments(self, role: str) -> dict[str, Any]:
        return {"split": role}

    def arrays(self, source: Any) -> tuple[torch.Tensor, Any]:
        return torch.from_numpy(source.data), source.labels


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Svhn]
