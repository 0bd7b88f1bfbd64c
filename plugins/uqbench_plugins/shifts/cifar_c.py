"""The published CIFAR-10-C and CIFAR-100-C files."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from uqbench import Images, InputError, Shape, Shift, Split, hookimpl, numbered

_CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur", "motion_blur"),
    *("zoom_blur", "snow", "frost", "fog", "brightness", "contrast", "elastic_transform"),
    *("pixelate", "jpeg_compression"),
)
_ARCHIVES = {
    "cifar10-c": ("CIFAR-10-C", "https://zenodo.org/records/2535967"),
    "cifar100-c": ("CIFAR-100-C", "https://zenodo.org/records/3555552"),
}


class CifarC(Shift):
    """One of the 15 corruptions of the CIFAR test set, read from the data root.

    Hendrycks and Dietterich, "Benchmarking Neural Network Robustness to Common Corruptions and
    Perturbations", 2019.
    """

    citation = "Hendrycks and Dietterich 2019, arXiv:1903.12261"
    corruption: ClassVar[str]

    def shifted(self, test: Split, severity: int, root: Path, seed: int) -> Split:
        pixels, labels = self._read(root, self.corruption), self._read(root, "labels")
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), 32, 32, 3) or len(labels) % 5:
            raise InputError(f"the files of {self.name} are not the published ones")
        count = len(labels) // 5
        start = (severity - 1) * count
        whole = Split(
            numbered("official", count),
            torch.tensor(labels[start : start + count].astype(np.int64)),
            _Mapped(pixels, np.arange(start, start + count)),
        )
        # Where the probe was held out of test, its images must stay out of here too.
        positions = [str(name).removeprefix("test/") for name in test.ids]
        if all(position.isdecimal() and int(position) < count for position in positions):
            same = whole.take(torch.tensor(list(map(int, positions))))
            if torch.equal(same.labels, test.labels):
                return replace(test, images=same.images)
        raise InputError(
            f"{self.name} does not fit this test split: it needs the dataset "
            f"{self.family.removesuffix('-c')}, with its rows and classes in their official order"
        )

    def _read(self, root: Path, name: str) -> NDArray[Any]:
        folder, url = _ARCHIVES[self.family]
        path = root / folder / f"{name}.npy"
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)  # type: ignore[no-any-return]
        except (OSError, ValueError, EOFError) as error:
            raise InputError(
                f"{path} cannot be read ({error}); unpack {folder}.tar from {url} into {root}"
            ) from error


@dataclass(frozen=True)
class _Mapped(Images):
    """Rows of a file that stays on disk, since 75 splits would take 2 GB."""

    pixels: NDArray[np.uint8]
    rows: NDArray[np.int64]

    @property
    def shape(self) -> Shape:
        return Shape(3, 32, 32)

    @cached_property
    def digests(self) -> list[bytes]:
        return [hashlib.sha256(image).digest() for image in self.pixels[self.rows]]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, rows: torch.Tensor) -> "_Mapped":
        return _Mapped(self.pixels, self.rows[rows.numpy()])

    def read(self, rows: torch.Tensor, batch_size: int) -> Iterator[torch.Tensor]:
        for chosen in rows.split(batch_size):
            batch = torch.tensor(self.pixels[self.rows[chosen.numpy()]])
            yield batch.permute(0, 3, 1, 2).contiguous()


@hookimpl
def uqbench_shifts() -> list[type[Shift]]:
    return [
        type(
            "CifarC", (CifarC,), {"name": f"{family}/{name}", "family": family, "corruption": name}
        )
        for family in _ARCHIVES
        for name in _CORRUPTIONS
    ]
