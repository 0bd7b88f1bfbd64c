"""The tables by which the terminal and the report show a gate."""

from collections.abc import Iterator

import pandas as pd

from uqbench.gate.deployed import Gate
from uqbench.gate.tables import DEFERRED

_OF_CLASSES = ["class", "samples", "coverage", "risk", "recall", "precision", "miss_rate"]


def tables_to_show(
    gate: Gate, most_classes: int, widest: int
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield titled tables. Of many classes, they show those with the most misses on test."""
    yield "By split", gate.by_split
    # An overall risk alone is in that table already.
    if gate.record.miss_rates or gate.record.class_risks:
        limits = gate.by_limit
        limits = limits[limits["split"] == "test"].drop(columns="split") if len(limits) else limits
        if len(limits):
            worst = (limits["observed"] / limits["at_most"]).nlargest(most_classes)
            yield _titled("The limits on test", limits.loc[sorted(worst.index)], len(limits))
    if gate.by_class.empty:
        return
    tested = gate.by_class[gate.by_class["split"] == "test"].filter(_OF_CLASSES)
    worst_first = tested.sort_values(tested.columns[-1], ascending=False, kind="stable")
    shown = worst_first[:most_classes].sort_index()
    if gate.record.class_thresholds:
        shown = shown.assign(threshold=shown["class"].map(gate.thresholds))
    yield _titled("By class, on test", shown, len(tested))
    if not (matrix := gate.confusion).empty:
        title = "Confusion matrix on test (columns: the label that was accepted)"
        if len(matrix.columns) - 1 > widest:
            matrix = matrix[matrix.index.isin(worst_first["class"][: widest - 1])]
            own = matrix.filter([*matrix.index, DEFERRED])
            own.insert(len(own.columns) - 1, "(others)", matrix.sum(axis=1) - own.sum(axis=1))
            matrix = own
        yield _titled(title, matrix, len(tested))


def _titled(title: str, table: pd.DataFrame, total: int) -> tuple[str, pd.DataFrame]:
    return title + f": the worst {len(table)} of {total:,}" * (len(table) < total), table
