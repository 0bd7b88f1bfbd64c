"""Read saved regressions: `targets`, `mean` and perhaps `std`."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from uqbench import Data, InputError, Split, Table, is_labelled, plain_name, table_split

NAMES = {
    "targets": ("targets", "target", "ytrue", "y", "labels", "label", "truth", "actual"),
    "mean": ("mean", "means", "mu", "prediction", "predictions", "pred", "ypred", "predicted"),
    "std": ("std", "stds", "sigma", "stddev", "sd"),
}


def read_saved(tables: Mapping[str, Table], known: Data | None, columns: Mapping[str, str]) -> Data:
    """Make a split of each table, or add a black box's predictions to the `known` images."""
    splits = {}
    for role, table in tables.items():
        split = read_split(table, role, columns, labelled=is_labelled(role) and known is None)
        splits[role] = replace(known.splits[role], saved=split.saved) if known else split
        width = split.saved["mean"].shape[1]
        if is_labelled(role) and splits[role].labels[0].numel() != width:
            raise InputError(
                f"{table.source} has {width} means for each row, but not as many targets"
            )
    forms = {(*split.saved, split.saved["mean"].shape[1]) for split in splits.values()}
    if len(forms) > 1:
        raise InputError("the files of predictions have different columns")
    return Data(splits, notes=known.notes if known else ())


def read_split(table: Table, role: str, columns: Mapping[str, str], *, labelled: bool) -> Split:
    """Read one table."""
    saved = {"mean": _required(table, "mean", columns)}
    if (std := _matrix(table, "std", columns)) is not None:
        if std.shape != saved["mean"].shape:
            raise InputError(f"{table.source} needs one std for each mean")
        for row in np.flatnonzero((std <= 0).any(1))[:1]:
            raise table.fault(row, "std must be above 0")
        saved["std"] = std
    labels = _required(table, "targets", columns).squeeze(1) if labelled else None
    return table_split(table, role, labels, saved, columns)


def _required(table: Table, role: str, columns: Mapping[str, str]) -> torch.Tensor:
    if (values := _matrix(table, role, columns)) is None:
        raise InputError(
            f"{table.source} has no {role} among ({', '.join(list(table.columns)[:8])}). "
            f"Call it so, or choose with --set task.columns.{role}=NAME"
        )
    return values


def _matrix(table: Table, role: str, columns: Mapping[str, str]) -> torch.Tensor | None:
    """Read one column, or `mean_0`, `mean_1` and so on in the order of their numbers."""
    found = table.find(NAMES[role], columns.get(role))
    if len(found) > 1:
        raise InputError(
            f"{table.source}: both {found[0]} and {found[1]} could be the {role}; "
            f"choose with --set task.columns.{role}=NAME"
        )
    pattern = re.compile(rf"(?:{'|'.join(NAMES[role])})(\d+)")
    numbered = {
        int(m[1]): name for name in table.columns if (m := pattern.fullmatch(plain_name(name)))
    }
    found = found or [numbered[number] for number in sorted(numbered)]
    return torch.tensor(table.numbers(found), dtype=torch.float64).flatten(1) if found else None
