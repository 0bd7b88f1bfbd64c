"""Generated data for the offline presets of the tasks besides classification."""

import math
from pathlib import Path
from typing import Literal

import torch

from uqbench import ArrayImages, Data, Dataset, Split, hookimpl, numbered

_SIDE = 32
_OBJECTS = 3


class Sine(Dataset):
    """y = sin x with noise that grows with x. Training sees [-pi, pi], and test twice that range.

    After Figure 2 of Valdenegro-Toro 2021. Each x is an image of one pixel.
    """

    name = "sine"

    def keys(self) -> set[str]:
        return {"images", "targets"}

    def load(self, root: Path) -> Data:
        stream, splits = torch.Generator().manual_seed(0), {}
        for role, count in {"train": 400, "probe": 300, "calibration": 300, "test": 1000}.items():
            reach = math.pi * (1 if role == "train" else 2)
            x = reach * (2 * torch.rand(count, generator=stream) - 1)
            noise = 0.05 + 0.2 * (x / math.pi).clamp(-1, 1).add(1) / 2
            y = x.sin() + noise * torch.randn(count, generator=stream)
            pixels = ArrayImages((0.5 + x / (4 * math.pi)).view(-1, 1, 1, 1))
            shown = {"input": x, "seen": (x.abs() <= math.pi).float()}
            splits[role] = Split(numbered(role, count), y.double(), pixels, saved=shown)
        return Data(splits)


class Shapes(Dataset):
    """Up to three red, green or blue rectangles, under noise that differs from image to image."""

    name = "shapes"
    public = True

    labels: Literal["masks", "boxes", "tags"] = "masks"
    """The `tags` of an image are the colours that show in it."""

    def keys(self) -> set[str]:
        return {"images", self.labels}

    def load(self, root: Path) -> Data:
        stream, count = torch.Generator().manual_seed(0), 1500
        sides = torch.randint(6, 13, (count, _OBJECTS, 2), generator=stream)
        corners = (torch.rand(sides.shape, generator=stream) * (_SIDE - sides)).long()
        kinds = torch.randint(4, (count, _OBJECTS), generator=stream)
        places = torch.arange(_SIDE)
        within = (places >= corners[..., None]) & (places < (corners + sides)[..., None])
        masks = torch.zeros(count, _SIDE, _SIDE, dtype=torch.uint8)
        for number in range(_OBJECTS):
            covered = within[:, number, 1, :, None] & within[:, number, 0, None, :]
            kind = kinds[:, number, None, None].byte()
            masks = torch.where(covered & (kind > 0), kind, masks)
        colours = (masks[:, None] == torch.arange(1, 4).view(3, 1, 1)).float()
        level = 0.05 + 0.45 * torch.rand(count, 1, 1, 1, generator=stream)
        pixels = 0.3 + 0.3 * colours + level * torch.randn(colours.shape, generator=stream)
        categories = kinds.where(kinds > 0, -1)[..., None]
        boxes = torch.cat([corners / _SIDE, sides / _SIDE, categories, 0 * categories], 2)
        images = ArrayImages((255 * pixels.clamp(0, 1)).round().byte())
        labels = {"masks": masks, "boxes": boxes, "tags": colours.amax((2, 3))}[self.labels]
        classes = ["background"] * (self.labels != "tags") + ["red", "green", "blue"]
        return Data({"all": Split(numbered("shapes", count), labels, images)}, classes)


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Sine, Shapes]
