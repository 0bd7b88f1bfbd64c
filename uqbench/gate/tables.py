"""What a gate does on each split: in all, by class, and against each limit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqbench.data.dataset import SHIFT, is_labelled
from uqbench.gate.terms import Terms, has_groups
from uqbench.kinds.gate_method import Limit, Thresholds
from uqbench.kinds.task import class_name
from uqbench.scoring.score_table import SCORE, ScoreTable

DEFERRED = "deferred"
Decided = Mapping[str, pd.DataFrame]
"""Each split's rows as a gate method reads them, with the column `accepted`."""


def decided(
    splits: Mapping[str, ScoreTable],
    alias: str,
    thresholds: Thresholds,
    terms: Terms,
    classes: Sequence[str],
) -> Decided:
    """Apply the thresholds to each split that has what they go by."""
    return {
        role: rows.assign(accepted=thresholds.accepts(rows["score"], rows.get("predictions")))
        for role, samples in splits.items()
        if SCORE + alias in samples.table
        if "predictions" in samples.table or not thresholds.by_class
        for rows in [terms.rows(samples.table, alias, classes)]
    }


def split_table(splits: Decided, defer_cost: float | None = None) -> pd.DataFrame:
    """Tabulate coverage, risk and the cost per input. Every accepted OOD sample is an error."""
    rows = [{"split": role, **_outcome(table)} for role, table in splits.items()]
    for row, table in zip(rows, splits.values(), strict=True):
        if defer_cost and "cost" in table:
            row["cost"] = table["cost"].where(table["accepted"], defer_cost).mean()
    return pd.DataFrame(rows)


def by_split(splits: Mapping[str, ScoreTable], alias: str, threshold: float) -> pd.DataFrame:
    """Tabulate what one threshold would do."""
    return split_table(decided(splits, alias, Thresholds(threshold), Terms(None, 0), ()))


def class_table(splits: Decided, classes: Sequence[str]) -> pd.DataFrame:
    """Tabulate each true class, on the labelled splits that are not shifted."""
    rows = []
    for role, table in _of_classes(splits, classes).items():
        given = table.loc[table["accepted"], "predictions"].value_counts()
        for number, own in table.groupby("labels"):
            outcome = _outcome(own)
            right = outcome["accepted"] - outcome["accepted_errors"]
            rates = {
                "recall": right / len(own),
                "precision": right / given[number] if number in given else np.nan,
                "miss_rate": outcome["accepted_errors"] / len(own),
            }
            rows.append({"split": role, "class": class_name(classes, number)} | outcome | rates)
    return pd.DataFrame(rows)


def limit_table(splits: Decided, limits: Sequence[Limit]) -> pd.DataFrame:
    """Set each limit beside what each labelled split shows: so many `errors` `out_of` so many."""
    rows = []
    for role, table in ((role, table) for role, table in splits.items() if is_labelled(role)):
        accepted = table["accepted"].to_numpy()
        for limit in limits:
            own = limit.rows(table)
            rows.append(
                {
                    "split": role,
                    "limit": limit.kind.replace("_", " "),
                    "class": limit.name,
                    "at_most": limit.most,
                    "observed": limit.observed(table, accepted),
                    "errors": table[limit.loss].to_numpy()[own & accepted].sum(),
                    "out_of": (own & accepted if limit.kind == "risk" else own).sum(),
                }
            )
    return pd.DataFrame(rows)


def confusion_counts(splits: Decided, classes: Sequence[str]) -> pd.DataFrame:
    """Count, on test, each pair of a true class and an accepted label. Deferred ones have none."""
    if (table := _of_classes(splits, classes).get("test")) is None:
        return pd.DataFrame()
    given = table["predictions"].where(table["accepted"])
    pairs = pd.DataFrame({"true": table["labels"], "given": given})
    return pairs.value_counts(dropna=False, sort=False).reset_index()


def confusion_matrix(counts: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Lay those counts out with a row for each true class, and the deferred in the last column."""
    if counts.empty:
        return pd.DataFrame()
    given = counts["given"].astype(float)
    numbers = sorted({*range(len(classes)), *given.dropna().astype(int)})
    rows = sorted(set(counts["true"]))
    matrix = np.zeros((len(rows), len(numbers) + 1), int)
    # NaN sorts last.
    matrix[np.searchsorted(rows, counts["true"]), np.searchsorted(numbers, given)] = counts["count"]
    names = [class_name(classes, number) for number in numbers]
    names = [f"{name} (class)" if name == DEFERRED else name for name in names]
    index = pd.Index([class_name(classes, number) for number in rows], name="true class")
    return pd.DataFrame(matrix, index, [*names, DEFERRED])


def _of_classes(splits: Decided, classes: Sequence[str]) -> Decided:
    return {
        role: table
        for role, table in splits.items()
        if classes and is_labelled(role) and not role.startswith(SHIFT)
    }


def _outcome(table: pd.DataFrame) -> dict[str, Any]:
    accepted = table.loc[table["accepted"], "loss"]
    outcome = {
        "samples": len(table),
        "accepted": len(accepted),
        "coverage": len(accepted) / len(table),
        "accepted_errors": accepted.sum(),
        "risk": accepted.mean(),
    }
    if has_groups(table) and len(accepted):
        outcome["risk_per_group"] = Limit("risk", 1).observed(table, table["accepted"].to_numpy())
    return outcome
