"""Settle how the images of a dataset reach a model."""

from dataclasses import replace

from uqbench.data import Data
from uqbench.errors import InputError
from uqbench.images import OVERSHOOT
from uqbench.model import Model
from uqbench.preprocessing import Preprocessing

_LARGEST_SIDE_WITHOUT_MODEL = 224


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
    if model and model.supplied and model.mean is None and model.std is None:
        normalised = _is_normalised(model, data, notes)
        frame = model.preprocessing(shape, prepared=True) if normalised else frame
    splits = {
        role: replace(split, images=split.images and split.images.framed(frame))
        for role, split in data.splits.items()
    }
    return frame if model else None, replace(data, splits=splits, notes=notes)


def _is_normalised(model: Model, data: Data, notes: list[str]) -> bool:
    """Tell whether the user has applied the model's preprocessing already."""
    ranges = {
        role: split.images.value_range() for role, split in data.splits.items() if split.images
    }
    signed = {role: low < -OVERSHOOT for role, (low, _) in ranges.items()}
    if other := [role for role in signed if signed[role] != signed["test"]]:
        raise InputError(
            f"of test and {other[0]}, only one holds normalised images; prepare them alike"
        )
    high = ranges["test"][1]
    if signed["test"]:
        notes.append("The images are normalised already, so they go to the model as they are.")
    elif high > 1 + OVERSHOOT:
        raise InputError(
            f"the images are floats up to {high:.3g}, but {model.title} expects [0, 1]. Store them "
            "as uint8, or set model.mean and model.std for their scale (0 and 1 change nothing)"
        )
    return signed["test"]
