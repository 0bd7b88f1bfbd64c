"""The figures of OOD sets and shifted sets."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from uqbench.base.errors import InputError
from uqbench.data.dataset import OOD, SHIFT
from uqbench.gate.choosing import find_threshold
from uqbench.gate.tables import by_split
from uqbench.report.charts import Chart, Line, axis, lines, rule
from uqbench.report.glossary import direction
from uqbench.report.view import View
from uqbench.scoring.score_table import SCORE
from uqbench.stats.deferral import PERCENTS

_MOST_SETS = 6
_RISK, _CONFIDENCE = 0.05, 0.95
_SEVERITY = axis("x", "severity", "d")


def ood(view: View) -> Iterator[Chart]:
    """How many inputs of each OOD set are accepted, and how the scores are distributed."""
    sets = [role for role in view.cell.splits if role.startswith(OOD)][:_MOST_SETS]
    ranked = {role: [s for s in view.ranked(role)["scorer"] if s in view.scorers] for role in sets}
    ranked = {role: aliases for role, aliases in ranked.items() if aliases}
    best = [aliases[0] for aliases in ranked.values()]
    for role, aliases in ranked.items():
        name = role.removeprefix(OOD)
        shares = {s: view.deferrals[s].passing(view.scores(s, role)) for s in aliases}
        found = [Line(view.name(s), view.places[s], PERCENTS / 100, shares[s]) for s in aliases]
        x = axis("x", "test inputs deferred", "%", domain=[0, 1])
        y = axis("y", "unknown inputs accepted", "%", domain=[0, 1])
        title = f"Inputs of {view.name(role).removeprefix(OOD)} that are accepted"
        spec = lines(title, found, x, y, picked=view.picked(*best))
        yield Chart(f"ood-accepted-{name}", spec, "Lower is better.")
    for alias in dict.fromkeys([view.choice, *best[:1]]):
        if own := [role for role, aliases in ranked.items() if alias in aliases]:
            yield _histogram(view, alias, ["test", *own])


def _histogram(view: View, alias: str, roles: list[str]) -> Chart:
    # Seeds differ in scale, so the first stands for all.
    scores = [view.scores(alias, role)[0] for role in roles]
    finite = np.concatenate([values[np.isfinite(values)] for values in scores])
    low, high = np.quantile(finite if finite.size else [0], (0.01, 0.99))
    edges = np.linspace(low, max(high, low + 1e-3 * (1 + abs(low))), 31)
    middles = (edges[1:] + edges[:-1]) / 2
    shares = [np.histogram(s.clip(low, high), edges)[0] / len(s) for s in scores]
    found = [
        Line(view.name(role), -1 - place, middles, share)
        for place, (role, share) in enumerate(zip(roles, shares, strict=True))
    ]
    x, y = axis("x", "score"), axis("y", "share of the set", "~%", zero=True)
    spec = lines(f"Scores of {view.name(alias)}", found, x, y)
    caption = "The less the sets overlap, the better. The two ends include all outliers."
    return Chart(f"ood-scores-{alias}", spec, caption)


def shifts(view: View) -> Iterator[Chart]:
    """The headline metrics against severity: the model's by shift, and the others by scorer."""
    rows = by_severity(view.board)
    if rows["severity"].max() == 0:
        return
    hardest = rows[rows["rank"] == 1].nlargest(1, "severity")["scorer"]
    alike = _by_severities(rows)
    for name in view.headline(rows, [view.metric.name]):
        metric, shown = view.result.metrics[name], view.name(name)
        y = axis("y", f"{shown} ({direction(metric)})" if direction(metric) else shown)
        if metric.scope == "model":
            found = _by_shift(rows.drop_duplicates("split"), name)
            found = [line._replace(name=view.name(line.name)) for line in found]
            spec = lines(f"The model's {shown} under shift", found, _SEVERITY, y)
            yield Chart(f"{name}-under-shift", spec, "Severity 0 is the test split.")
            continue
        for kinds in alike:
            own = rows[rows["shift"].isin(["", *kinds])]
            means = own.groupby(["severity", "scorer"])[name].mean().unstack()
            aliases = [alias for alias in view.scorers if means[alias].notna().any()]
            found = [Line(view.name(s), view.places[s], means.index, means[s]) for s in aliases]
            picked, which = view.picked(*hardest, *aliases[:1]), ", ".join(map(view.name, kinds))
            title = f"{shown} under {which if len(kinds) == 1 else 'shift'}"
            caption = f"Means over {which}. " * (len(kinds) > 1) + "Severity 0 is the test split."
            stem = f"{name}-under-{'-'.join(kinds) if len(alike) > 1 else 'shift'}"
            yield Chart(stem, lines(title, found, _SEVERITY, y, picked=picked), caption)


