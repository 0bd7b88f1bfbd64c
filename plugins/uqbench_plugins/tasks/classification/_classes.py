"""Settle which class each label, prediction and output of saved predictions means."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench import MAX_CLASSES, Data, InputError

from ._class_map import require_one_order
from ._names import all_numbers, in_order, indices, is_number, likely_offset, lookup, vocabulary
from ._rows import Rows, class_indices


def name_the_numbers(rows: Rows, classes: Sequence[str]) -> None:
    """Where the columns are named after classes, a given list says what the numbers mean."""
    if classes and not all_numbers(rows.numbers.classes):
        names = np.array(classes, object)
        rows.labels = names[class_indices(rows.table, rows.labels, classes, "label").numpy()]
        if rows.predicted is not None:
            rows.predicted = names[
                class_indices(rows.table, rows.predicted, classes, "prediction").numpy()
            ]


def name_classes(parts: Sequence[Rows], given: Sequence[str], known: Data | None) -> list[str]:
    """Name the classes, in the order of the outputs where there are any."""
    table, outputs, suffixes = parts[-1].table, parts[-1].numbers.outputs, parts[-1].numbers.classes
    labels = in_order(name for rows in parts for name in pd.unique(rows.labels))
    columns = [rows.predicted for rows in parts if rows.predicted is not None]
    predicted = in_order(name for column in columns for name in pd.unique(column))
    by_position = all_numbers(predicted if outputs is None else suffixes)
    if known and not given and by_position and (known.class_map or not all_numbers(known.classes)):
        require_one_order(known)
        given = known.classes
        if known.class_map:
            # A class map need not name the outputs that no folder stands for.
            width = int(predicted[-1]) + 1 if outputs is None else outputs.shape[1]
            given = [*given, *(f"output {i}" for i in range(len(given), min(width, MAX_CLASSES)))]
    if outputs is None:
        return list(given) or vocabulary(labels, predicted, table.source)
    if given and by_position:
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
        predicted = numbers[indices(rows.predicted, classes)]
    offset = likely_offset(labels, predicted)
    only_reading = not np.isin(labels, numbers).all() and np.isin(labels + offset, numbers).all()
    if offset and not only_reading:
        raise InputError(
            f"{rows.table.source}: the labels start at {labels.min():g} and the predictions at "
            f"{predicted.min()}, and they agree far better one apart. Say which is meant with "
            f"--set task.label_offset={offset} or --set task.label_offset=0"
        )
    return offset


def moved(labels: NDArray[Any], offset: int) -> NDArray[Any]:
    if not offset:
        return labels
    return np.array(
        [str(int(name) + offset) if is_number(name) else name for name in labels], object
    )


def predicted_indices(rows: Rows, classes: Sequence[str], offset: int) -> torch.Tensor | None:
    """Read the predicted labels, which may count as the labels do or as the outputs do."""
    predicted, outputs = rows.predicted, rows.numbers.outputs
    if predicted is None:
        return None
    if offset and outputs is not None:
        readings = (predicted, moved(predicted, offset))
        predicted = max(
            readings, key=lambda cells: np.mean(indices(cells, classes) == outputs.argmax(1))
        )
    return class_indices(rows.table, predicted, classes, "prediction")


def remarks(test: Rows, names: Sequence[str], known: Data | None) -> Iterator[str]:
    """Say what was assumed, and what was left unused."""
    outputs, labels = test.numbers.outputs, pd.unique(test.labels)
    by_position = all_numbers(labels) and max(lookup(labels, names)) < 0
    if outputs is not None and test.numbers.classes and by_position:
        predicted, numbers = outputs.argmax(1), test.labels.astype(int)
        as_sorted = np.argsort(np.argsort(names))[predicted]
        if np.mean(as_sorted == numbers) > np.mean(predicted == numbers):
            raise InputError(
                f"{test.table.source}: the labels fit the sorted class names better than the "
                "order of the columns; list the classes in order with --set task.classes=[...]"
            )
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
