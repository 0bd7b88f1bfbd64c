"""The figures of the test split, and of a semi-supervised method's rounds."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from uqbench.gate.terms import has_classes
from uqbench.kinds.task import class_name
from uqbench.report.charts import (
    GREY,
    Chart,
    Line,
    Spec,
    axis,
    colour,
    intervals,
    lines,
    numbers,
    rows_of,
    rule,
)
from uqbench.report.cost_figures import cost
from uqbench.report.glossary import direction
from uqbench.report.stress_figures import ood, shifts, trial_gate
from uqbench.report.view import DEFERRED, View
from uqbench.scoring.score_table import PROBABILITY
from uqbench.stats.deferral import PERCENTS, Deferral
from uqbench.stats.risk_coverage import Floats

_MOST_CLASSES = 20
_MOST_DOTS = 1000
_FAR = 4
_NO_INTERVALS = "There are no intervals, so nothing is tested for significance."


def charts_of(view: View) -> Iterator[Chart]:
    """Yield every figure that applies."""
    usual = (curves, reliability, classes, fit, ood, shifts, trial_gate, cost)
    for draw in (ranking, differences, *(usual if view.defers else (rounds,))):
        yield from draw(view) if view.scorers else ()


def ranking(view: View) -> Iterator[Chart]:
    """Each scorer's value with its interval."""
    name = view.metric.name
    rows = [
        _interval(view, row["scorer"], *(row.get(name + e, np.nan) for e in ("", "_low", "_high")))
        | {"solid": row["tied_with_best"] is not False}
        for row in view.ranked("test").to_dict("records")
    ]
    spec = intervals("Ranking", rows, f"{view.name(name)} ({direction(view.metric)})")
    caption = (
        "Values with 95% intervals. Hollow: significantly worse than the best. All scorers meet "
        "the same inputs, so a win can be significant although intervals overlap."
    )
    ranged = any(pd.notna(row["low"]) for row in rows)
    yield Chart(f"ranking-by-{name}", spec, caption if ranged else _NO_INTERVALS)


def differences(view: View) -> Iterator[Chart]:
    """Each scorer's difference from the baseline, or else from the best, with its interval."""
    base, name = view.baseline or view.scorers[0], view.metric.name
    table = view.result.differences("test", view.cell, base).set_index("scorer")
    table = table.loc[[alias for alias in view.scorers if alias in table.index]]
    if table.empty:
        return
    # One that is much worse than the rest would leave no room to compare those.
    reach = table[["low", "high", "difference"]].astype(float).abs().max(axis=1)
    worse = (table["difference"] > 0) != view.metric.higher_is_better
    far = worse & (reach > _FAR * reach.quantile(0.75, "lower")) & (len(table) > 2)
    far &= view.shown is None and reach.median() > 0
    rows = [
        _interval(view, str(alias), row["difference"], row["low"], row["high"])
        | {"solid": bool(row["significant"] or pd.isna(row["low"]))}
        for alias, row in table[~far].to_dict("index").items()
    ]
    title = f"\N{GREEK CAPITAL LETTER DELTA} {view.name(name)} ({direction(view.metric)})"
    spec = intervals(f"Difference from {view.name(base)}", rows, title, [rule(x=0)])
    caption = (
        "Paired differences with 95% intervals. Filled: the interval leaves out 0. Each is "
        "one comparison, with no allowance for the number of scorers."
    )
    caption = caption if table["low"].notna().any() else _NO_INTERVALS
    if off := [f"{view.name(str(s))} ({gap:+.3g})" for s, gap in table["difference"][far].items()]:
        caption += f" Off the scale: {', '.join(off)}."
    yield Chart("paired-differences", spec, caption)


def _interval(view: View, alias: str, value: float, low: float, high: float) -> dict[str, Any]:
    tip = f"{view.name(alias)}: {value:.4g}" + f" ({low:.4g} to {high:.4g})" * bool(pd.notna(low))
    row = {"name": view.name(alias), "colour": colour(view.places[alias]), "tip": tip}
    return row | {"value": value, "low": low, "high": high}


