"""Read and check the numbers of saved predictions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from uqbench import InputError, Table

from ._columns import Matrix, find_column, find_matrix

_SLACK = 1e-6
_SUM_SLACK = 0.01
_MOST_DECIMALS = 6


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
    table: Table, chosen: Mapping[str, str], predicted: NDArray[Any] | None
) -> Numbers:
    """Read the richest of logits, probabilities and confidence, and any features."""
    fields: dict[str, NDArray[Any]] = {}
    step = 0.0
    roles = sorted(("logits", "log_probs", "probs"), key=lambda role: role not in chosen)
    found = ((role, find_matrix(table, role, chosen)) for role in roles)
    role, matrix = next(((role, matrix) for role, matrix in found if matrix), ("", None))
    confidence = find_column(table, "confidence", chosen)
    if matrix:
        values = _matrix(table, matrix, role)
        if role == "logits":
            fields[role] = _logits(table, values)
        else:
            values = np.exp(values.astype(np.float64)) if role == "log_probs" else values
            values = _within_unit(table, values, matrix.columns)
            if values.shape[1] > 1:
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
        fields["samples"] = _samples(table, samples, fields.get("logits", fields.get("probs")))
    return Numbers(fields, matrix.suffixes if matrix else [], rounded=bool(step))


def _samples(table: Table, name: str, outputs: NDArray[Any] | None) -> NDArray[Any]:
    values = table.numbers([name], infinite=[-np.inf])
    fits = outputs is None or values.shape[2:] == outputs.shape[1:]
    if values.ndim != len("NTC") or values.shape[1] == 1 or not fits:
        raise InputError(
            f"{table.source}: {name} has shape {values.shape}, not N x passes x classes"
        )
    if values[:100].min() >= 0 and np.allclose(values[:100].sum(2), 1, atol=_SUM_SLACK):
        raise InputError(f"{table.source}: {name} holds probabilities; take their logarithm")
    return values


def _matrix(table: Table, matrix: Matrix, role: str) -> NDArray[Any]:
    values = table.numbers(
        matrix.columns,
        infinite=[-np.inf] if role in {"logits", "log_probs"} else [],
        # Near 1, only probabilities need more digits than float32 has.
        dtype="float64" if role == "probs" else "float32",
    )
    if not values.size or values.size != values.shape[0] * values.shape[1]:
        raise InputError(f"{table.source}: {matrix.columns[0]} has shape {values.shape}, not N x C")
    return values.reshape(values.shape[:2])


def _within_unit(table: Table, values: NDArray[Any], names: list[str]) -> NDArray[Any]:
    low, high = values.min(), values.max()
    if low < -_SLACK or high > 1 + _SLACK:
        row, column = np.argwhere((values < -_SLACK) | (values > 1 + _SLACK))[0][:2]
        raise table.fault(
            row,
            f"{names[column % len(names)]} is {values[row, column]:g}, outside [0, 1]. "
            "Call logits `logits`, divide percentages by 100, or use --score-column",
        )
    return values.clip(0, 1) if low < 0 or high > 1 else values


def _logits(table: Table, values: NDArray[Any]) -> NDArray[Any]:
    if values.shape[1] == 1:
        return np.hstack([np.zeros_like(values), values])
    for row in np.flatnonzero(values.max(1) == -np.inf)[:1]:
        raise table.fault(row, "every logit is -inf")
    return values


def _require_sums_of_one(table: Table, values: NDArray[Any], step: float) -> None:
    sums = values.sum(1, dtype=np.float64)
    wrong = (abs(sums - 1) > _SUM_SLACK + values.shape[1] * step / 2) | (sums == 0)
    for row in np.flatnonzero(wrong)[:1]:
        raise table.fault(row, f"the probabilities add up to {sums[row]:.4g}, not 1")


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
    first, second = values[predicted == names[0]], values[predicted != names[0]]
    thresholded = not len(second) or first.max() <= second.min() or second.max() <= first.min()
    below_half = bool((values < 1 / 2).any())
    if thresholded != below_half:
        raise InputError(
            f"{table.source}: its one probability could be that of the predicted class or of "
            "class 1; name the column `confidence` or `prob_1`"
        )
    return not thresholded
