"""A table of a multi-label model's results for each label: labels.csv, and in the report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqbench import Content, ReportSection, Writer, hookimpl, write_csv

from ..._shared.label_tallies import auroc, average_precision, ece, f1, ratio

_COUNTS, _BINS = "metric:macro_f1", "metric:label_ece"
_FROM_TALLIES = {
    "f1": (_COUNTS, f1),
    "ap": ("metric:mean_ap", average_precision),
    "auroc": ("metric:macro_auroc", auroc),
    "ece": (_BINS, ece),
}
_KEYS = ["dataset", "model", "seed", "split"]
_MOST_SHOWN = 100
_TERMS = {
    "threshold": "The probability from which the label is predicted",
    "present": "How many images have the label",
    "recall": "The share of those in which it is found",
    "precision": "The share of its predictions that are right",
    "f1": "The harmonic mean of recall and precision",
    "ap": "The average precision over all thresholds",
    "auroc": "The chance that an image with the label gets a higher probability than one without",
    "ece": "The mean gap between its probability and how often it is present. Lower is better",
}


def label_table(result: Any) -> pd.DataFrame:
    """Return a row for each label, seed and labelled split of each multi-label model."""
    tables = {
        (cell.dataset, cell.model, seed, role): _of_split(cell.manifest, samples.tallies)
        for cell in result.cells
        for seed, splits in cell.seeds.items()
        for role, samples in splits.items()
        if _COUNTS in samples.tallies
    }
    return pd.concat(tables, names=_KEYS).reset_index(_KEYS) if tables else pd.DataFrame()


def _of_split(manifest: Any, tallies: Any) -> pd.DataFrame:
    found, present, predicted = tallies[_COUNTS]
    usual = 0.5 if _BINS in tallies else np.nan  # Else it may have no probabilities.
    columns = {
        "label": manifest.classes,
        "threshold": manifest.loss_options.get("threshold") or usual,
        "present": present,
        "recall": ratio(found, present),
        "precision": ratio(found, predicted),
    }
    for name, (key, by_label) in _FROM_TALLIES.items():
        if key in tallies:
            columns[name] = by_label(tallies[key])
    return pd.DataFrame(columns)


class LabelsCsv(Writer):
    """labels.csv: each label's recall, precision and calibration, for a multi-label model."""

    name, files = "label-table", ("labels.csv",)

    def write(self, result: Any, folder: Path) -> None:
        if len(table := label_table(result)):
            write_csv(table, folder / self.files[0])


class LabelSection(ReportSection):
    """Each label's recall, precision and calibration on test, for a multi-label model."""

    name = "each-label"
    order: int = 60

    def contents(self, result: Any) -> Iterator[Content]:
        if len(result.cells) == 1 and len(table := label_table(result)):
            test = table[table["split"] == "test"].drop(columns=_KEYS)
            means = test.groupby("label", sort=False).mean().astype({"present": int})
            shown = means.sort_values("present", ascending=False, kind="stable")[:_MOST_SHOWN]
            more = [f"These are the {_MOST_SHOWN} commonest labels."] * (len(means) > len(shown))
            yield Content(
                title="Which labels does the model miss?",
                terms={name: _TERMS[name] for name in shown.columns},
                tables=[("Each label on test, averaged over the seeds", shown)],
                notes=[*more, "labels.csv has every label, split and seed."],
            )


@hookimpl
def uqbench_writers() -> list[type[Writer]]:
    return [LabelsCsv]


@hookimpl
def uqbench_report_sections() -> list[type[ReportSection]]:
    return [LabelSection]
