"""Read a user's checkpoint without running any code from it."""

import argparse
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from uqbench.errors import InputError, explain

# As timm does, prefer the averaged weights where a checkpoint has both.
_NESTS = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model", "net")


def read_tensors(path: Path) -> Any:
    """Read a .safetensors file, or a torch file that holds only tensors and plain values."""
    try:
        path = path.expanduser()
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        # timm's training script stores its arguments, which are plain data.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a file of plain tensors. Pickled objects could run code, so they are "
            "never loaded; save a dict of tensors, such as model.state_dict()"
        ) from None
    except (OSError, EOFError, LookupError, RuntimeError, ValueError, SafetensorError) as error:
        raise InputError(f"{path} cannot be read: {explain(error)}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    """Find the state dict in a checkpoint."""
    content = read_tensors(path)
    while isinstance(content, Mapping):
        nests = [content[key] for key in _NESTS if isinstance(content.get(key), Mapping)]
        if nests:
            content = nests[0]
        elif content and all(isinstance(value, Tensor) for value in content.values()):
            return dict(content)
        else:
            break
    raise InputError(f"{path} holds no state dict, at its top or under any of {', '.join(_NESTS)}")


def load_into_new(
    build: Callable[[int], nn.Module], outputs: int, weights: Mapping[str, Tensor]
) -> nn.Module:
    """Build a module whose head is as wide as the one in `weights`, and load them strictly."""
    module = build(outputs)
    expected = module.state_dict()
    weights = _unwrapped(weights, expected)
    widths = {
        len(weights[key])
        for key, value in expected.items()
        if key in weights and weights[key].shape != value.shape and value.shape[:1] == (outputs,)
    }
    if len(widths) == 1:
        module = build(widths.pop())
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n", 1)[-1].split())
        raise InputError(f"the weights do not fit the model: {detail[:500]}") from None
    return module


def _unwrapped(
    weights: Mapping[str, Tensor], expected: Mapping[str, Tensor]
) -> Mapping[str, Tensor]:
    """Drop the prefix of DataParallel, torch.compile or a Lightning module's `self.model`."""
    while not weights.keys() & expected.keys():
        prefixes = {key.partition(".")[0] for key in weights}
        if len(prefixes) > 1 or not all("." in key for key in weights):
            break
        weights = {key.partition(".")[2]: value for key, value in weights.items()}
    return weights
