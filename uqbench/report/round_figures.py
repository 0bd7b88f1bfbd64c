"""The figure of semi-supervised rounds."""

from collections.abc import Iterator

import pandas as pd

from uqbench.report.drawing import legend, line_style, panels
from uqbench.report.figures import Plot
from uqbench.report.view import View


def rounds(view: View) -> Iterator[Plot]:
    """Test accuracy, and the share of admitted pseudo-labels that were right, by round."""
    table = view.result.tables.get("rounds", pd.DataFrame(columns=["dataset", "model"]))
    table = table[(table["dataset"] == view.cell.dataset) & (table["model"] == view.cell.model)]
    if table.empty:
        return
    figure, axes = panels(2, right=2.1, height=2.6)
    titles = {"test_accuracy": "test accuracy, %", "precision": "pseudo-labels that are right, %"}
    names = list(table["scorer"].unique())
    for one, (column, title) in zip(axes, titles.items(), strict=True):
        means = 100 * table.pivot_table(column, "round", "scorer", dropna=False)
        lines = [one.plot(means[s], marker=".", **line_style(n))[0] for n, s in enumerate(names)]
        one.set(xlabel="round", ylabel=title, xticks=means.index)
    legend(axes[1], lines, names)
    yield Plot("rounds", figure, "Means over the seeds. Round 0 has no pseudo-labels.")
