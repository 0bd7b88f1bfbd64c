"""Figures as Vega-Lite specifications, which the page draws and `save` turns into SVG and PDF.

They have no width, and their ink is `currentColor`, so they suit any screen, theme and column.
Users' text goes only into data and titles, never into a field's name or an expression.
"""

import colorsys
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Spec = dict[str, Any]

COLOURS = (
    *("#1f83c6", "#e0660f", "#0f9d73", "#c964a4", "#c29500"),
    *("#8d6fe0", "#e0445c", "#14a9bd", "#9c7648", "#7a9e1e"),
)
"""Each stands out on white and on the dark theme."""
GREY = "#8a8f98"
_DASHES = ((1, 0), (7, 3), (2, 2), (8, 3, 2, 3))
_GOLDEN_ANGLE = 0.381966
_LONGEST_NAME = 26
_FEW_POINTS = 25
_HOVER = "hover"
_WHOLE = {"tickMinStep": 1, "labelExpr": "datum.value % 1 ? '' : datum.label"}
"""In saved figures, ticks may still fall between whole numbers."""


class Chart(NamedTuple):
    """One plot. `name` is the stem of its files, and its title is the spec's `description`."""

    name: str
    spec: Spec
    caption: str


class Line(NamedTuple):
    """One curve. Its `place` decides its colour, and a `note` joins each value on hover."""

    name: str
    place: int
    x: Iterable[float]
    y: Iterable[float]
    notes: Sequence[str] = ()


def colour(place: int) -> str:
    """Give every place a colour of its own. Negative places are for what is not a scorer."""
    if 0 <= place < len(COLOURS):
        return COLOURS[place]
    shares = colorsys.hls_to_rgb(place * _GOLDEN_ANGLE % 1, 0.48, 0.55 if place > 0 else 0.3)
    return "#" + bytes(round(255 * share) for share in shares).hex()


def short(name: str) -> str:
    """Fit a name on one short line, keeping both of its ends."""
    name = "".join(character if character.isprintable() else " " for character in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[:12]}…{name[-13:]}"


def numbers(values: Iterable[Any], digits: int = 6) -> list[float | None]:
    """Round for JSON, which has no NaN or infinity."""
    return [float(f"{v:.{digits}g}") if math.isfinite(v) else None for v in map(float, values)]


def axis(field: str, title: str, form: str | None = None, **scale: Any) -> Spec:
    """Encode a number as a position. `form` is a d3 format."""
    ticks = {"format": form} | (_WHOLE if form == "d" else {}) if form else {}
    scale = scale if scale.get("type") == "log" else {"zero": False} | scale
    return {"field": field, "type": "quantitative", "title": title, "scale": scale, "axis": ticks}


def rule(**at: float) -> Spec:
    """Make a layer with a line of reference, at an `x` or a `y`, or from those to `x2` and `y2`."""
    return {
        "data": {"values": [{}]},
        "mark": {"type": "rule", "color": GREY, "strokeDash": [4, 3]},
        "encoding": {key: {"datum": value, "type": "quantitative"} for key, value in at.items()},
    }


