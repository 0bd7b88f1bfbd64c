"""A ready module, wherever it comes from."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from uqbench import InputError, Shape

from ._ready import ReadyModel, hub_classes, hub_preprocessing, timm_classes, timm_preprocessing


class OwnModule(ReadyModel):
    """From Python: any nn.Module. A copy is run, so the original stays as it is."""

    name = "module"

    source: Any = None

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        return {"source": spec} if isinstance(spec, nn.Module) else None

    @property
    def title(self) -> str:
        return type(self._module).__name__

    @cached_property
    def _module(self) -> nn.Module:
        return self._checked()

    def _checked(self) -> nn.Module:
        module = self._make()
        if not isinstance(module, nn.Module):
            raise InputError(f"the model is a {type(module).__name__}, not an nn.Module")
        while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):
            module = next(module.children())
        return module

    def _make(self) -> object:
        return self.source

    def usual_preprocessing(self, shape: Shape) -> dict[str, Any]:
        module = self._module
        if config := getattr(module, "pretrained_cfg", None):
            return timm_preprocessing(config, {})
        described = self.size and self.mean and self.std
        if not described and (repository := getattr(module, "name_or_path", None)):
            return hub_preprocessing(repository)
        first = next(
            (layer for layer in module.modules() if list(layer.parameters(recurse=False))), None
        )
        colour = isinstance(first, nn.Conv2d) and {first.in_channels, shape.channels} == {1, 3}
        return {"channels": 4 - shape.channels} if colour else {}

    def class_names(self) -> Sequence[str]:
        module = self._module
        if config := getattr(module, "pretrained_cfg", None):
            return timm_classes({**config, "num_classes": getattr(module, "num_classes", 0)})
        return hub_classes(getattr(module, "config", None))

    def build(self, shape: Shape, outputs: int) -> nn.Module:
        # A module to be trained is made afresh, so that each seed has its own first weights.
        module = _copy(self._module if self.supplied else self._checked())
        heads = [layer for layer in module.modules() if isinstance(layer, nn.Linear)][-1:]
        for head in heads if self.weights else ():
            # Every value is about to be replaced, so only the shape matters.
            resize_head(head, outputs)
        return module


def resize_head(head: nn.Linear, outputs: int) -> None:
    """Give a linear layer fresh weights for so many outputs."""
    new = nn.Linear(head.in_features, outputs, bias=head.bias is not None)
    head.out_features, head.weight, head.bias = outputs, new.weight, new.bias


def _copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses the computed weights that weight_norm and pruning leave on a layer.
    computed = {
        id(value): value.detach().clone()
        for layer in module.modules()
        for value in vars(layer).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        with torch.no_grad():
            return copy.deepcopy(module, computed).float()
    except Exception as error:
        raise InputError(
            f"the model cannot be copied, and is never run in place: {error}"
        ) from error
