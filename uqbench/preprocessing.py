"""From stored pixels to what a network expects, explicitly and on the device."""

from typing import Annotated, Literal, NamedTuple, Self

import torch
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator
from torch import Tensor, nn

from uqbench.errors import InputError
from uqbench.settings import Settings

MAX_SIDE = 8192
_LUMA = (0.299, 0.587, 0.114)

Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Size = Annotated[tuple[Side, Side], BeforeValidator(lambda v: (v, v) if isinstance(v, int) else v)]
_AS_TUPLE = BeforeValidator(lambda v: (v,) if isinstance(v, int | float) else v)
Mean = Annotated[tuple[float, ...], _AS_TUPLE, Field(min_length=1)]
Std = Annotated[tuple[PositiveFloat, ...], _AS_TUPLE, Field(min_length=1)]
Crop = Annotated[float, Field(ge=0.1, le=1)]
Interpolation = Literal["bilinear", "bicubic"]


class Shape(NamedTuple):
    """The shape of one image."""

    channels: int
    height: int
    width: int

    def within(self, smallest: int, largest: int) -> tuple[int, int]:
        """Scale the size so that its shorter side lies between two limits."""
        shorter = min(self.height, self.width)
        scale = min(max(shorter, smallest), largest) / shorter
        return round(self.height * scale), round(self.width * scale)


class Preprocessing(Settings):
    """Resize, centre-crop to `size`, then normalise values that lie in [0, 1]."""

    size: Size
    channels: int
    mean: Mean = (0.0,)
    std: Std = (1.0,)
    crop: Crop = 1.0
    """The share of the resized image that `size` keeps: 0.875 is "resize to 256, crop 224"."""
    squash: bool = False
    """Resize each side on its own, instead of keeping the aspect ratio and cropping."""
    interpolation: Interpolation = "bilinear"

    @model_validator(mode="after")
    def _one_value_per_channel(self) -> Self:
        if not {len(self.mean), len(self.std)} <= {1, self.channels}:
            raise ValueError(f"mean and std need 1 value or {self.channels}, one per channel")
        return self

    @property
    def shape(self) -> Shape:
        """The shape that the network sees."""
        return Shape(self.channels, *self.size)

    @property
    def frame(self) -> tuple[int, int]:
        """The size that an image is resized to cover, before the crop."""
        return int(self.size[0] / self.crop), int(self.size[1] / self.crop)

    def resized(self, height: int, width: int) -> tuple[int, int]:
        """Return the size of an image after the resize, rounded as torchvision does."""
        tall, wide = self.frame
        if self.squash:
            return tall, wide
        if height * wide <= width * tall:
            return tall, width * tall // height
        return height * wide // width, wide

    def corner(self, height: int, width: int) -> tuple[int, int]:
        """Return the top and left of the centre crop of a resized image."""
        return round((height - self.size[0]) / 2), round((width - self.size[1]) / 2)


class Preprocess(nn.Module):
    """Applies a `Preprocessing` to a batch. It is differentiable."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Preprocessing) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("mean", torch.tensor(settings.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(settings.std).view(-1, 1, 1), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map N x C x H x W values in [0, 1] to the network's input."""
        settings = self.settings
        size = settings.resized(*inputs.shape[2:])
        if size != inputs.shape[2:]:
            shrinks = size[0] < inputs.shape[2] or size[1] < inputs.shape[3]
            # The antialiased bicubic kernel is Pillow's, which pretrained models were fed by.
            antialias = shrinks or settings.interpolation == "bicubic"
            inputs = nn.functional.interpolate(
                inputs, size, mode=settings.interpolation, antialias=antialias
            )
        (top, left), (height, width) = settings.corner(*size), settings.size
        inputs = inputs[..., top : top + height, left : left + width]
        return (_with_channels(inputs, settings.channels) - self.mean) / self.std


def _with_channels(inputs: Tensor, channels: int) -> Tensor:
    if inputs.shape[1] in {1, channels}:
        return inputs.expand(-1, channels, -1, -1)
    if (inputs.shape[1], channels) == (len(_LUMA), 1):
        return (inputs * inputs.new_tensor(_LUMA).view(-1, 1, 1)).sum(1, keepdim=True)
    raise InputError(f"the images have {inputs.shape[1]} channels, but the model takes {channels}")
