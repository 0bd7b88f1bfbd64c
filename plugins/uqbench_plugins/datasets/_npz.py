"""An .npz holds one split, or several under names such as `train_images`, as MedMNIST's do."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from uqbench import Data, InputError, Table, keys_of, read_table

from ._own import by_role
from ._pixels import CHANNEL_COUNTS

_OF_A_SPLIT = re.compile(f"({'|'.join(Data.ROLE_NAMES)})(?:images|labels)")


class Source(NamedTuple):
    """Where a split is: a folder, or a file and the `prefix` of its arrays there."""

    path: Path
    prefix: str = ""

    def keys(self) -> set[str]:
        """Return the plain names of its arrays."""
        names = () if self.path.is_dir() else keys_of(self.path)
        return {name.removeprefix(self.prefix) for name in names}


def sources_in(path: Path) -> dict[str, Source]:
    """Find the splits of one folder or file, by role. One without any is a pool."""
    keys = Source(path).keys()
    found = () if "images" in keys else filter(None, map(_OF_A_SPLIT.fullmatch, sorted(keys)))
    return by_role({one[1]: Source(path, one[1]) for one in found}) or {"all": Source(path)}


def scored_source(sources: Mapping[str, Source]) -> Source:
    """Choose the split that stands for the whole where no labels are read."""
    return sources.get("test") or next(iter(sources.values()))


def read_splits(sources: Mapping[str, Source], expected: str) -> dict[str, Table]:
    """Read each split's arrays under their usual names, and each file only once."""
    read, tables = cache(read_table), {}
    for role, (path, prefix) in sources.items():
        if path.is_dir():
            raise InputError(f"{path} is a folder, but the other splits are .npz files")
        if prefix:
            whole = read(path, tuple(f"{one.prefix}images" for one in sources.values()))
            tables[role] = _part(whole, prefix, [expected])
        else:
            tables[role] = read_table(path, [expected])
    return tables


def _part(whole: Table, prefix: str, expected: Collection[str]) -> Table:
    """Take the arrays with a prefix, and the names of the classes, which all splits share."""
    unreadable = {name: InputError(problem) for name, problem in whole.unreadable.items()}
    arrays = {Table.plain_name(k): v for k, v in {**whole.columns, **unreadable}.items()}
    own = {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}
    shared = {name: array for name, array in arrays.items() if name == "classes"}
    return read_table(shared | own, expected, f"the {prefix} split of {whole.source}")


def refuse_volumes(table: Table, shape: tuple[int, ...]) -> None:
    """Refuse samples of a `shape` that has a depth, which is no number of channels."""
    cube = len(shape) == 3 and len(set(shape)) == 1 and shape[0] not in CHANNEL_COUNTS
    if cube or len(shape) == 4:
        raise InputError(
            f"{table.source} holds 3D volumes of {' x '.join(map(str, shape))}, and uqbench "
            "reads only 2D images. Save one slice of each, or give your model's predictions to "
            "uqbench evaluate"
        )
