"""Read a user's checkpoint without running any code from it."""

import argparse
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from uqbench.errors import InputError, explain

# As timm does, prefer the averaged weights where a checkpoint has both.
_NESTS = (
    "state_dict_ema",
    "model_ema",
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "net",
)
# Training scripts store their arguments and scores beside the weights.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    type(Path()),
    np.dtype,
    np.float64().__reduce__()[0],
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]


def read_tensors(path: Path) -> Any:
    """Read a .safetensors file, or a torch file that holds only tensors and plain values."""
    try:
        path = path.expanduser()
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} is not a file of plain tensors. Pickled objects could run code, so they are "
            "never loaded; save a dict of tensors, such as model.state_dict()"
        ) from None
    except (OSError, EOFError, LookupError, RuntimeError, ValueError, SafetensorError) as error:
        raise InputError(f"{path} cannot be read: {explain(error)}") from error


def read_weights(path: Path) -> list[Mapping[str, Tensor]]:
    """Find the state dicts in a checkpoint, the preferred one first."""
    found = list(_state_dicts(read_tensors(path)))
    if not found:
        raise InputError(
            f"{path} holds no state dict, at its top or under any of {', '.join(_NESTS)}"
        )
    return found


def _state_dicts(content: object) -> Iterator[Mapping[str, Tensor]]:
    if isinstance(content, Mapping):
        for key in _NESTS:
            yield from _state_dicts(content.get(key))
        if content and all(isinstance(value, Tensor) for value in content.values()):
            yield content


def load_into_new(
    build: Callable[[int], nn.Module], outputs: int, found: Sequence[Mapping[str, Tensor]]
) -> nn.Module:
    """Build a module whose head is as wide as the one in the weights, and load them strictly."""
    module = build(outputs)
    expected = module.state_dict()
    candidates = [_unwrapped(weights, expected) for weights in found]
    weights = max(candidates, key=lambda candidate: len(candidate.keys() & expected.keys()))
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
    """Take the weights under the prefix of a wrapper: DataParallel, torch.compile, Lightning."""
    first = next(iter(expected), "")
    prefixes = [key.removesuffix(first) for key in weights if key.endswith(f".{first}")]
    inner = [
        {
            key.removeprefix(prefix): value
            for key, value in weights.items()
            if key.startswith(prefix)
        }
        for prefix in prefixes
    ]
    fitting = [one for one in inner if expected.keys() <= one.keys()]
    if first in weights or not inner:
        return weights
    if len(fitting) > 1:
        raise InputError(f"the checkpoint holds several models, under {' and '.join(prefixes)}")
    return (fitting or inner)[0]
