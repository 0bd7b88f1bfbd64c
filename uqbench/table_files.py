"""Read named columns from a file of any supported type, or from objects in memory."""

import math
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from uqbench.csv_files import read_csv
from uqbench.errors import InputError, explain
from uqbench.table import Table, plain_name
from uqbench.weights import read_tensors

MAX_BYTES = 32 << 30
MAX_ROWS = 100_000_000
_TEXT = {".csv", ".tsv", ".txt"}
_TENSORS = {".safetensors", ".pt", ".pth"}


def read_table(source: object, expected: Collection[str], title: str = "the table") -> Table:
    """Read a path, a DataFrame or a mapping of arrays.

    It must have a column with one of the `expected` plain names, which sets the number of rows.
    """
    if isinstance(source, str | Path):
        table = _read_file(Path(source).expanduser(), expected)
    elif isinstance(source, pd.DataFrame | Mapping):
        table = _from_columns(title, source, expected)
    else:
        raise InputError(
            f"{title} must be a file, a DataFrame or a dict, not a {type(source).__name__}"
        )
    if not len(table):
        raise InputError(f"{table.source} has no rows")
    return table


def _read_file(path: Path, expected: Collection[str]) -> Table:
    suffix = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    if suffix not in (known := {".npz", ".parquet", *_TEXT, *_TENSORS}):
        raise InputError(f"{path} is not of a type that can be read: {', '.join(sorted(known))}")
    _refuse_size(path, path.stat().st_size)
    if suffix in _TEXT:
        return read_csv(path, expected)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _refuse_size(path, sum(member.file_size for member in archive.infolist()))
        readers: dict[str, Callable[[Path], Any]] = {".npz": _read_npz, ".parquet": _read_parquet}
        columns = readers.get(suffix, read_tensors)(path)
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        pa.ArrowException,
    ) as error:
        raise InputError(f"{path} cannot be read: {explain(error)}") from error
    if not isinstance(columns, Mapping):
        raise InputError(
            f"{path} must hold a dict of named tensors, not a {type(columns).__name__}"
        )
    return _from_columns(str(path), columns, expected)


def _refuse_size(source: object, size: int, rows: int = 0) -> None:
    if size > MAX_BYTES or rows > MAX_ROWS:
        declared = f"{rows:,} rows" if rows > MAX_ROWS else f"{size / 2**30:,.0f} GiB of data"
        raise InputError(
            f"{source} declares {declared}; "
            f"the limits are {MAX_BYTES >> 30} GiB and {MAX_ROWS:,} rows"
        )


def _read_npz(path: Path) -> dict[str, NDArray[Any]]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                short = np.lib.format.read_magic(file) == (1, 0)
                header = (
                    np.lib.format.read_array_header_1_0
                    if short
                    else np.lib.format.read_array_header_2_0
                )
                shape, _, dtype = header(file)
                size = math.prod(shape) * dtype.itemsize
                _refuse_size(path, size, max(shape, default=0))
                if dtype.hasobject:
                    raise InputError(
                        f"{path}: {name} holds pickled objects, which are never loaded; "
                        "save it as numbers, or as text with .astype(str)"
                    )
                if size > member.file_size:
                    raise InputError(f"{path}: {name} declares the shape {shape}, but is cut short")
                file.seek(0)
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    return arrays


def _read_parquet(path: Path) -> dict[str, Any]:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        about = file.metadata
        values = sum(
            about.row_group(group).column(column).num_values
            for group in range(about.num_row_groups)
            for column in range(about.num_columns)
        )
        _refuse_size(path, 4 * values, about.num_rows)
        return {
            name.replace("__index_level_0__", "index"): file.read([name])[0].to_numpy()
            for name in file.schema_arrow.names
        }


def _from_columns(source: str, given: Any, expected: Collection[str]) -> Table:
    if isinstance(given, pd.DataFrame):
        if given.columns.has_duplicates:
            raise InputError(f"{source} has two columns of one name")
        index = (
            {}
            if isinstance(given.index, pd.RangeIndex)
            else {given.index.name or "index": given.index}
        )
        given = index | dict(given.items())
    given = {key: column for name, value in given.items() for key, column in _spread(name, value)}
    arrays = {str(name): _as_array(source, name, column) for name, column in given.items()}
    columns = {name: array for name, array in arrays.items() if array.ndim}
    anchors = [name for wanted in expected for name in columns if plain_name(name) == wanted]
    # A table of nothing but logit_0, logit_1 and so on has no column of a plain name.
    anchors += [name for name in columns if any(map(plain_name(name).startswith, expected))]
    if not anchors:
        raise InputError(
            f"{source} has no column named {', '.join(list(expected)[:6])} or the like, "
            f"only: {', '.join(list(columns)[:10])}"
        )
    return Table(source, columns, np.arange(len(columns[anchors[0]])))


def _spread(name: object, value: Any) -> Iterable[tuple[object, Any]]:
    """Keep the column names of a DataFrame that stands for one matrix."""
    if (
        isinstance(value, pd.DataFrame)
        and value.shape[1] > 1
        and not isinstance(value.columns, pd.RangeIndex)
    ):
        # Its columns may have the matrix's name before them already, as in logit_0.
        prefix = rf"(?i)^{re.escape(str(name).removesuffix('s'))}s?([\W_]+|(?=\d))"
        return [(f"{name}_{re.sub(prefix, '', str(key))}", column) for key, column in value.items()]
    return [(name, value)]


def _as_array(source: str, name: object, column: Any) -> NDArray[Any]:
    if isinstance(column, list | tuple) and column and isinstance(column[0], torch.Tensor):
        column = [_as_array(source, name, row) for row in column]
    if isinstance(column, torch.Tensor):
        _refuse_size(source, column.numel() * column.element_size(), max(column.shape, default=0))
        column = column.detach().cpu()
        return np.asarray((column.float() if column.dtype == torch.bfloat16 else column).numpy())
    try:
        array = np.asarray(column)
        if array.dtype.hasobject and array.ndim == 1 and len(array) and np.ndim(array[0]):
            return np.stack(list(array))
    except ValueError:
        raise InputError(f"{source}: the rows of {name} differ in length") from None
    return array
