"""The probability from which each label is predicted."""

from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from uqbench import Data, InputError, Misreading

from ..._shared.label_losses import UNKNOWN
from .._names import lookup
from ._labels import not_among

_Cut = Annotated[float, Field(gt=0, lt=1)]
Threshold = _Cut | list[_Cut] | dict[str, _Cut] | Literal["tuned"]
_USUAL = 0.5
_ROUNDING = 1e-6
"""A probability that equals its threshold reaches it, in float32 too."""
_PRINTED = 0.005
"""How far a table with two decimals may have moved a probability."""
_FEWEST = 10
_WIDEST = 30.0


def margins(threshold: Threshold | None, logits: Tensor) -> Tensor:
    """Return how far each logit lies above that of its threshold."""
    # Splits are searched for copies before the option is `settled`, and any threshold does there.
    fits = isinstance(threshold, list) and len(threshold) == logits.shape[1]
    cuts = threshold if fits or isinstance(threshold, float) else _USUAL
    return logits - (torch.tensor(cuts, dtype=torch.float64).logit() - _ROUNDING).to(logits)


def settled(threshold: Threshold | None, data: Data) -> float | list[float] | None:
    """Turn the option into one number, or one for each of the data's labels."""
    if threshold == "tuned":
        probe = data.splits.get("probe")
        if probe is None or "label_logits" not in probe.saved:
            raise InputError(
                "task.threshold=tuned needs saved probabilities or logits of a probe split, as "
                "in evaluate --probe FILE. For a model, give the thresholds as numbers"
            )
        return _tuned(probe.saved["label_logits"], probe.labels)
    if isinstance(threshold, dict):
        cuts = [_USUAL] * len(data.classes)
        for name, number in zip(threshold, lookup(threshold, data.classes), strict=True):
            if number < 0:
                raise InputError(f"task.threshold names {name!r}, {not_among(data.classes)}")
            cuts[number] = threshold[name]
        return cuts
    if isinstance(threshold, list) and len(threshold) != len(data.classes):
        raise InputError(
            f"task.threshold lists {len(threshold)} values for {len(data.classes)} labels"
        )
    return threshold


def require_usual(found: Tensor, probs: Tensor, source: str) -> None:
    """Refuse saved decisions that were made at other thresholds than 0.5."""
    said = found == 1
    differs = (said != (probs >= 1 / 2)) & ((probs - 1 / 2).abs() > _PRINTED)
    if not (said | (found == 0)).all() or not differs.any():
        return
    low, high = probs.where(~said, 0).amax(0), probs.where(said, 1).amin(0)
    if (low > high + _PRINTED).any():
        raise InputError(
            f"{source}: no threshold on its outputs gives its predicted labels. "
            "To predict from the outputs alone, add --set task.threshold=0.5"
        )
    cuts = [
        _plain_between(*pair) if other else 0.5
        for *pair, other in zip(low.tolist(), high.tolist(), differs.any(0), strict=True)
    ]
    cause = "its labels were predicted at other thresholds than 0.5"
    raise Misreading(cause, {"threshold": cuts}, {"threshold": 0.5}).refusal(source)


def _tuned(logits: Tensor, labels: Tensor) -> list[float]:
    """Give each label its best F1. Rare ones share the threshold with the best F1 of all labels."""
    if not (labels == 1).any():
        raise InputError("task.threshold=tuned needs labels, and the probe split has none")
    shared, counts = _best_cut(logits, labels), (labels == 1).sum(0).tolist()
    return [
        _best_cut(logits[:, number], labels[:, number]) if count >= _FEWEST else shared
        for number, count in enumerate(counts)
    ]


def _best_cut(logits: Tensor, labels: Tensor) -> float:
    known = labels != UNKNOWN
    values, places = np.unique(logits[known].double().numpy(), return_inverse=True)
    hits, sizes = (np.bincount(places, w)[::-1].cumsum()[::-1] for w in (labels[known], None))
    best = int(np.argmax(hits / (sizes + hits[0])))
    below = values[best - 1] if best else values[0] - 1
    return float(1 / (1 + np.exp(-np.clip((below + values[best]) / 2, -_WIDEST, _WIDEST))))


def _plain_between(low: float, high: float) -> float:
    """Return a number with few digits that lies between two, or else the higher."""
    rounded = (round((low + high) / 2, digits) for digits in range(1, 12))
    return next((one for one in rounded if low < one < high), min(high, 1 - 1e-12))