def lines(
    title: str,
    curves: Iterable[Line],
    x: Spec,
    y: Spec,
    *,
    picked: Collection[str] | None = None,
    under: Sequence[Spec] = (),
    together: bool = True,
) -> Spec:
    """Draw curves over the fields `x` and `y`. Where some are `picked`, readers can pick others.

    Hovering lists the values of all curves `together`, which takes that they share their x.
    """
    rows, styles, dashes = list[Spec](), list[Spec](), []
    for number, (name, place, xs, ys, notes) in enumerate(curves):
        row: Spec = {"line": number, "name": name, "note": list(notes)}
        rows.append(row | {"x": numbers(xs), "y": numbers(ys)})
        styles.append(_style(number, name, place))
        dashes.append(_DASHES[place % len(_DASHES)])
    shown = [style for style in styles if picked is None or style["name"] in picked]
    most = max((len(row["x"]) for row in rows), default=1)
    drawn = {"x": x, "y": y, "color": _by_line([style["colour"] for style in styles])}
    layers = [*under, {"mark": "line", "encoding": drawn | {"strokeDash": _by_line(dashes)}}]
    if most <= _FEW_POINTS:
        dots = {"type": "circle", "opacity": 1, "size": 22}
        layers.append({"mark": dots, "encoding": drawn})
    return {
        "description": title,
        "usermeta": {} if picked is None else {"choices": styles},
        "params": [{"name": "picked", "value": shown}, _names(rows)],
        "data": {"values": rows},
        "transform": [
            {"filter": "indexof(pluck(picked, 'line'), datum.line) >= 0"},
            {"flatten": ["x", "y", "note"]},
            {"filter": "isValid(datum.x) && isValid(datum.y)"},
        ],
        "layer": [*layers, _hover(x, y, most if together else 0)],
    }


def keyed(places: Iterable[tuple[str, int]]) -> tuple[list[Spec], Spec]:
    """Return the parameters and the colour that give dots a legend, by their field `line`."""
    styles = [_style(number, *one) for number, one in enumerate(places)]
    colours = _by_line([style["colour"] for style in styles], symbolType="circle", symbolSize=50)
    return [{"name": "picked", "value": styles}, _names(styles)], colours


def _style(number: int, name: str, place: int) -> Spec:
    return {"line": number, "name": name, "colour": colour(place), "letters": len(short(name))}


def _by_line(values: Sequence[Any], **symbol: Any) -> Spec:
    scale = {"domain": list(range(len(values))), "range": values}
    legend = {"values": {"expr": "pluck(picked, 'line')"}, "labelExpr": "names[datum.value]"}
    return {"field": "line", "type": "nominal", "scale": scale, "legend": legend | symbol}


def _names(rows: Sequence[Mapping[str, Any]]) -> Spec:
    return {"name": "names", "value": [short(row["name"]) for row in rows]}


def _hover(x: Spec, y: Spec, bands: int) -> Spec:
    """Cover the plot with unseen bands that list the values at their x, or else each point."""
    at, value = (
        f"format(datum.{one['field']}, '{'.2~%' if '%' in str(one['axis']) else ',.4~r'}')"
        for one in (x, y)
    )
    line = f"datum.name + ': ' + {value} + (datum.note ? ' ' + datum.note : '')"
    tip = f"'At ' + {at} + '\\n' + join(pluck(datum.rows, 'text'), '\\n')"
    band = {"type": "rule", "strokeWidth": {"expr": f"width / {bands} + 1"}}
    return {
        "name": _HOVER,
        "transform": [
            {"calculate": line, "as": "text"},
            {
                "aggregate": [{"op": "values", "as": "rows"}],
                "groupby": ["x"] if bands else ["x", "y"],
            },
            {"calculate": tip, "as": "tip"},
        ],
        "mark": (band if bands else {"type": "circle", "size": 300}) | {"opacity": 0},
        "encoding": {"x": x, "tooltip": {"field": "tip"}} | ({} if bands else {"y": y}),
    }


def rows_of(title: str, rows: Sequence[Mapping[str, Any]], layers: Sequence[Spec]) -> Spec:
    """Give each row a line of the plot, in order. A row has a `name` and a `tip` for hovering."""
    values = [{**row, "row": number} for number, row in enumerate(rows)]
    labels: Spec = {
        "title": None,
        "labelExpr": "names[datum.value]",
        "ticks": False,
        "domain": False,
    }
    labels["labelPadding"] = 6
    shared = {"y": {"field": "row", "type": "ordinal", "axis": labels}, "tooltip": {"field": "tip"}}
    return {
        "description": title,
        "usermeta": {"rows": len(rows)},
        "params": [_names(rows)],
        "data": {"values": values},
        "layer": [
            one if "data" in one else one | {"encoding": shared | one["encoding"]} for one in layers
        ],
    }