def curves(view: View) -> Iterator[Chart]:
    """What is gained as more and more inputs are deferred."""
    if not view.deferrals[view.choice].left[0]:
        return
    # The last percent has too few inputs, and would set the scale.
    deferred = PERCENTS[:-1] / 100

    def drawn(title: str, xs: Floats, x: str, y: Spec, of: Callable[[Deferral], Floats]) -> Spec:
        own = view.deferrals.items()
        found = [Line(view.name(s), view.places[s], xs, of(one)[:-1]) for s, one in own]
        return lines(title, found, axis("x", x, "%", domain=[0, 1]), y, picked=view.picked())

    what = "errors" if view.binary else "loss"
    y = axis("y", f"{what} caught", "%", zero=True)
    spec = drawn(f"{what.title()} caught", deferred, "inputs deferred", y, lambda d: d.caught)
    yield Chart(f"{what}-caught", spec, "Higher is better. A random choice gives the diagonal.")
    if view.baseline and len(view.scorers) > 1:
        base, name = view.deferrals[view.baseline], view.name(view.baseline)
        y, title = axis("y", f"{what} avoided", zero=True), f"{what.title()} avoided against {name}"
        spec = drawn(title, deferred, "inputs deferred", y, lambda d: base.left - d.left)
        caption = f"Above 0 is better than {name}. Summed over the {base.size:,} test inputs."
        yield Chart(f"{what}-avoided", spec, caption)
    y = axis("y", "risk", "~%" if view.binary else None, zero=True)
    spec = drawn("Risk against coverage", 1 - deferred, "coverage", y, lambda d: d.risk)
    risk = "error rate" if view.binary else "mean loss"
    caption = f"Coverage is the share of inputs accepted, and risk their {risk}. Lower is better."
    yield Chart("risk-coverage", spec, caption)
    if view.binary:
        y, title = axis("y", "accuracy on the rest", "~%"), "Accuracy against declaration rate"
        spec = drawn(title, 1 - deferred, "declaration rate", y, lambda d: 1 - d.risk)
        caption = "The accuracy (ADR) of the accepted inputs, whose share is the declaration rate."
        yield Chart("accuracy-declaration-rate", spec, caption)


def reliability(view: View) -> Iterator[Chart]:
    """Accuracy against confidence, and the number of inputs in each bin."""
    if not (view.binary and (aliases := view.with_probability())):
        return
    right = 1 - view.pooled("loss")
    edges = np.linspace(0, 1, min(view.result.config.bins, 50) + 1)
    middles, diagram, counts = (edges[1:] + edges[:-1]) / 2, [], []
    for alias in aliases:
        probability, style = (
            view.pooled(PROBABILITY + alias),
            (view.name(alias), view.places[alias]),
        )
        sizes, said, hit = (
            np.histogram(probability, edges, weights=weights)[0]
            for weights in (None, probability, right)
        )
        used = np.flatnonzero(sizes)
        notes = [f"of {size:,}" for size in sizes[used]]
        diagram.append(Line(*style, said[used] / sizes[used], hit[used] / sizes[used], notes))
        counts.append(Line(*style, middles, sizes))
    x, picked = axis("x", "confidence", "%", domain=[0, 1]), view.picked(aliases[0])
    y, diagonal = axis("y", "share right", "%", domain=[0, 1]), rule(x=0, y=0, x2=1, y2=1)
    spec = lines("Reliability", diagram, x, y, picked=picked, under=[diagonal], together=False)
    yield Chart("reliability", spec, "Below the diagonal is overconfident.")
    y = axis("y", "inputs", type="sqrt", zero=True)
    spec = lines("Inputs at each confidence", counts, x, y, picked=picked)
    caption = "Counted over all seeds. A bin with few inputs says little about reliability."
    yield Chart("confidence-counts", spec, caption)


