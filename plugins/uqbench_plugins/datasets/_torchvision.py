"""What the datasets that torchvision downloads have in common."""

import socket
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path
from typing import Any, ClassVar

import torch

from uqbench import ArrayImages, Data, Dataset, InputError, Split, numbered

_TIMEOUT_SECONDS = 30


class TorchvisionDataset(Dataset):
    """The official train and test splits, held in memory as uint8."""

    public = True
    loader: ClassVar[str]
    """The class in `torchvision.datasets`."""

    download: bool = True

    @abstractmethod
    def instructions(self, loader: Any, root: Path) -> str:
        """Say which files to put where."""

    def arguments(self, role: str) -> dict[str, Any]:
        """Select the train or the test split."""
        return {"train": role == "train"}

    def arrays(self, source: Any) -> tuple[torch.Tensor, Any]:
        """Return the N x C x H x W pixels and the labels."""
        pixels = torch.as_tensor(source.data)
        return pixels.reshape(*pixels.shape[:3], -1).permute(0, 3, 1, 2), source.targets

    def load(self, root: Path) -> Data:
        from torchvision import datasets

        loader, splits = getattr(datasets, self.loader), {}
        for role in ("train", "test"):
            try:
                with _giving_up_on_silence():
                    source = loader(root, download=self.download, **self.arguments(role))
            except (OSError, RuntimeError, EOFError, HTTPException) as error:
                cause = " ".join(str(error).split())
                raise InputError(
                    f"{self.name} is not under {root} and was not downloaded ({cause}). "
                    f"To supply it by hand, {self.instructions(loader, root)}."
                ) from error
            pixels, labels = self.arrays(source)
            labels = torch.as_tensor(labels).long()
            splits[role] = Split(numbered(role, len(labels)), labels, ArrayImages(pixels))
        return Data(splits, classes=getattr(source, "classes", list("0123456789")))


@contextmanager
def _giving_up_on_silence() -> Iterator[None]:
    """Set a timeout for torchvision's downloads, which have none."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(before or _TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)
