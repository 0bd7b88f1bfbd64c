"""What models that come trained have in common, and how they describe themselves."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from uqbench import InputError, Model


class ReadyModel(Model):
    """A model that is evaluated as it comes, unless `train` asks to fit it to the train split."""

    train: bool = False

    @property
    def supplied(self) -> bool:
        return self.weights is not None or not self.train


class NamedModel(ReadyModel):
    """An architecture from a library, with its published weights unless `pretrained` is off."""

    architecture: str
    pretrained: bool = True

    @property
    def title(self) -> str:
        return f"{self.name}:{self.architecture}"

    @property
    def supplied(self) -> bool:
        return self.weights is not None or (self.pretrained and not self.train)

    @property
    def outside_data(self) -> bool:
        return self.supplied or self.pretrained


def timm_preprocessing(config: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Translate a timm `pretrained_cfg`, as changed by the arguments of its training script."""
    from timm.data.config import resolve_data_config

    data = resolve_data_config(dict(arguments), pretrained_cfg=dict(config))  # type: ignore[no-untyped-call]
    if data["crop_mode"] not in {"center", "squash"}:
        raise InputError(f"timm's crop mode {data['crop_mode']!r} is not supported")
    channels, *size = data["input_size"]
    return {
        "size": size,
        "channels": channels,
        "mean": data["mean"][:channels],
        "std": data["std"][:channels],
        "crop": min(data["crop_pct"], 1),
        "squash": data["crop_mode"] == "squash",
        "interpolation": "bilinear" if data["interpolation"] == "bilinear" else "bicubic",
    }


def timm_classes(config: Mapping[str, Any]) -> Sequence[str]:
    """Return a timm model's own label names, or else its WordNet IDs."""
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    if names := config.get("label_names"):
        return list(names)
    subset = infer_imagenet_subset(dict(config))
    return ImageNetInfo(subset).label_names() if subset else ()  # type: ignore[no-untyped-call]


def hub_preprocessing(repository: str) -> dict[str, Any]:
    """Translate the image processor of a Hugging Face model."""
    from transformers import AutoImageProcessor

    try:
        settings = AutoImageProcessor.from_pretrained(repository).to_dict()
    except (OSError, ValueError) as error:
        raise InputError(
            f"the preprocessing of {repository} was not found; set model.size, mean and std. "
            f"{error}"
        ) from error
    size, crop = (dict(settings.get(key) or {}) for key in ("size", "crop_size"))
    resize = size.get("shortest_edge") or size.get("height")
    if not resize:
        raise InputError(f"the size of {repository} is unclear; set model.size, mean and std")
    found: dict[str, Any] = {"channels": 3, "size": (resize, size.get("width") or resize)}
    found["squash"] = not size.get("shortest_edge")
    if settings.get("do_center_crop") and crop:
        found |= {"size": (crop["height"], crop["width"]), "crop": crop["height"] / (resize + 0.5)}
    elif settings.get("crop_pct"):
        # ConvNeXt's processor, which ResNets share, squashes from 384 px on.
        found |= {"squash": True} if resize >= 384 else {"crop": settings["crop_pct"]}
    if settings.get("do_normalize", True):
        found |= {"mean": settings["image_mean"], "std": settings["image_std"]}
    bilinear = settings.get("resample") == Image.Resampling.BILINEAR
    return found | {"interpolation": "bilinear" if bilinear else "bicubic"}


def hub_classes(config: Any) -> Sequence[str]:
    """Return the label names in a Hugging Face config."""
    names = getattr(config, "id2label", None) or {}
    return [names[index] for index in sorted(names)]
