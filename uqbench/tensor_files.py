"""Named tensors and JSON values in one safetensors file, with no pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save, save_file


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    """Store the tensors of `state` as tensors, and its other values as JSON metadata."""
    tensors, metadata = _separate(state)
    save_file(tensors, path, metadata)


def encode_state(state: Mapping[str, Any], version: str) -> bytes:
    """Return the content of such a file, marked with the version of its owner."""
    tensors, metadata = _separate(state)
    return save(tensors, metadata | {"version": str(version)})


def read_state(path: Path) -> dict[str, Any]:
    """Read a state back."""
    with safe_open(path, "pt") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        return {**json.loads((file.metadata() or {}).get("json", "{}")), **tensors}


def _separate(state: Mapping[str, Any]) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    tensors: dict[str, torch.Tensor] = {}
    storages = set()
    for key, value in state.items():
        if isinstance(value, torch.Tensor):
            tensor = value.detach().cpu().contiguous()
            storage = tensor.untyped_storage().data_ptr()
            # safetensors refuses tensors that share memory, as tied weights do.
            tensors[key] = tensor.clone() if storage in storages else tensor
            storages.add(storage)
    return tensors, {"json": json.dumps({k: v for k, v in state.items() if k not in tensors})}
