"""Settle which class each label, prediction and output of saved predictions means."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import Data, InputError, Table

from ..._shared.labels import MAX_CLASSES
from .._names import all_numbers, in_order, indices, is_number, likely_offset, lookup, vocabulary
from ._class_map import require_one_order
from ._order import counted_from_elsewhere
from ._rows import Rows, class_indices


def name_the_numbers(rows: Rows, classes: Sequence[str]) -> None:
    """Say what numbered labels mean, beside columns that are named after classes."""
    names = np.array(classes, object)
    rows.labels = names[class_indices(rows.table, rows.labels, classes, "label").numpy()]
    if rows.predicted is not None:
        predicted = class_indices(rows.table, rows.predicted, classes, "prediction")
        rows.predicted = names[predicted.numpy()]


def name_classes(parts: Sequence[Rows], given: Sequence[str], known: Data | None) -> list[str]:
    """Name the classes, in the order of the outputs where there are any."""
    table, outputs, suffixes = parts[-1].table, parts[-1].numbers.outputs, parts[-1].numbers.classes
    labels = in_order(name for rows in parts for name in pd.unique(rows.labels))
    columns = [rows.predicted for rows in parts if rows.predicted is not None]
    predicted = in_order(name for column in columns for name in pd.unique(column))
    numbered = all_numbers(predicted if outputs is None else suffixes)
    if known and not given and numbered and (known.class_map or not all_numbers(known.classes)):
        require_one_order(known)
        given = known.classes
        if known.class_map:
            # A class map need not name the outputs that no folder stands for.
            width = int(predicted[-1]) + 1 if outputs is None else outputs.shape[1]
            given = [*given, *(f"output {i}" for i in range(len(given), min(width, MAX_CLASSES)))]
    if outputs is None:
        return list(given) or vocabulary(labels, predicted, table.source)
    if given:
        if len(given) != outputs.shape[1]:
            raise InputError(
                f"{table.source} has {outputs.shape[1]} outputs for {len(given)} classes"
            )
        return list(given)
    if len(suffixes) == 1:
        return _binary_classes(suffixes[0], labels, table.source)
    return suffixes or [str(index) for index in range(outputs.shape[1])]


def _binary_classes(positive: str, labels: Sequence[str], source: str) -> list[str]:
    """Name the two classes of a lone column such as `prob_dog`."""
    if set(labels) <= {"0", "1"} and lookup([positive], "01") == [-1]:
        return [f"not {positive}", positive]
    others = [name for name, index in zip(labels, lookup(labels, [positive]), strict=True) if index]
    if len(others) <= 1:
        return [*(others or ["0" if positive == "1" else f"not {positive}"]), positive]
    raise InputError(
        f"{source} has one output, for {positive!r}, but the labels {', '.join(others[:3])} besides"
    )


def find_offset(rows: Rows, classes: Sequence[str]) -> int:
    """Find labels that count from 1 beside outputs that count from 0, or the reverse."""
    outputs = rows.numbers.outputs
    if not all_numbers(pd.unique(rows.labels)):
        return 0
    numbers = np.array([int(n) for n in classes] if all_numbers(classes) else range(len(classes)))
    labels = rows.labels.astype(float)
    if outputs is not None:
        predicted = numbers[outputs.argmax(1)]
    else:
        assert rows.predicted is not None
        predicted = numbers[indices(rows.predicted, numbering(rows.predicted, classes))]
    offset = likely_offset(labels, predicted)
    only_reading = not np.isin(labels, numbers).all() and np.isin(labels + offset, numbers).all()
    if offset and not only_reading:
        raise counted_from_elsewhere(offset).refusal(rows.table.source)
    return offset


def moved(labels: NDArray[Any], offset: int) -> NDArray[Any]:
    if not offset:
        return labels
    return np.array(
        [str(int(name) + offset) if is_number(name) else name for name in labels], object
    )


def predicted_indices(
    table: Table,
    predicted: NDArray[Any],
    outputs: NDArray[Any] | None,
    classes: Sequence[str],
    offset: int = 0,
) -> torch.Tensor:
    """Read the predicted labels, which may be numbered as the labels are or as the outputs are."""
    readings = [(predicted, numbering(predicted, classes))]
    if outputs is not None:
        readings += [(predicted, classes), (moved(predicted, offset or -1), classes)]
        largest = outputs.argmax(1)
        found = [indices(*reading) for reading in readings]
        fits = [(one.min() >= 0, np.mean(one == largest)) for one in found]
        readings = [readings[fits.index(max(fits))]]
    return class_indices(table, *readings[0], "prediction")


def numbering(predicted: NDArray[Any], classes: Sequence[str]) -> Sequence[str]:
    """Spell each output as predicted labels do: by its class, or by a number in rising order."""
    if not all_numbers(classes):
        return classes
    said, positions = set(pd.unique(predicted)), list(map(str, range(len(classes))))
    return positions if said <= set(positions) and not said <= set(classes) else in_order(classes)


def by_position(rows: Rows, classes: Sequence[str]) -> bool:
    """Tell whether the labels are numbers, while the classes have names."""
    labels = pd.unique(rows.labels)
    return all_numbers(labels) and max(lookup(labels, classes)) < 0


def remarks(test: Rows, names: Sequence[str], known: Data | None) -> Iterator[str]:
    """Say what was assumed, and what was left unused."""
    outputs = test.numbers.outputs
    if outputs is not None and test.numbers.classes and by_position(test, names):
        yield "The labels are read as positions among the columns of the classes."
    if outputs is None and known and not known.class_map:
        found = zip(names, lookup(names, known.classes), strict=True)
        if strangers := [name for name, index in found if index < 0]:
            yield f"Classes that the dataset lacks count as wrong: {', '.join(strangers[:5])}."
    if not test.numbers.fields.keys() & {"logits", "probs", "confidence"}:
        for unused in test.table.find(("score", "scores"))[:1]:
            yield (
                f"The column {unused} does not say what it holds. Use it with --score-column, "
                f"or with --set task.columns.confidence={unused} if it is a probability."
            )
