"""Read and check the numbers of saved predictions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqbench import InputError, Misreading, Table

from .._columns import Matrix, find_class_columns, find_column, find_matrix
from ._outputs import Kind

_SLACK = 1e-6
_SUM_SLACK = 0.01
_MOST_DECIMALS = 6


class Reading(NamedTuple):
    """The task's options, as the readers need them."""

    columns: Mapping[str, str]
    output: Kind | None
    as_logits: Callable[[Tensor, Kind | None], Tensor]
    classes: Sequence[str]
    class_map: Any
    offset: int | None
    void: Sequence[str] | None
    negated: bool

    def choosing(self, role: str, column: str) -> "Reading":
        """Give a column a role."""
        return self._replace(columns={**self.columns, role: column})


class Numbers(NamedTuple):
    """A table's numeric fields."""

    fields: dict[str, NDArray[Any]]
    classes: list[str]
    """The class that each column of logits or probabilities is named after."""
    rounded: bool

    @property
    def outputs(self) -> NDArray[Any] | None:
        """The logits or else the probabilities, N x classes."""
        return self.fields.get("logits", self.fields.get("probs"))


def read_numbers(
    table: Table, reading: Reading, predicted: NDArray[Any] | None, classes: Sequence[str]
) -> Numbers:
    """Read the richest of logits, probabilities and confidence, and any features.

    Columns that are named after the `classes` alone count as outputs too.
    """
    fields: dict[str, NDArray[Any]] = {}
    step, chosen = 0.0, reading.columns
    role, matrix = _find_outputs(table, reading, classes)
    confidence = find_column(table, "confidence", chosen)
    if matrix:
        values = _matrix(table, matrix, role, _never(role, reading))
        if role == "log_probs" and values.max() > 0.01:
            kind = "probs" if values.min() >= 0 and values.max() <= 1 else "logits"
            cause = f"{matrix.columns[0]} holds {kind}, since log-probabilities are never above 0"
            raise Misreading(cause, {"output": kind}, {}).refusal(table.source)
        values = np.exp(values.astype(np.float64)) if role == "log_probs" else values
        values = values if role == "logits" else _within_unit(table, values, matrix.columns)
        if role in {"logits", "sigmoids"}:
            fields["logits"] = _logits(table, values, role, reading)
        elif values.shape[1] > 1:
            fields["probs"], step = values, _rounding_step(values)
            _require_sums_of_one(table, values, step)
        elif matrix.suffixes or not _is_of_the_prediction(table, values[:, 0], predicted):
            fields["probs"] = np.hstack([1 - values.astype(np.float64), values])
        else:
            fields["confidence"] = values[:, 0]
    if confidence and not fields.keys() & {"logits", "probs"}:
        values = _within_unit(table, table.numbers([confidence]), [confidence])
        if values.size != len(table):
            raise InputError(f"{table.source}: {confidence} must have one value per row")
        fields["confidence"] = values.ravel()
    if features := find_matrix(table, "features", chosen):
        fields["features"] = _matrix(table, features, "features")
    if samples := find_column(table, "logit_samples", chosen):
        draws = _samples(table, samples, fields.get("logits", fields.get("probs")), reading)
        fields["samples"] = -draws if reading.negated else draws
    return Numbers(fields, matrix.suffixes if matrix else [], rounded=bool(step))


def _never(role: str, reading: Reading) -> list[float]:
    """Return the infinity, if any, that an output of this kind has for an impossible class."""
    return [np.inf if reading.negated else -np.inf] if role in {"logits", "log_probs"} else []


def _find_outputs(
    table: Table, reading: Reading, classes: Sequence[str]
) -> tuple[str, Matrix | None]:
    """Return what the outputs are, and their columns. `task.output` overrules their name."""
    roles = sorted(("logits", "log_probs", "probs"), key=lambda role: role not in reading.columns)
    for role in roles:
        if matrix := find_matrix(table, role, reading.columns, classes):
            return reading.output or role, matrix
    # Probabilities show by their sum whether a class is missing.
    complete = bool(reading.classes) or reading.output in {None, "probs"}
    return reading.output or "probs", find_class_columns(table, classes, complete=complete)


def _samples(
    table: Table, name: str, outputs: NDArray[Any] | None, reading: Reading
) -> NDArray[Any]:
    values = table.numbers([name], infinite=_never("logits", reading))
    fits = outputs is None or values.shape[2:] == outputs.shape[1:]
    if values.ndim != 3 or values.shape[1] == 1 or not fits:  # N x T x C
        raise InputError(
            f"{table.source}: {name} has shape {values.shape}, not N x passes x classes"
        )
    if values[:100].min() >= 0 and np.allclose(values[:100].sum(2), 1, atol=_SUM_SLACK):
        raise InputError(f"{table.source}: {name} holds probabilities; take their logarithm")
    return values


