"""What the user's own datasets have in common: classes by name, and groups."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt

from uqbench import Data, Dataset, Images, InputError, Split, Table, read_table

from .._shared.labels import MAX_CLASSES, bad_votes, is_one_hot, shares

_MOSTLY = 0.9
_DIGITS = 24


class Raw(NamedTuple):
    """A split whose labels are still class names or numbers, or else N x classes."""

    ids: NDArray[Any]
    labels: NDArray[Any]
    images: Images
    groups: NDArray[Any] | None = None
    votes: NDArray[Any] | None = None


class OwnDataset(Dataset):
    """Takes its groups from a table with a column of file names, or from a pattern."""

    groups: Path | None = None
    group_column: str | None = None
    group_pattern: re.Pattern[str] | None = None
    group_size: PositiveInt | None = None
    """Make a group of every so many samples in a row, such as the frames of a video."""

    @property
    def location(self) -> str:
        """The folder that the IDs are paths in."""
        return ""

    def assemble(
        self,
        parts: Mapping[str, Raw],
        classes: Sequence[str],
        notes: Sequence[str] = (),
        *,
        ordered: bool,
    ) -> Data:
        """Number the classes once for all splits, and attach the groups.

        `ordered` says that the data itself lists its `classes` in the order of a model's outputs.
        """
        single = {role: _without_one_hot(part) for role, part in parts.items()}
        if any(part.labels.ndim > 1 for part in single.values()):
            return self._with_label_columns(parts, classes, notes)
        parts = single
        named = any(part.labels.dtype.kind in "OU" for part in parts.values())
        if named and not classes:
            classes = sorted({str(n) for part in parts.values() for n in pd.unique(part.labels)})
        splits = {}
        for role, part in parts.items():
            labels = part.labels
            if named:
                labels = pd.Index(classes).get_indexer(pd.Index(labels.astype(str)))
            # A negative number means unlabelled, and is for the task to refuse or leave out.
            lowest, limit = 0 if named else -MAX_CLASSES, len(classes) or MAX_CLASSES
            valid = (labels >= lowest) & (labels < limit) & (labels % 1 == 0)
            for row in np.flatnonzero(~valid)[:1]:
                raise InputError(
                    f"{part.ids[row]} has the label {part.labels[row]}, which is no class"
                )
            numbers, saved = torch.tensor(labels.astype(np.int64)), _soft_labels(part, classes)
            splits[role] = Split(part.ids, numbers, part.images, part.groups, saved)
        highest = max(int(split.labels.max()) for split in splits.values())
        classes = classes or [str(number) for number in range(highest + 1)]
        data = Data(splits, classes, ordered or not named, location=self.location, notes=notes)
        return self.grouped(data)

    def _with_label_columns(
        self, parts: Mapping[str, Raw], classes: Sequence[str], notes: Sequence[str]
    ) -> Data:
        """Keep labels of N x classes as they are, for the task to read or refuse."""
        shapes = {part.labels.shape[1:] for part in parts.values()}
        if len(shapes | ({(len(classes),)} if classes else set())) > 1:
            raise InputError("the labels of every split need one column for each class")
        splits = {
            role: Split(one.ids, torch.tensor(one.labels.astype(float)), one.images, one.groups)
            for role, one in parts.items()
        }
        classes = classes or [str(number) for number in range(shapes.pop()[0])]
        return self.grouped(Data(splits, classes, location=self.location, notes=notes))

    def grouped(self, data: Data) -> Data:
        """Attach the groups that the options give, if they give any."""
        splits = data.splits
        groups = self._groups([split.ids for split in splits.values()])
        if groups is None:
            return data
        parts = np.split(groups, np.cumsum([len(split) for split in splits.values()])[:-1])
        pairs = zip(splits.items(), parts, strict=True)
        return replace(data, splits={role: replace(one, groups=own) for (role, one), own in pairs})

    def _groups(self, by_split: Sequence[NDArray[Any]]) -> NDArray[Any] | None:
        if sum(map(bool, (self.groups, self.group_pattern, self.group_size))) > 1:
            raise InputError("give only one of dataset.groups, group_pattern and group_size")
        if self.group_size:
            return _blocks(by_split, self.group_size)
        ids = np.concatenate(by_split)
        if self.group_pattern:
            return np.array([self._group_in(self.group_pattern, name) for name in ids], object)
        if self.groups is None:
            return None
        table = read_table(self.groups, Table.ID_NAMES)
        if (column := table.group_column(self.group_column, "dataset.group_column")) is None:
            raise InputError(f"{table.source}: name its column of groups with dataset.group_column")
        rows = table.match_rows(list(ids), None, self.location)
        if len(missing := ids[rows < 0]):
            raise InputError(
                f"{table.source} has no group for {len(missing):,} images, such as {missing[0]}"
            )
        return table.take(rows).text(column)

    @staticmethod
    def _group_in(pattern: re.Pattern[str], name: str) -> str:
        found = pattern.search(name if "/" in pattern.pattern else name.rpartition("/")[2])
        if found is None:
            raise InputError(f"the group pattern {pattern.pattern!r} does not match {name}")
        return found[min(pattern.groups, 1)]


class PathDataset(OwnDataset):
    """A folder or an .npz file, which gives the dataset its name."""

    path: Path = Path()

    @property
    def title(self) -> str:
        return self.path.resolve().name.removesuffix(".npz")

    @property
    def location(self) -> str:
        return self.path.expanduser().absolute().as_posix()


def _without_one_hot(part: Raw) -> Raw:
    one_hot = part.labels.ndim == 2 and is_one_hot(part.labels).all()
    return part._replace(labels=part.labels.argmax(1)) if one_hot else part


def _blocks(by_split: Sequence[NDArray[Any]], size: int) -> NDArray[Any]:
    """Name the block of each sample. No block reaches from one split into the next."""
    numbers: list[int] = []
    for ids in by_split:
        numbers += (max(numbers, default=-1) + 1 + _places_in_time(ids) // size).tolist()
    return np.array([f"block {number}" for number in numbers], object)


def _places_in_time(ids: NDArray[Any]) -> NDArray[np.int64]:
    """Rank files by name, with `frame2` before `frame10`. Other samples keep their order."""
    if not all(re.search(r"\.[^\W\d]\w{2,3}$", str(name)) for name in ids):
        return np.arange(len(ids))
    # One video's frames may lie in several class folders, so folders count only where names repeat.
    paths = [str(name).split("/") for name in ids]
    for depth in range(1, max(map(len, paths)) + 1):
        names = ["/".join(path[-depth:]) for path in paths]
        if len(set(names)) > _MOSTLY * len(names):
            break
    keys = [re.sub(r"\d+", lambda number: number[0].zfill(_DIGITS), name) for name in names]
    return np.argsort(sorted(range(len(keys)), key=keys.__getitem__))


def _soft_labels(part: Raw, classes: Sequence[str]) -> dict[str, torch.Tensor]:
    votes = part.votes
    if votes is None:
        return {}
    if votes.ndim != 2 or votes.shape[1] < len(classes) or bad_votes(votes).any():  # N x classes
        raise InputError(
            "soft_labels needs a count or probability for every class, and no row of zeros"
        )
    return {"soft_labels": shares(votes)}


def by_role(named: Mapping[str, Any]) -> dict[str, Any]:
    """Key splits by their role, where `val` means `probe`."""
    roles: dict[str, str] = {}
    for name in named:
        role = Data.ROLE_NAMES.get(name.lower().removesuffix(".npz"))
        if role is None:
            raise InputError(f"{name!r} is no split; use {', '.join(Data.ROLE_NAMES)}")
        if roles.setdefault(role, name) != name:
            raise InputError(f"both {roles[role]} and {name} could be the {role} split; keep one")
    return {role: named[name] for role, name in roles.items()}
