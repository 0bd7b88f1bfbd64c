"""Collections of images that are read in batches."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from uqbench.preprocessing import Preprocessing, Shape

RESIDENT_BYTES = 2 << 30
OVERSHOOT = 0.25


def as_floats(stored: Tensor) -> Tensor:
    """Scale uint8 to [0, 1], and leave floats as they are."""
    return stored / 255 if stored.dtype == torch.uint8 else stored


class Images(ABC):
    """Images of one shape: uint8, or floats that reach the preprocessing unscaled."""

    @property
    @abstractmethod
    def shape(self) -> Shape:
        """The shape of each image in a batch."""

    @property
    @abstractmethod
    def digests(self) -> list[bytes]:
        """A hash of each image's content, for cache keys and for finding duplicates."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Tensor) -> "Images":
        """Select images by position."""

    @abstractmethod
    def read(self, rows: Tensor, batch_size: int) -> Iterator[Tensor]:
        """Yield the images at `rows` as stored, N x C x H x W."""

    def framed(self, preprocessing: Preprocessing) -> "Images":
        """Let a source that decodes files bring them to the size that a model will need."""
        return self

    def identity(self) -> object:
        """Return what a cache key must cover."""
        return self.shape, b"".join(self.digests), type(self)

    def batches(self, rows: Tensor, batch_size: int, device: torch.device) -> Iterator[Tensor]:
        """Yield float32 batches on `device`, with uint8 scaled to [0, 1]."""
        for stored in self.read(rows, batch_size):
            yield as_floats(stored.to(device))

    def value_range(self) -> tuple[float, float]:
        """Estimate the least and the greatest value from a few images, after scaling."""
        some = torch.linspace(0, len(self) - 1, min(len(self), 16)).long()
        batch = as_floats(next(self.read(some, len(some))))
        return float(batch.min()), float(batch.max())

    def in_unit_range(self) -> bool:
        """Tell whether values lie in [0, 1], but for the overshoot that resizing causes."""
        low, high = self.value_range()
        return low >= -OVERSHOOT and high <= 1 + OVERSHOOT

    def resident(self, device: torch.device) -> "Images":
        """Keep the images on `device` if they are small, for a loop that reads them often."""
        first = next(self.read(torch.arange(1), 1))
        if first.nbytes * len(self) > RESIDENT_BYTES:
            return self
        pixels = first.new_empty((len(self), *first.shape[1:]), device=device)
        batches = self.read(torch.arange(len(self)), 256)
        for target, batch in zip(pixels.split(256), batches, strict=True):
            target.copy_(batch)
        return ArrayImages(pixels)


class ArrayImages(Images):
    """Images held in one N x C x H x W tensor."""

    def __init__(self, pixels: Tensor) -> None:
        self.pixels = (pixels if pixels.dtype == torch.uint8 else pixels.float()).contiguous()

    @property
    def shape(self) -> Shape:
        return Shape(*self.pixels.shape[1:])

    @cached_property
    def digests(self) -> list[bytes]:
        return [hashlib.sha256(image).digest() for image in self.pixels.cpu().numpy()]

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: Tensor) -> "ArrayImages":
        return ArrayImages(self.pixels[rows])

    def read(self, rows: Tensor, batch_size: int) -> Iterator[Tensor]:
        for chosen in rows.to(self.pixels.device).split(batch_size):
            yield self.pixels.index_select(0, chosen)