def _matrix(
    table: Table, matrix: Matrix, role: str, infinite: Sequence[float] = ()
) -> NDArray[Any]:
    shape: Any = getattr(table.columns[matrix.columns[0]], "shape", ())
    if len(shape) == 2 and shape[0] != shape[1] == len(table):
        raise InputError(
            f"{table.source}: {matrix.columns[0]} has shape {shape}, with the samples last; "
            "save its transpose"
        )
    values = table.numbers(
        matrix.columns,
        infinite=infinite,
        # Near 1, only probabilities need more digits than float32 has.
        dtype="float64" if role == "probs" else "float32",
    )
    if not values.size or values.size != values.shape[0] * values.shape[1]:
        raise InputError(f"{table.source}: {matrix.columns[0]} has shape {values.shape}, not N x C")
    return values.reshape(values.shape[:2])


def _within_unit(table: Table, values: NDArray[Any], names: list[str]) -> NDArray[Any]:
    low, high = values.min(), values.max()
    if low < -_SLACK or high > 1 + _SLACK:
        outside = ((values < -_SLACK) | (values > 1 + _SLACK)).any(1).mean()
        if values.shape[1] > 1 and low < 0 and outside > 1 / 2:
            cause = f"{names[0]} holds logits or log-probabilities, since it leaves [0, 1]"
            raise Misreading(cause, {"output": "logits"}, {}).refusal(table.source)
        row, column = np.argwhere((values < -_SLACK) | (values > 1 + _SLACK))[0][:2]
        raise table.fault(
            row,
            f"{names[column % len(names)]} is {values[row, column]:g}, outside [0, 1]. "
            "Call logits `logits`, divide percentages by 100, or use --score-column",
        )
    return values.clip(0, 1) if low < 0 or high > 1 else values


def _logits(table: Table, values: NDArray[Any], role: Any, reading: Reading) -> NDArray[Any]:
    if values.shape[1] == 1 or role == "sigmoids" or reading.negated:
        values = reading.as_logits(torch.tensor(values.astype(np.float32)), role).numpy()
    for row in np.flatnonzero(values.max(1) == -np.inf)[:1]:
        raise table.fault(row, "every logit is -inf")
    return values


def _require_sums_of_one(table: Table, values: NDArray[Any], step: float) -> None:
    sums = values.sum(1, dtype=np.float64)
    wrong = (abs(sums - 1) > _SUM_SLACK + values.shape[1] * step / 2) | (sums == 0)
    if wrong.mean() > 1 / 2 and (sums > 1 + _SUM_SLACK).any():
        cause = "each probability is from a sigmoid of its own, since they do not add up to 1"
        raise Misreading(cause, {"output": "sigmoids"}, {}).refusal(table.source)
    for row in np.flatnonzero(wrong)[:1]:
        raise table.fault(
            row,
            f"the probabilities add up to {sums[row]:.4g}, not 1. If the column of a class was "
            "missed, list the classes with --set task.classes=[...]. "
            "If each is from a sigmoid of its own, add --set task.output=sigmoids",
        )


def _rounding_step(values: NDArray[Any]) -> float:
    """Return 0.001 for values that were rounded to three decimals, and 0 if they were not."""
    some = values[:: max(1, len(values) // 1000)].astype(np.float64)
    for decimals in range(2, _MOST_DECIMALS + 1):
        if np.allclose(some, some.round(decimals), rtol=2e-7, atol=0):
            return float(10.0**-decimals)
    return 0.0


def _is_of_the_prediction(
    table: Table, values: NDArray[Any], predicted: NDArray[Any] | None
) -> bool:
    """Tell a lone `prob` of the predicted class from a binary model's `prob` of class 1."""
    if predicted is None:
        return False
    names = np.unique(predicted)
    if len(names) > 2:
        return True
    thresholded = len(names) == 1 or apart(values, predicted == names[0])
    below_half = bool((values < 1 / 2).any())
    if thresholded != below_half:
        raise InputError(
            f"{table.source}: its one probability could be that of the predicted class or of "
            "class 1; name the column `confidence` or `prob_1`"
        )
    return not thresholded


def apart(values: NDArray[Any], rows: NDArray[np.bool_]) -> bool:
    """Tell whether a threshold on the values parts these rows from the others."""
    return bool(
        values[rows].max() <= values[~rows].min() or values[~rows].max() <= values[rows].min()
    )