def classes(view: View) -> Iterator[Chart]:
    """Each class's error rate before and after deferring, and the share of it that is deferred."""
    names, alias = view.cell.manifest.classes, view.choice
    if not has_classes(view.tables()[0], names):
        return
    seeds, loss = range(len(view.cell.seeds)), view.pooled("loss")
    kept = np.concatenate([view.deferrals[alias].chances(DEFERRED, seed) for seed in seeds])
    samples = pd.DataFrame({"all": loss, "kept": kept, "left": kept * loss})
    table = samples.groupby(view.pooled("labels")).mean()
    table = table.assign(after=table["left"] / table["kept"], deferred=1 - table["kept"])
    rows = []
    for number, own in table.nlargest(_MOST_CLASSES, "all").to_dict("index").items():
        name = str(class_name(names, number))
        tip = f"{name}: {own['all']:.1%} wrong, {own['deferred']:.1%} deferred"
        tip += f", {own['after']:.1%} of the accepted wrong" if own["kept"] else ""
        rows.append(
            dict(zip(map(str, own), numbers(own.values()), strict=True), name=name, tip=tip)
        )

    def bars(field: str, title: str, fill: str, height: float) -> Spec:
        mark = {"type": "bar", "color": fill, "height": {"band": height}}
        return {"mark": mark, "encoding": {"x": axis(field, title, "~%", zero=True)}}

    own_colour, which = colour(view.places[alias]), "By true class"
    if len(rows) < len(table):
        which = f"The {len(rows)} worst of {len(table)} true classes"
    when = f"{which}, when {view.name(alias)} defers {DEFERRED}% of all inputs."
    layers = [
        bars("all", "error rate", GREY + "66", 0.9),
        bars("after", "error rate", own_colour, 0.5),
    ]
    caption = f"{when} Grey: among all inputs. Colour: among the accepted."
    yield Chart("errors-by-class", rows_of("Errors by class", rows, layers), caption)
    layers = [bars("deferred", "inputs deferred", own_colour, 0.7), rule(x=DEFERRED / 100)]
    yield Chart("deferred-by-class", rows_of("Share deferred by class", rows, layers), when)


def fit(view: View) -> Iterator[Chart]:
    """The prediction over the input, for a model that has just one."""
    table = view.tables()[0]
    if not {"input", "seen", "mean"} <= set(table):
        return
    seen, reach = table["input"][table["seen"] > 0], np.ptp(table["labels"]) / 2
    ends = numbers([table["labels"].min() - reach, table["labels"].max() + reach])
    table = table.sort_values("input")[:: -(-len(table) // _MOST_DOTS)]
    spread = 2 * table.get("std", 0)
    columns = {"x": table["input"], "true": table["labels"], "mean": table["mean"]}
    columns |= {"low": table["mean"] - spread, "high": table["mean"] + spread}

    def layer(field: str, more: Spec, **mark: Any) -> Spec:
        encoding = {"x": axis("x", "input"), "y": axis(field, "target", domain=ends)} | more
        return {"mark": {"clip": True, "color": colour(0), **mark}, "encoding": encoding}

    spec = {
        "description": f"The fit of {view.model}",
        "data": {"values": [{key: numbers(column) for key, column in columns.items()}]},
        "transform": [{"flatten": list(columns)}],
        "layer": [
            *(rule(x=end) for end in numbers([seen.min(), seen.max()]) if end is not None),
            layer("true", {}, type="circle", color=GREY, size=8),
            layer("low", {"y2": {"field": "high"}}, type="area", opacity=0.25),
            layer("mean", {}, type="line"),
        ],
    }
    caption = "The prediction, with two standard deviations. Training saw only the marked range."
    yield Chart("fit", spec, caption)


def rounds(view: View) -> Iterator[Chart]:
    """Test accuracy, and the share of admitted pseudo-labels that were right, by round."""
    table = view.result.tables.get("rounds", pd.DataFrame(columns=["dataset", "model"]))
    table = table[(table["dataset"] == view.cell.dataset) & (table["model"] == view.cell.model)]
    titles = {"test_accuracy": "test accuracy", "precision": "pseudo-labels that are right"}
    for column, title in titles.items() if len(table) else ():
        means = table.pivot_table(column, "round", "scorer", dropna=False)
        shown = [alias for alias in view.board["scorer"].unique() if alias in means]
        found = [Line(view.name(s), view.places[s], means.index, means[s]) for s in shown]
        x, y = axis("x", "round", "d"), axis("y", title, "~%")
        spec = lines(title.capitalize(), found, x, y, picked=[one.name for one in found])
        name = f"{column.replace('_', '-')}-by-round"
        if means[shown].notna().any(axis=None):
            yield Chart(name, spec, "Means over the seeds. Round 0 has no pseudo-labels.")