def intervals(
    title: str, rows: Sequence[Mapping[str, Any]], x_title: str, under: Sequence[Spec] = ()
) -> Spec:
    """Draw each row's `value` from `low` to `high` in its `colour`, as a dot if `solid`."""
    keys = ("value", "low", "high")
    rows = [{**row, **dict(zip(keys, numbers(row[k] for k in keys), strict=True))} for row in rows]
    own = {"field": "colour", "type": "nominal", "scale": None}
    fill = {"condition": {"test": "datum.solid", **own}, "value": "transparent"}
    ranges = {
        "transform": [{"filter": "isValid(datum.low) && isValid(datum.high)"}],
        "mark": {"type": "rule", "strokeWidth": 2},
        "encoding": {"x": axis("low", x_title), "x2": {"field": "high"}, "color": own},
    }
    dots = {
        "mark": {"type": "point", "opacity": 1, "size": 55, "strokeWidth": 1.5},
        "encoding": {"x": axis("value", x_title), "stroke": own, "fill": fill},
    }
    ranged = any(row["low"] is not None for row in rows)
    return rows_of(title, rows, [*under, *[ranges] * ranged, dots])


def styled(spec: Spec, font_size: float) -> Spec:
    """Set the style, and a height in proportion to the text.

    Left open are `width` and the parameter `room`, which repeats it for the legend: `width` itself
    shrinks to fit the axes.
    """
    rows = spec.get("usermeta", {}).get("rows")
    # `short` keeps what tells two long names apart, so nothing may cut them further.
    ink: Spec = {"labelLimit": 0.7 * _LONGEST_NAME * font_size, "labelFontSize": font_size}
    ink |= {"labelColor": "currentColor", "titleColor": "currentColor"}
    has_picks = any(one["name"] == "picked" for one in spec.get("params", ()))
    letters = "(extent(pluck(picked, 'letters'))[1] || 0)" if has_picks else _LONGEST_NAME
    entry = f"({font_size} * (0.5 * {letters} + 3.5))"
    config = {
        "font": "Helvetica, Arial, sans-serif",
        "aria": False,
        "view": {"stroke": None},
        "line": {"strokeWidth": font_size / 6},
        "rule": {"color": "currentColor"},
        "text": {"fontSize": font_size},
        "axis": ink
        | {"titleFontSize": font_size, "titleFontWeight": "normal"}
        | {"domainColor": GREY, "tickColor": GREY, "gridColor": GREY, "gridOpacity": 0.2},
        "axisQuantitative": {"tickCount": 5, "labelSeparation": 6},
        "legend": ink
        | {"orient": "bottom", "title": None, "offset": font_size / 2}
        | {"columns": {"expr": f"max(1, floor((room - {4 * font_size}) / {entry}))"}}
        | {"symbolType": "stroke", "symbolSize": 3 * font_size**2, "symbolLimit": 0},
    }
    usual = {
        "height": font_size * (1.7 * rows if rows else 18),
        "autosize": {"type": "fit-x", "contains": "padding"},
        "background": "transparent",
    }
    return usual | spec | {"config": config | spec.get("config", {})}


def save(chart: Chart, stem: Path, *, width: float = 360, font_size: float = 9) -> None:
    """Write an SVG and a PDF file of this width in points."""
    import vl_convert

    spec: Spec = styled(chart.spec, font_size) | {"width": width}
    spec["params"] = [*spec.get("params", ()), {"name": "room", "value": width}]
    if "layer" in spec:
        spec["layer"] = [layer for layer in spec["layer"] if layer.get("name") != _HOVER]
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    Path(f"{stem}.svg").write_text(svg, encoding="utf-8")
    Path(f"{stem}.pdf").write_bytes(vl_convert.svg_to_pdf(svg))
