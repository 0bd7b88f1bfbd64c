"""Read saved predictions with a value for each sample and label."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from uqbench import Data, InputError, Misreading, Table

from ..._shared.label_lists import label_lists, label_values
from .._columns import Matrix, find_column
from .._common import require_roles
from .._names import all_numbers, is_number, lookup
from ._columns import ROLES, find
from ._labels import SINGLE, in_order_of, not_among
from ._outputs import Output, as_logits, finite, in_unit_range
from ._thresholds import require_usual

_FEWEST_VALUES = 50


@dataclass(frozen=True)
class SavedReader:
    """Reads tables under the task's options. Named columns are matched by name."""

    columns: Mapping[str, str]
    classes: Sequence[str]
    void: Sequence[str]
    output: Output | None
    negated: bool
    has_threshold: bool

    def read(self, tables: Mapping[str, Table], known: Data | None) -> tuple[Data, bool]:
        """Make a split of each table, or add a black box's predictions to the `known` images.

        Also tell whether the outputs could be in another order than the labels.
        """
        require_roles(self.columns, ["id", "groups", "classes", *ROLES])
        test = tables.get("test") or next(iter(tables.values()))
        matrix = self._outputs(test)[1]
        written = known.classes if known else self._written(test, matrix)
        classes = written if known else self._in_use(written)
        if known and all_numbers(classes) and _is_named(matrix):
            classes = matrix.suffixes if len(matrix.suffixes) == len(classes) else classes
        splits, like = {}, self.fields(test, classes, {})
        for role, table in tables.items():
            self._require_order(table, self._listed_classes(test))
            saved = like if table is test else self.fields(table, classes, like)
            if known:
                splits[role] = replace(known.splits[role], saved=saved)
            else:
                labels = self._labels(table, written) if Data.is_labelled(role) else None
                splits[role] = table.split(role, labels, saved, self.columns)
        if known:
            return replace(known, splits=splits, classes=classes), not _is_named(matrix)
        data = Data(splits, written)
        return in_order_of(data, classes) if self.classes else data, not _is_named(matrix)

    def fields(
        self, table: Table, classes: Sequence[str], like: Mapping[str, object]
    ) -> dict[str, Tensor]:
        """Read a table's outputs for these `classes`. It must have the fields of `like`."""
        role, matrix = self._outputs(table)
        if not (self.classes or all_numbers(classes) or _is_named(matrix)):
            self._require_order(table, classes)
        values = self._values(table, matrix, classes)
        where = f"{matrix.columns[0]} in {table.source}"
        if role == "predictions" and ((values == 0) | (values == 1)).all():
            if "label_logits" in like or self.has_threshold or self.output:
                raise InputError(f"{where} holds only 0 and 1, but probabilities are needed")
            return {"predictions": (values == 1) ^ self.negated}
        if "predictions" in like:
            raise InputError(f"{table.source} has {role}, and the test split only labels")
        kind = self.output or ("logits" if role == "logits" else "sigmoids")
        telling = role == "probs" and values.numel() >= _FEWEST_VALUES
        if kind == "logits" and telling and in_unit_range(values):
            raise InputError(f"{where} holds probabilities, but task.output says logits")
        logits = finite(as_logits(values, kind, where))
        logits = -logits if self.negated else logits
        if role != "predictions" and not self.has_threshold:
            self._require_usual_threshold(table, classes, logits.double().sigmoid())
        return {"label_logits": logits.contiguous()}

    def _outputs(self, table: Table) -> tuple[str, Matrix]:
        for role in sorted(ROLES[1:], key=lambda role: role not in self.columns):
            if matrix := find(table, role, self.columns, self.classes):
                return role, matrix
        raise InputError(
            f"{table.source} has no output for each label among its columns "
            f"({', '.join(list(table.columns)[:8])}). Call them probs or logits, or prob_cat, "
            "prob_dog and so on, or choose an array with --set task.columns.probs=NAME"
        )

    def _written(self, table: Table, outputs: Matrix) -> Sequence[str]:
        """Name the labels as the table has them, in the outputs' order if it says which."""
        labels = find(table, "labels", self.columns, outputs.suffixes)
        if _is_named(outputs):
            return outputs.suffixes
        if labels and _is_named(labels):
            return labels.suffixes
        if listed := self._listed_classes(table):
            return listed
        shape = np.shape(table.columns[labels.columns[0]][:1]) if labels else ()
        if labels and (labels.suffixes or len(shape) > 1):
            return list(map(str, range(len(labels.suffixes) or list(shape)[1])))
        width = len(outputs.suffixes) or np.size(table.columns[outputs.columns[0]][:1])
        return [n for n in self.classes if n] or outputs.suffixes or list(map(str, range(width)))

    def _listed_classes(self, table: Table) -> list[str]:
        column = find_column(table, "classes", self.columns)
        return [str(name) for name in table.columns[column]] if column else []

    def _require_order(self, table: Table, classes: Sequence[str]) -> None:
        listed = self._listed_classes(table)
        if listed and classes and lookup(listed, classes) != list(range(len(classes))):
            raise InputError(
                f"{table.source} lists other classes than {', '.join(classes[:4])} and so on, or "
                "in another order; save its columns in that order"
            )

    def _in_use(self, written: Sequence[str]) -> Sequence[str]:
        return [name for name in self.classes if name] or written

    def _values(self, table: Table, matrix: Matrix, classes: Sequence[str]) -> Tensor:
        """Return the columns of these classes, by name if they have names, else by position."""
        shape = np.shape(table.columns[matrix.columns[0]][:1])
        if len(shape) == 2 and len(table.columns[matrix.columns[0]]) != len(table) == shape[1]:
            raise InputError(
                f"{table.source}: {matrix.columns[0]} has the samples last; save its transpose"
            )
        if len(matrix.columns) == 1 and np.prod(shape) == 1:
            cause = f"there is one class per sample, since {matrix.columns[0]} has one value each"
            raise Misreading(cause, SINGLE, {}).refusal(table.source)
        found = table.numbers(matrix.columns, infinite=(np.inf, -np.inf))
        values = torch.from_numpy(found.astype(found.dtype.newbyteorder("=")))
        if _is_named(matrix):
            return values[:, _places(table, matrix, classes, "output")]
        if values.ndim != 2 or values.shape[1] != len(self.classes or classes):
            raise InputError(
                f"{table.source}: the outputs have shape {tuple(values.shape)}, and not one for "
                f"each of {len(self.classes or classes)} labels. List each output's label with "
                '--set task.classes=[...], or "" to leave it out'
            )
        return values[:, [bool(name) for name in self.classes]] if self.classes else values

    def _labels(self, table: Table, classes: Sequence[str]) -> Tensor:
        matrix = find(table, "labels", self.columns, classes)
        if matrix is None:
            raise InputError(
                f"{table.source} has no true labels among its columns "
                f"({', '.join(list(table.columns)[:8])}). Call them labels, or label_cat, "
                "label_dog and so on, or choose with --set task.columns.labels=NAME"
            )
        (first, *_), used = matrix.columns, self._in_use(classes)
        if not matrix.suffixes and np.ndim(table.columns[first][:1]) == 1:
            return self._listed(table, first, classes)
        values = torch.from_numpy(label_values(table, matrix.columns))
        if _is_named(matrix) and not all_numbers(classes):
            if not self.classes and -1 in (places := lookup(matrix.suffixes, classes)):
                raise InputError(
                    f"{table.source} has no output for {matrix.columns[places.index(-1)]}; "
                    "list the labels to use with --set task.classes=[...]"
                )
            _places(table, matrix, used, "label")
            return values[:, lookup(classes, matrix.suffixes)]
        if values.shape[1:] != (len(classes),):
            raise InputError(
                f"{table.source}: the labels have shape {tuple(values.shape)}, and not a 0 or 1 "
                f"for each of {len(classes)} classes"
            )
        # Labels without names stand in the order of their own table's outputs.
        outputs = self._outputs(table)[1]
        return (
            values[:, _places(table, outputs, classes, "output")] if _is_named(outputs) else values
        )

    def _listed(self, table: Table, name: str, classes: Sequence[str]) -> Tensor:
        """Read cells such as `cat|dog`. Among classes with names, a number is a position."""
        rows, codes, names = label_lists(table, name, classes)
        found = np.array(lookup(names, classes), int)
        if all_numbers(names) and not any(map(is_number, classes)):
            found = np.array(lookup(names, list(map(str, range(len(classes))))), int)
        passed = np.isin(names, self.void)
        for place in np.flatnonzero(((found < 0) & ~passed)[codes])[:1]:
            raise table.fault(
                rows[place],
                f"{name} has {names[codes[place]]!r}, {not_among(classes)}. List each output's "
                "label with --set task.classes=[...], or names to pass over in task.void",
            )
        marks, kept = torch.zeros(len(table), len(classes), dtype=torch.int8), ~passed[codes]
        marks[rows[kept], found[codes[kept]]] = 1
        return marks

    def _require_usual_threshold(self, table: Table, classes: Sequence[str], probs: Tensor) -> None:
        matrix = find(table, "predictions", self.columns)
        if not matrix or not (matrix.suffixes or np.ndim(table.columns[matrix.columns[0]][:1]) > 1):
            return
        require_usual(self._values(table, matrix, classes), probs, table.source)


def _is_named(matrix: Matrix) -> bool:
    return not all_numbers(matrix.suffixes)


def _places(table: Table, matrix: Matrix, classes: Sequence[str], what: str) -> list[int]:
    places = lookup(classes, matrix.suffixes)
    if -1 in places:
        raise InputError(f"{table.source} has no {what} column for {classes[places.index(-1)]!r}")
    return places
