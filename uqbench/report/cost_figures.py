"""What each scorer costs."""

from collections.abc import Iterator

import numpy as np

from uqbench.report.charts import Chart, axis, colour, keyed, numbers, rows_of, short
from uqbench.report.glossary import direction
from uqbench.report.view import View
from uqbench.stats.risk_coverage import Floats

_SHORTEST = 1e-3
_MOST_IN_LEGEND = 12


def cost(view: View) -> Iterator[Chart]:
    """The runs of the model that each scorer takes, and its quality against its time."""
    yield from _passes(view)
    rows, name = view.ranked("test"), view.metric.name
    size = len(view.tables()[0])
    rows = rows.assign(time=(1e3 * rows["score_seconds"] / size).clip(lower=_SHORTEST))
    rows = rows.dropna(subset="time")
    rows = rows.assign(front=[*_named(np.log(rows["time"].to_numpy()))])
    values = [
        dict(zip("xy", numbers([row["time"], row[name]]), strict=True))
        | {"label": short(shown) * row["front"], "line": number}
        | {"tip": f"{shown}: {row[name]:.4g}\n{row['time']:.2g} ms for each input"}
        for number, row in enumerate(rows.to_dict("records"))
        for shown in [view.name(row["scorer"])]
    ]
    params, colours = keyed([(view.name(s), view.places[s]) for s in rows["scorer"]])
    encoding = {
        "x": axis("x", "milliseconds for each input", "~g", type="log", nice=False, padding=45),
        "y": axis("y", f"{view.name(name)} ({direction(view.metric)})", padding=20),
        "color": colours | ({"legend": None} if len(values) > _MOST_IN_LEGEND else {}),
        "tooltip": {"field": "tip"},
    }
    label = {"text": {"field": "label"}, "color": {"value": "currentColor"}}
    below = 1 if not view.metric.higher_is_better else -1
    layers = [
        {"mark": {"type": "circle", "size": 70, "opacity": 1}, "encoding": encoding},
        {"mark": {"type": "text", "dy": 12 * below}, "encoding": encoding | label},
    ]
    data = {"values": values}
    spec = {"description": "Quality against time", "params": params, "data": data, "layer": layers}
    caption = (
        "The time beyond one plain run of the model, so sampled passes count. Times under a "
        "microsecond are drawn at that. No scorer is both better and faster than a labelled one."
    )
    if any("description" not in one.model_fields_set for one in view.cell.scorers.values()):
        caption += " Some results are from an earlier uqbench, whose times leave those passes out."
    if len(values) > 1:
        yield Chart("quality-against-time", spec, caption)


def _named(times: Floats) -> Iterator[bool]:
    """Going down the ranks, name each that is the fastest so far, if there is room to."""
    fastest = last = np.inf
    for time in times:
        yield (named := bool(time < fastest and time <= last - np.ptp(times) / 4))
        fastest, last = min(fastest, time), time if named else last


def _passes(view: View) -> Iterator[Chart]:
    table = view.ranked("test").dropna(subset="passes").fillna({"tail_passes": 0})
    rows = [
        {"name": view.name(alias), "whole": int(whole), "all": int(whole + tail)}
        | {"colour": colour(view.places[alias])}
        | {"tip": f"{view.name(alias)}: {whole} of the whole model, {tail} of its last layers"}
        for alias, whole, tail in table[["scorer", "passes", "tail_passes"]].itertuples(index=False)
    ]
    if len({row["all"] for row in rows}) > 1:
        own = {"color": {"field": "colour", "type": "nominal", "scale": None}}
        layers = [
            {
                "mark": {"type": "bar", "opacity": opacity, "height": {"band": 0.7}},
                "encoding": own | {"x": axis(field, "runs for each input", "d", zero=True)},
            }
            for field, opacity in (("all", 0.4), ("whole", 1))
        ]
        caption = "Solid: runs of the whole model. Pale: further runs of its last layers."
        yield Chart("model-passes", rows_of("Runs of the model", rows, layers), caption)
