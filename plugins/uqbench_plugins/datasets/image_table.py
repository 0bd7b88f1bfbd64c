"""A flat folder of images, with their labels in a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uqbench import Data, Dataset, InputError, Table, hookimpl, read_table

from .._shared.label_lists import label_lists, label_values
from ._image_files import images_under, printable, read_files
from ._own import PathDataset, Raw


class ImageTable(PathDataset):
    """One pool: the images under `path`, and a row for each, which gives its class or classes."""

    name = "image-table"

    table: Path = Path("images.csv")
    """Relative to `path`."""
    id_column: str | None = None
    """Holds the name of each file, with or without its extension, if it has no usual name."""
    label_column: str = "label"
    first_label: int = 0
    """The label that stands for the model's first output."""
    label_columns: list[str] = []  # noqa: RUF012
    """For several labels per image: a column of 0 and 1 for each, or one with lists of names."""

    def keys(self) -> set[str]:
        return {"images", "tags"} if self.label_columns else set()

    def load(self, root: Path) -> Data:
        folder = Path(self.location)
        expected = list(map(Table.plain_name, self.label_columns or [self.label_column]))
        table = read_table(folder / self.table, expected)
        if not (files := images_under(folder)):
            raise InputError(f"{folder} holds no images")
        ids = np.array([printable(str(Path(file).relative_to(folder))) for file in files], object)
        rows = table.match_rows(list(ids), self.id_column, self.location)
        for name in ids[rows < 0][:1]:
            raise InputError(f"{table.source} has no row for the image {name}")
        for row in np.setdiff1d(np.arange(len(table)), rows)[:1]:
            raise table.fault(row, f"its image is not in {folder}")
        labels, classes = self._several(table) if self.label_columns else (self._one(table), ())
        pool = Raw(ids, labels[rows], read_files({"all": files})["all"])
        return self.assemble({"all": pool}, classes, ordered=True)

    def _one(self, table: Table) -> NDArray[Any]:
        labels = table.numbers(table.find((), self.label_column)).ravel() - self.first_label
        for row in np.flatnonzero(labels < 0)[:1]:
            raise table.fault(row, f"its label is below first_label, which is {self.first_label}")
        return np.asarray(labels)

    def _several(self, table: Table) -> tuple[NDArray[Any], Sequence[str]]:
        columns = [table.find((), name)[0] for name in self.label_columns]
        if len(columns) > 1:
            return label_values(table, columns), columns
        rows, codes, names = label_lists(table, columns[0])
        marks = np.zeros((len(table), len(names)))
        marks[rows, codes] = 1
        classes = sorted(names, key=int if all(map(str.isdecimal, names)) else str)
        return marks[:, list(map(names.index, classes))], classes


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [ImageTable]
