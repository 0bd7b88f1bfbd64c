"""Read predictions that have no labels, as a gate meets them."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from uqbench import InputError, Split, Table, table_split

from ._columns import find_column
from ._names import all_numbers, indices, lookup
from ._saved import as_fields
from ._values import read_numbers


def read_inputs(
    table: Table,
    columns: Mapping[str, str],
    classes: Sequence[str],
    like: Mapping[str, Sequence[int]],
) -> tuple[Split, Sequence[str]]:
    """Read the fields that `like` gives the shapes of. Also name each predicted number."""
    column = find_column(table, "predictions", columns)
    predicted = table.text(column) if column else None
    if "confidence" in like and not find_column(table, "confidence", columns):
        columns = {**columns, "confidence": find_column(table, "probs", columns) or "confidence"}
    numbers = read_numbers(table, columns, predicted)
    for name in like.keys() & {"logits", "probs", "confidence", *numbers.fields}:
        found = numbers.fields.get(name)
        if found is None or list(found.shape[1:]) != list(like[name]):
            size = "".join(f" for {width} classes or features" for width in like[name][-1:])
            raise InputError(f"{table.source} is of another model: the gate needs {name}{size}")
    named = numbers.classes[1:] and not all_numbers(numbers.classes)
    if named and lookup(numbers.classes, classes) != list(range(len(classes))):
        raise InputError(f"{table.source} has other classes than the gate, or in another order")

    predictions = None
    if predicted is not None and numbers.outputs is None:
        found = indices(predicted, classes)
        strangers, others = pd.factorize(predicted[found < 0])
        found[found < 0], classes = len(classes) + strangers, [*classes, *others]
        predictions = torch.from_numpy(found)
    elif (
        predicted is not None
        and numbers.outputs is not None
        and ("predictions" in like or not like)
    ):
        found, best = indices(predicted, classes), numbers.outputs.argmax(1)
        from_one = all_numbers(predicted) and np.array_equal(predicted.astype(int) - 1, best)
        for row in () if from_one else np.flatnonzero(found < 0)[:1]:
            raise table.fault(row, f"the prediction {predicted[row]!r} is not among the classes")
        predictions = torch.from_numpy(best if from_one else found)
    # A few rows cannot show whether a model's probabilities are rounded; the calibration did.
    numbers = numbers._replace(rounded="log_odds" in like) if like else numbers
    return table_split(table, "row", None, as_fields(numbers, predictions), columns), classes