def _by_severities(rows: pd.DataFrame) -> list[list[str]]:
    """Group the shifts that have the same severities. A curve across others would mix them up."""
    groups: dict[frozenset[int], list[str]] = {}
    for shift, own in rows[rows["severity"] > 0].groupby("shift", sort=False):
        groups.setdefault(frozenset(own["severity"]), []).append(str(shift))
    return list(groups.values())


def trial_gate(view: View) -> Iterator[Chart]:
    """What shift would do to a gate on the scorer to use."""
    splits, alias = next(iter(view.cell.seeds.values())), view.choice
    possible = view.cell.manifest.loss_kind != "unbounded" and "calibration" in splits
    shifted = any(role.startswith(SHIFT) for role in splits)
    if shifted and possible and SCORE + alias in splits["calibration"].table:
        try:
            threshold = find_threshold(splits["calibration"].table, alias, _RISK, _CONFIDENCE)
        except InputError:
            return
        yield from gate_under_shift(by_split(splits, alias, threshold), view.name(alias), _RISK)


def gate_under_shift(outcomes: pd.DataFrame, alias: str, risk: float) -> Iterator[Chart]:
    """A gate's risk, and the share that it defers, against severity."""
    rows = by_severity(outcomes).assign(deferred=lambda rows: 1 - rows["coverage"])
    if not len(shifted := rows[rows["severity"] > 0]):
        return
    y, limit = axis("y", "risk", "~%", zero=True), [rule(y=risk)]
    spec = lines("A gate's risk under shift", _by_shift(rows, "risk"), _SEVERITY, y, under=limit)
    caption = (
        f"A gate on {alias}, set for a risk of {100 * risk:g}% (the grey line) on clean data, "
        f"exceeds it on {(shifted['risk'] > risk).sum()} of {len(shifted)} shifted splits. "
        "Its promise holds only for inputs like the calibration split's."
    )
    yield Chart("gate-risk-under-shift", spec, caption)
    y = axis("y", "inputs deferred", "~%", zero=True)
    spec = lines("What that gate defers", _by_shift(rows, "deferred"), _SEVERITY, y)
    yield Chart("gate-deferred-under-shift", spec, "Severity 0 is the test split.")


def by_severity(rows: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows of test and of the shifts, and add `shift` and `severity`."""
    parts = rows["split"].str.extract(rf"^{SHIFT}(.*):(\d+)$")
    rows = rows.assign(shift=parts[0].fillna(""), severity=parts[1].fillna("0").astype(int))
    return rows[(rows["severity"] > 0) | (rows["split"] == "test")]


def _by_shift(rows: pd.DataFrame, name: str) -> list[Line]:
    """Make a line for each shift, which starts from the value on test."""
    curves = rows.pivot(index="severity", columns="shift", values=name).astype(float)
    curves.iloc[0] = curves[""].iloc[0]
    shifts = curves.drop(columns="").items()
    return [Line(str(shift), -1 - n, curves.index, ys) for n, (shift, ys) in enumerate(shifts)]
