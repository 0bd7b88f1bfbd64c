"""Choose a gate's scorer and method, and have the method set the thresholds."""

import logging
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.crashes import running
from uqbench.base.errors import InputError
from uqbench.gate.terms import Terms, has_groups
from uqbench.kinds.gate_method import GateMethod, GateRequest, Limit, Thresholds, UnmetLimitError
from uqbench.kinds.registry import Registry
from uqbench.records.runs import Run
from uqbench.scoring.job import Job
from uqbench.scoring.score_table import SCORE
from uqbench.stats.risk_coverage import Curve

log = logging.getLogger(__name__)
BEST = "best"
_FEWEST_SHOWN = 20


def by_merit(run: Run, job: Job, usable: list[str], terms: Terms) -> list[str]:
    """Order the scorers by the area under their risk-coverage curve on probe, the least first."""
    if not usable:
        raise InputError(f"a gate can hold no scorer of {run.title}; run again with --scorer sr")
    if len(usable) == 1:
        return usable
    again = "Name a scorer, or run again with"
    if "probe" not in run.manifest.splits:
        raise InputError(
            f"{run.title} has no probe split to choose a scorer on, and a choice on calibration "
            f"would void the promise. {again} a probe split (for evaluate, --probe FILE)"
        )
    probe = pd.DataFrame() if job.probe is None else job.probe
    scored = [alias for alias in usable if SCORE + alias in probe]
    if not scored:
        raise InputError(f"{run.title} stored no scores on probe. {again} --set score_probe=true")
    if others := [alias for alias in usable if alias not in scored]:
        log.warning(
            "Left out of the choice, since the run did not score probe with them: %s. To include "
            "them, run again with --set score_probe=true, which takes longer.",
            ", ".join(others),
        )
    loss = probe["loss"] if terms.tolerance is None else probe["loss"] > terms.tolerance
    return sorted(
        scored, key=lambda a: Curve(probe[SCORE + a].to_numpy(), np.asarray(loss, np.float64)).area
    )


def find_method(registry: Registry, spec: object, kinds: Collection[str]) -> GateMethod:
    """Make the method that the user named, or else the simplest built-in one that will do."""
    able = [one for one in registry.installed(GateMethod) if one.handles.issuperset(kinds)]
    if spec is None:
        own = [one for one in able if registry.origin(one).distribution == "uqbench"]
        if not own:
            raise InputError("no built-in gate method is installed; name one with --method")
        spec = min(own, key=lambda one: len(one.handles))
    method = registry.create(GateMethod, spec)
    for kind in sorted(set(kinds) - method.handles):
        raise InputError(
            f"the gate method {method.name} takes no --{kind.replace('_', '-')}; leave --method out"
        )
    return method


def solve(method: GateMethod, request: GateRequest, alias: str) -> Thresholds:
    """Return the thresholds, or raise the cause and how much data a promise would take."""
    table = request.calibration
    for limit in (limit for limit in request.limits if not limit.rows(table).any()):
        whose = f" of the class {limit.name!r}" if limit.name else " with a label"
        raise InputError(
            f"the calibration split has no sample{whose}. Even with no error, {limit} takes at "
            f"least {_fewest(limit.most, request.confidence):,}"
        )
    try:
        with running(f"the gate method {method.name}", method):
            found: Any = method.fit(request)
    except UnmetLimitError as error:
        raise InputError(_refusal(request, alias, error.limit, error.growth)) from None
    if not isinstance(found, Thresholds) or np.isnan([found.rest, *found.by_class.values()]).any():
        raise InputError(f"the gate method {method.name} must return Thresholds, with no NaN")
    if not found.by_class.keys() <= set(range(len(request.classes))):
        raise InputError(f"the gate method {method.name} must key its thresholds by class number")
    if not found.accepts(table["score"], table.get("predictions")).any():
        cause = "costs the least" if request.defer_cost else "is all that meets the limits"
        raise InputError(
            f"with {alias}, deferring every input {cause}, so a gate is of no use. "
            "Allow more errors, or use a better scorer or model"
        )
    return found


def find_threshold(table: pd.DataFrame, alias: str, risk: float, confidence: float) -> float:
    """Return the one threshold of a usual gate on a calibration table."""
    request = Terms(risk, confidence).request(table, None, alias, ())
    return solve(find_method(Registry(), None, request.kinds), request, alias).rest


def _refusal(request: GateRequest, alias: str, limit: Limit, growth: float | None) -> str:
    table = request.calibration
    own, grouped = table[limit.rows(table)], has_groups(table)
    count, noun = own["unit"].nunique(), "groups" if grouped else "samples"
    text = (
        f"{alias} cannot promise {limit} at {request.confidence:.4g} confidence "
        f"from {len(table):,} calibration samples. "
    )
    if grouped:
        text += f"They are in {table['unit'].nunique():,} groups, and each counts as one. "
    if limit.name:
        text += f"Only the {count:,} {noun} {'with' if grouped else 'of'} that class count. "
    fewest = _fewest(limit.most, request.confidence)
    if growth is None and limit.kind == "miss_rate" and count < fewest:
        text += f"Even with no miss it takes at least {fewest:,}. Allow a higher miss rate"
    elif growth is None:
        ranked = own.sort_values("score", ascending=False)[limit.loss].expanding().mean()
        least = ranked.iloc[min(_FEWEST_SHOWN, len(ranked)) - 1 :].min()
        text += "More data is unlikely to help"
        text += f": the lowest risk at any one threshold is {least:.3g}" * (limit.kind == "risk")
        text += ". Allow more errors, or use a better scorer or model"
    elif limit.kind == "miss_rate":
        needed, shared = int(growth * count), len(request.limits) > 1
        text += (
            f"Even with no miss it takes {needed:,}{' beside the other limits' * shared}, which is "
            f"about {math.ceil(needed / count * len(table)):,} calibration samples like these. "
            f"Add samples{' of that class' * bool(limit.name)}, or allow a higher miss rate"
        )
    else:
        text += f"At the error rates seen, it would take about {int(growth * len(table)):,} "
        text += "calibration samples"
        text += f" in {int(growth * table['unit'].nunique()):,} groups" * grouped
    if limit.name and limit.kind == "risk":
        text += (
            ". To bound the share of all its inputs that are accepted under another label, use "
            f"--miss-rate instead, which needs far fewer: from {fewest:,} of that class"
        )
    return text


def _fewest(most: float, confidence: float) -> int:
    return math.ceil(math.log1p(-confidence) / math.log1p(-most))
