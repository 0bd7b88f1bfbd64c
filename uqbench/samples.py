"""Score one split, batch by batch, into one row per sample."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import torch

from uqbench.fields import Batch, Fields
from uqbench.metric import COLUMNS, Metric
from uqbench.panel import Panel
from uqbench.progress import progress_bar
from uqbench.scores import Scores, joined, per_sample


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
    pieces: dict[str, list[Any]] = defaultdict(list)
    problems: dict[str, Exception] = {}
    with progress_bar(f"Scoring {role}", len(split)) as advance:
        for index, fields in enumerate(outputs.batches(panel.needs())):
            found = {f"score:{k}": v for k, v in panel.score(fields, role, index).items()}
            for column, values in (_model_columns(fields, metrics) | found).items():
                if isinstance(values, Exception):
                    problems.setdefault(column, values)
                else:
                    pieces[column].append(values)
            advance(len(fields))
    panel.feed.release(role)

    columns: dict[str, Any] = {"id": split.ids, "group": split.groups}
    for column, parts in pieces.items():
        if column in problems:
            continue
        if isinstance(parts[0], Scores):
            scores = joined(parts)
            columns[column] = scores.score.numpy()
            if scores.probability is not None:
                columns[column.replace("score:", "probability:", 1)] = scores.probability.numpy()
        else:
            columns[column] = torch.cat(parts).numpy()
    notes = {
        f"score:{entry.label}": panel.notes[entry.label]
        + [note for part, note in outputs.notes.items() if part in entry.fields(entry.scorer.needs)]
        for entry in panel.entries
    }
    return Samples(pd.DataFrame(columns), problems, notes)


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
