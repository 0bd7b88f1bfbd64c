"""Any model of torchvision's, such as its segmenters and detectors."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from uqbench import InputError, Model, Shape, hookimpl

from ._ready import NamedModel
from ._torchvision import IMAGENET


class Torchvision(NamedModel):
    """`torchvision:NAME`, with its published weights unless `pretrained` is off."""

    name = "torchvision"

    architecture: str = "lraspp_mobilenet_v3_large"

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        return cls.after_name(spec, "architecture")

    def usual_preprocessing(self, shape: Shape) -> dict[str, Any]:
        if self._kind == "detection":  # These resize and normalise by themselves.
            return {"channels": 3}
        if self._kind == "segmentation":
            return {"channels": 3, "size": shape.within(32, 520), **IMAGENET}
        steps = self._published.transforms()
        sizes = {"size": steps.crop_size[0], "crop": steps.crop_size[0] / steps.resize_size[0]}
        return {"channels": 3, "mean": steps.mean, "std": steps.std, **sizes}

    def class_names(self) -> Sequence[str]:
        return () if self.weights or not self.supplied else self._published.meta["categories"]

    def build(self, shape: Shape, outputs: int) -> nn.Module:
        from torchvision.models import get_model

        fetched = self.pretrained and self.weights is None
        options: dict[str, Any] = {"weights": self._published}
        if not (fetched and self.supplied):
            options = {"num_classes": outputs}
            if self._kind in {"detection", "segmentation"}:
                options["weights_backbone"] = "DEFAULT" if fetched else None
            elif fetched:
                raise InputError(f"to fine-tune a classifier use timm:{self.architecture}")
        try:
            module: nn.Module = get_model(self.architecture, **options)
        except OSError as error:
            raise InputError(f"the weights of {self.title} were not downloaded: {error}") from error
        return module

    @property
    def _published(self) -> Any:
        from torchvision.models import get_model_weights

        try:
            return get_model_weights(self.architecture).DEFAULT
        except ValueError as error:
            raise InputError(f"{self.title}: {error}") from None

    @property
    def _kind(self) -> str:
        return str(type(self._published).__module__.split(".")[2])


@hookimpl
def uqbench_models() -> list[type[Model]]:
    return [Torchvision]
