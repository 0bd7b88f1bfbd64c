"""Turn the metrics that a config names into plugins, in reading order."""

import re
from collections.abc import Collection
from typing import Any

from uqbench.base.errors import InputError
from uqbench.kinds.metric import COLUMNS, Benchmark, Metric
from uqbench.kinds.registry import Registry
from uqbench.kinds.task import LossKind
from uqbench.planning.config import Config


def choose_metrics(
    config: Config,
    registry: Registry,
    kinds: Collection[LossKind],
    *,
    ood: bool,
    sets: bool = False,
    task: str | None = None,
    benchmark: Benchmark = "scorers",
    across_models: bool = False,
) -> list[Metric]:
    """Resolve the config's metrics, by default all that suit these losses, and those that rank."""
    installed = sorted(registry.installed(Metric), key=_reading_order)
    unique = registry.names(Metric)
    specs: list[Any] = config.metrics or [
        metric.name
        for metric in installed
        if metric.benchmark == benchmark and metric.loss_kinds.intersection(kinds)
        if sets or metric.scope != "sets"
        if (metric.family or metric.name in unique) and (task is None or metric.serves(task))
    ]
    ranking = {config.rank_by: {"scorer", "model"} if across_models else {"scorer"}}
    ranking |= {config.ood_rank_by: {"ood"}} if ood else {}
    ranking |= {config.sets_rank_by: {"sets"}} if sets else {}
    # A size means nothing without the coverage, so no list of metrics leaves that out.
    of_sets = [m.name for m in installed if sets and m.scope == "sets" and m.needs == {"loss"}]
    chosen: dict[str, Metric] = {}
    for spec in (*specs, *of_sets, *ranking, *config.metric):
        for one in registry.expand(Metric, spec):
            name = one if isinstance(one, str) else getattr(one, "name", "")
            if name not in chosen:
                metric = chosen[name] = registry.create(Metric, one, config.metric.get(name))
                if metric.benchmark != benchmark:
                    runs = "semi-supervised runs" if benchmark == "ssl" else "runs of scorers"
                    raise InputError(f"the metric {name} does not apply to {runs}")
                if not metric.loss_kinds.intersection(kinds):
                    raise InputError(f"the metric {name} does not apply to a {min(kinds)} loss")
    for name, scopes in ranking.items():
        ranks = chosen.get(name)
        if ranks is None or ranks.scope not in scopes or ranks.higher_is_better is None:
            key, what = ("ood_rank_by", "OOD sets") if "ood" in scopes else ("rank_by", "scorers")
            key, what = ("sets_rank_by", "sets") if "sets" in scopes else (key, what)
            raise InputError(
                f"{key} must name one metric of {what} for which higher or lower is better, "
                f"not {name!r}"
            )
    return list(chosen.values())


def _reading_order(metric: type[Metric]) -> tuple[object, ...]:
    """The model's metrics, then ranking, calibration and families, with `@20` before `@100`."""
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(9), metric.name)
    scope = ("model", "scorer", "ood", "sets").index(metric.scope)
    return scope, metric.family, bool(metric.needs - COLUMNS), "probability" in metric.needs, name
