"""Settle how the images of a dataset reach a model."""

from dataclasses import replace

import torch

from uqbench.data import Data
from uqbench.errors import InputError
from uqbench.model import Model
from uqbench.preprocessing import Preprocessing

_LARGEST_SIDE_WITHOUT_MODEL = 224
_OVERSHOOT = 0.25
"""Resizing can take values a little outside [0, 1]."""


def settle_preprocessing(model: Model | None, data: Data) -> tuple[Preprocessing | None, Data]:
    """Return the model's preprocessing, and data whose files decode to the size that it needs."""
    images = data.splits["test"].images
    if images is None:
        if model is not None:
            raise InputError("the dataset has no images to run a model on")
        return None, data
    shape, notes = images.shape, list(data.notes)
    if model is None:
        size = shape.within(1, _LARGEST_SIDE_WITHOUT_MODEL)
        frame = Preprocessing(size=size, channels=shape.channels)
    else:
        frame = model.preprocessing(shape)
    normalises = any(frame.mean) or set(frame.std) != {1}
    if model and model.supplied and normalises and model.mean is None and model.std is None:
        some = torch.linspace(0, len(images) - 1, 16).long()
        low, high = next(images.batches(some, len(some), torch.device("cpu"))).aminmax()
        if low < -_OVERSHOOT:
            frame = model.preprocessing(shape, prepared=True)
            notes.append("The images are normalised already, so they go to the model as they are.")
        elif high > 1 + _OVERSHOOT:
            raise InputError(
                f"the images are floats up to {high:.3g}, but {model.title} expects [0, 1]. "
                "Store them as uint8, or set model.mean and model.std for their scale"
            )
    splits = {
        role: replace(split, images=split.images and split.images.framed(frame))
        for role, split in data.splits.items()
    }
    return frame if model else None, replace(data, splits=splits, notes=notes)
