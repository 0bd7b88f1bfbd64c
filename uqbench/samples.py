"""Score one split, batch by batch, into one row per sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from uqbench.fields import Batch, Fields
from uqbench.metric import COLUMNS, Metric
from uqbench.panel import Panel
from uqbench.progress import progress_bar
from uqbench.scores import Scores, per_sample


@dataclass
class Samples:
    """The rows of one split. `problems` and `notes` are keyed by the column they concern."""

    table: pd.DataFrame
    problems: dict[str, Exception] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)


def score_split(panel: Panel, role: str, metrics: Sequence[Metric]) -> Samples:
    """Make the columns `id`, `group`, `loss`, `score:LABEL` and so on."""
    outputs = panel.feed.outputs(role)
    split = outputs.split
    columns: dict[str, Any] = {"id": split.ids, "group": split.groups}
    problems: dict[str, Exception] = {}
    start = 0
    with progress_bar(f"Scoring {role}", len(split)) as advance:
        for fields in outputs.batches(panel.needs()):
            found = _model_columns(fields, metrics) | _scorer_columns(
                panel.score(fields, role, start)
            )
            for column, values in found.items():
                if isinstance(values, Exception):
                    problems.setdefault(column, values)
                    continue
                # Filled in place: small pieces kept between large batches fragment the heap.
                if column not in columns:
                    columns[column] = np.full(
                        len(split), np.nan if values.is_floating_point() else -1
                    )
                columns[column][start : start + len(fields)] = values.numpy()
            start += len(fields)
            advance(len(fields))
    panel.feed.release(role)

    for column in problems:
        columns.pop(column, None)
        columns.pop(column.replace("score:", "probability:", 1), None)
    notes = {
        f"score:{entry.label}": panel.notes[entry.label]
        + [note for part, note in outputs.notes.items() if part in entry.fields(entry.scorer.needs)]
        for entry in panel.entries
    }
    return Samples(pd.DataFrame(columns), problems, notes)


def _scorer_columns(scores: Mapping[str, Scores | Exception]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for label, found in scores.items():
        columns[f"score:{label}"] = found if isinstance(found, Exception) else found.score
        if isinstance(found, Scores) and found.probability is not None:
            columns[f"probability:{label}"] = found.probability
    return columns


def _model_columns(fields: Fields, metrics: Sequence[Metric]) -> dict[str, Any]:
    columns: dict[str, Any] = {"loss": per_sample(fields["loss"], len(fields))}
    for name in ("labels", "predictions"):
        if name in fields and fields[name].ndim == 1:
            columns[name] = fields[name].cpu()
    for metric in metrics:
        if wide := metric.needs - COLUMNS:
            try:
                fields.require(wide)
                batch = Batch(
                    len(fields), metric.needs - {"score", "probability"}, fields.__getitem__
                )
                columns[f"metric:{metric.name}"] = per_sample(metric.per_sample(batch), len(fields))
            except Exception as error:
                columns[f"metric:{metric.name}"] = error
    return columns
