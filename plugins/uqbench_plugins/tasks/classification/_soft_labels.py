"""Distributions of labels, such as the votes of several people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch.nn.functional import normalize, pad

from uqbench import Data, InputError, Table, read_table

from ..._shared.labels import bad_votes, shares
from .._columns import NAMES, Matrix, find_column, find_matrix
from .._names import all_numbers, indices, lookup


def add_soft_labels(data: Data, source: object, not_void: Sequence[str]) -> Data:
    """Join counts or probabilities to the test samples, by file name or else row by row.

    There is a column for each of the data's classes, or only for those that are `not_void`.
    """
    role = next((role for role in ("test", "all", "probe") if role in data.splits), None)
    if role is None:
        raise InputError("soft labels need a test split")
    split = data.splits[role]
    if not isinstance(source, str | Path | Mapping | pd.DataFrame):
        source = {"soft_labels": source}
    expected = [*NAMES["soft_labels"], *NAMES["probs"], *NAMES["labels"], "file", "id"]
    table = read_table(source, expected, "soft labels")
    matrix = find_matrix(table, "soft_labels", {}) or find_matrix(table, "probs", {})
    if matrix is None:
        raise InputError(f"{table.source} has no columns such as counts, votes_0 or probs")
    rows = table.match_rows(list(split.ids)) if table.id_column() else np.full(1, -1)
    if (rows >= 0).all():
        table = table.take(rows)
    elif (rows >= 0).any() or len(table) != len(split):
        raise InputError(
            f"{table.source} needs one row for each of the {len(split):,} test samples"
        )
    if column := find_column(table, "labels", {}):
        differs = indices(table.text(column), data.classes) != split.labels.clamp(min=-1).numpy()
        for row in np.flatnonzero(differs)[:1]:
            raise table.fault(
                row, "its label is not the test sample's; are the rows in the same order?"
            )

    width = table.numbers(matrix.columns).shape[1]
    voted = data.classes if width == len(data.classes) else not_void
    votes = distributions(table, matrix, voted)
    votes = votes if voted is data.classes else reordered(votes, voted, data.classes)
    labelled = replace(split, saved={**split.saved, **votes})
    return replace(data, splits={**data.splits, role: labelled})


def votes_of(data: Data) -> list[torch.Tensor]:
    """List the soft labels of the splits that have any."""
    return [one.saved["soft_labels"] for one in data.splits.values() if "soft_labels" in one.saved]


def reordered(
    votes: Mapping[str, torch.Tensor], before: Sequence[str], after: Sequence[str]
) -> dict[str, torch.Tensor]:
    """Move soft labels to another list of classes. One that they lack gets the padded 0."""
    return {name: pad(values, (0, 1))[:, lookup(after, before)] for name, values in votes.items()}


def with_votes_moved(data: Data, outputs: torch.Tensor) -> Data:
    """Give each class's soft labels to its output. Votes for one below 0 are left out."""
    splits, kept = dict(data.splits), outputs >= 0
    for role, split in data.splits.items():
        if (votes := split.saved.get("soft_labels")) is not None:
            if votes.shape[1] != len(outputs):
                raise InputError(f"soft_labels needs one column for each of {len(outputs)} classes")
            moved = votes.new_zeros(len(split), int(outputs.max()) + 1)
            moved.index_add_(1, outputs[kept], votes[:, kept])
            for row in np.flatnonzero(~moved.any(1))[:1]:
                raise InputError(f"{split.ids[row]} has votes only for classes that are left out")
            moved = moved if kept.all() else normalize(moved, p=1)
            splits[role] = replace(split, saved={**split.saved, "soft_labels": moved})
    return replace(data, splits=splits)


def distributions(table: Table, matrix: Matrix, classes: Sequence[str]) -> dict[str, torch.Tensor]:
    """Read votes as the field `soft_labels`, in the order of the classes and summing to 1."""
    votes = table.numbers(matrix.columns)
    order = lookup(classes, matrix.suffixes)
    if -1 in order and all_numbers(matrix.suffixes):
        order = list(range(votes.shape[1]))
    if votes.shape != (len(table), len(classes)) or -1 in order:
        raise InputError(f"{table.source} needs soft labels for each of the {len(classes)} classes")
    for row in np.flatnonzero(bad_votes(votes))[:1]:
        raise table.fault(row, "its votes are negative or all 0")
    return {"soft_labels": shares(votes)[:, order]}
