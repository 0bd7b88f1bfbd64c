"""Refuse a setting that the user gave, and that would have no effect."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from uqbench.base.errors import InputError
from uqbench.base.settings import suggest
from uqbench.planning.config import Config
from uqbench.planning.plan import Plan
from uqbench.planning.scorer_specs import involved

_KEYS = frozenset(Config.model_fields)
OF_MEASURING = {"metrics", "metric", "rank_by", "ood_rank_by", "seeds", "bins", "resamples"}
_OF_SHOWING = {"report", "include_private", "headline", "baseline", "section", "writer"}
_OF_SCORERS = {"scorer", "sampler", "default_sampler", "plugins", "block"}
_OF_SETS = {"sets", "set_method", "coverage", "sets_rank_by"}
_OF_DATASETS = {"dataset", "splits", "split_seed", "data_root"}
_OF_MODELS = {"model", "models", "training", "precision", "sampler", "default_sampler"}
_TAKEN: dict[str, Collection[str]] = {
    "run": _KEYS - {"ssl"},
    "ssl": _KEYS
    - {"scorers", "add_scorers", "rank_by", "ood_rank_by", "baseline", "bins"}
    - _OF_SETS,
    "evaluate": _KEYS - {*_OF_DATASETS, *_OF_MODELS, "datasets", "predictions", "ssl"},
    "leaderboard": {*OF_MEASURING, *_OF_SHOWING, "scorers", "sets_rank_by", "plugins", "block"},
    "freeze": {*_OF_DATASETS, "predictions", "ood", "shifts", "task", "score_columns", "sampler"},
    "plugin check": {*_OF_SCORERS, *_OF_MODELS, "task", "device", "batch_size"} - {"models"},
}
_INSTEAD = {
    "rank_by": "set ssl.rank_by",
    "baseline": "set ssl.baseline",
    **dict.fromkeys(("scorers", "add_scorers"), "a scorer takes part as --method guided:SCORER"),
}
_SHARED = {"training", "splits", "scorer", "sampler"}
"""Keywords that a Python program may share between runs, as a config file does."""


def given_keys(tables: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """Yield each key that is set, and `KEY.INNER` for those of its table."""
    for table in tables:
        for key, value in table.items():
            if value is not None and not (isinstance(value, list | tuple | dict) and not value):
                yield key
                yield from (f"{key}.{inner}" for inner in value) if isinstance(value, dict) else ()


def require_taken(command: str, *tables: Mapping[str, Any]) -> None:
    """Refuse the config keys that mean nothing to a command."""
    for table in tables:
        if not isinstance(table, Mapping):
            raise InputError(
                'an override is a dict of settings, such as {"task": {"void": 255}}, '
                f"not {table!r:.60}"
            )
    for key in given_keys(tables):
        if key in _KEYS and key not in _TAKEN[command]:
            owner = "ssl" if key == "ssl" else "evaluate or run" if key == "predictions" else "run"
            advice = (command == "ssl" and _INSTEAD.get(key)) or "leave it out"
            raise InputError(f"{key} is a setting of {owner}, not of {command}; {advice}")


def require_used(
    plans: Sequence[Plan],
    file: Mapping[str, Any],
    keywords: Mapping[str, Any],
    *overrides: Mapping[str, Any],
) -> None:
    """Refuse what no plan has a use for. A config `file` may hold more than one run needs."""
    given = _for_this_run(keywords, *overrides)
    # Flags override the file, so one that brings a model sets the file's training aside.
    if given.keys().isdisjoint({"model", "models", "predictions"}):
        checked = {*_OF_MODELS, "splits.test"} - {"default_sampler"}
        given |= {key: None for key in given_keys([file]) if key in checked}
    for key in given:
        reasons = [_idle_for_the_model(key, plan) or _why_idle(key, plan) for plan in plans]
        if all(reasons):
            raise InputError(f"{key} has no effect: {reasons[0]}")


def keys_of_splits(plans: Sequence[Plan], *tables: Mapping[str, Any]) -> set[str]:
    """Return the given keys that only the loaded dataset can show to be idle, in every plan."""
    if len({(repr(plan.config.dataset), plan.supplied) for plan in plans}) > 1:
        return set()
    seeds_more = any(plan.shifts or plan.learners for plan in plans)
    return _for_this_run(*tables).keys() - ({"split_seed"} if seeds_more else set())


def _for_this_run(keywords: Mapping[str, Any], *overrides: Mapping[str, Any]) -> dict[str, None]:
    own = {key: value for key, value in keywords.items() if key not in _SHARED}
    return dict.fromkeys(given_keys([own, *overrides]))


def _idle_for_the_model(key: str, plan: Plan) -> str | None:
    if plan.model is None and key in _OF_MODELS:
        return "give either a model or its predictions, not both"
    # A mean and its spread can be saved side by side, in either order.
    of_pair = plan.task.loss_kind == "unbounded" and plan.task.output_key in {0, 1}
    if plan.model is None and key == "task.output_key" and not of_pair:
        return "it picks a part of what a model returns; for saved columns, set task.columns"
    if plan.model and key == "task.columns":
        return "it names columns of saved predictions, and this run has a model; leave it out"
    if plan.model and plan.supplied and key == "training":
        trainable = "train" in plan.model.options and plan.model.weights is None
        advice = "to train it, set model.train=true" if trainable else "leave it out"
        return f"{plan.model.title} is evaluated as it is; {advice}"
    if plan.supplied and key == "splits.test":
        return (
            "a supplied model is tested on all that splits.probe and splits.calibration leave; "
            "set those"
        )
    return None


def _why_idle(key: str, plan: Plan) -> str | None:
    config, (table, _, name) = plan.config, key.partition(".")
    ranked = plan.learners or [entry.alias for entry in plan.entries]
    if key in {"baseline", "ssl.baseline"} and config.baseline not in ranked:
        return f"{config.baseline} does not take part. {suggest(config.baseline, ranked)}"
    if plan.learners and table == "splits" and name in {"probe", "calibration"}:
        return "ssl uses only train and test; leave it out"
    of_sets = key == "metrics" and any(metric.scope == "sets" for metric in plan.metrics)
    if (of_sets or key in {"coverage", "sets_rank_by"}) and not plan.sets:
        return "no set method takes part; add one with --sets"
    if name and table == "set_method" and name not in {entry.alias for entry in plan.sets}:
        return f"{name} does not take part; add --sets {name}"
    entries = involved([*plan.entries, *plan.sets])
    sampled = {entry.sampler for entry in entries if "samples" in entry.scorer.needs}
    if name and table == "scorer" and name not in {entry.alias for entry in entries}:
        flag = f"--method guided:{name}" if plan.learners else f"--add-scorer {name}"
        return f"{name} does not take part; add {flag}"
    sampler = {"sampler": name, "default_sampler": config.default_sampler}.get(table)
    if sampler and sampler not in sampled:
        return f"no scorer of this run draws its samples from {sampler}; leave it out"
    if key == "ood_rank_by" and not config.ood:
        return "there is no OOD set; add one with --ood"
    if key == "ssl.method" and (idle := config.ssl.method.keys() - plan.learners.keys()):
        return f"{min(idle)} does not take part; add --method {min(idle)}"
    if key == "block" and plan.registry.unmatched:
        return f"{plan.registry.unmatched[0]} is not a name that `uqbench list` shows"
    return None
