"""Read saved segmentations: `masks`, with `logits` or `probs`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from uqbench import Data, InputError, Split, Table, as_masks, is_labelled, table_split

NAMES = ("masks", "logits", "probs")


def read_saved(tables: Mapping[str, Table], known: Data | None) -> Data:
    """Make a split of each table, or add a black box's predictions to the `known` images."""
    splits = {}
    for role, table in tables.items():
        split = read_split(table, role, labelled=is_labelled(role) and known is None)
        splits[role] = replace(known.splits[role], saved=split.saved) if known else split
    return Data(splits, notes=known.notes if known else ())


def read_split(table: Table, role: str, *, labelled: bool) -> Split:
    """Read one table."""
    name = next(iter(table.find(["logits"]) or table.find(["probs"])), None)
    if name is None or np.ndim(table.columns[name]) not in {len("NHW"), len("NCHW")}:
        raise InputError(f"{table.source} needs logits or probs of shape N x classes x H x W")
    values = torch.from_numpy(np.require(table.numbers([name]), requirements=["C", "W"]))
    values = values[:, None] if values.ndim == len("NHW") else values
    masks = as_masks(table.columns[table.find((), "masks")[0]], table.source) if labelled else None
    if masks is not None and masks.shape[1:] == values.shape[1:3] != values.shape[2:]:
        raise InputError(f"{table.source}: {name} has its classes last; move them to axis 1")
    if not table.find(["logits"]):
        for row, probs in enumerate(values):
            whole = len(probs) == 1 or (probs.sum(0) - 1).abs().max() < 0.02
            if probs.min() < 0 or probs.max() > 1 or not whole:
                raise table.fault(row, f"{name} are no probabilities; call logits `logits`")
        values = values.logit(1e-7) if values.shape[1] == 1 else values.clamp(min=1e-30).log_()
    if values.shape[1] == 1:
        values = torch.cat([torch.zeros_like(values), values], 1)
    return table_split(table, role, masks, {"pixel_logits": values}, {})
