"""Merge stored runs into one leaderboard. No code that a folder names is ever run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from uqbench.base.errors import InputError, Skip
from uqbench.base.settings import suggest
from uqbench.board.cells import join_runs
from uqbench.board.result import Result
from uqbench.board.summary import announced, summarise
from uqbench.kinds.metric import Metric
from uqbench.kinds.registry import Registry
from uqbench.planning.config import Config, load_config
from uqbench.planning.metric_specs import choose_metrics
from uqbench.records.privacy import without_folders
from uqbench.records.runs import Run
from uqbench.scoring.score_table import METRIC

_INHERITED = ("bins", "rank_by", "ood_rank_by", "sets_rank_by", "baseline", "headline")


def merge_runs(
    runs: Sequence[Run],
    asked: Config,
    registry: Registry,
    *overrides: Mapping[str, Any],
    notes: Sequence[str] = (),
    earlier: Sequence[str] = (),
) -> Result:
    """Recompute the metrics of these runs. Settings that they all share are kept.

    `asked` is the config of the `overrides` alone. Some `notes` and failures may come `earlier`.
    """
    if not asked.include_private:
        runs = [replace(run, manifest=without_folders(run.manifest)) for run in runs]
    given = {key for table in overrides for key, value in table.items() if value is not None}
    runs = _narrowed(runs, asked, registry, listed="scorers" in given)
    if "baseline" in given:
        _require_baseline(runs, asked.baseline)

    installed = {metric.name: metric for metric in registry.installed(Metric)}
    used = {one.name: one for run in runs for one in run.manifest.plugins.metrics}
    first, *others = (run.manifest.config.only(*_INHERITED) for run in runs)
    inherited = {k: v for k, v in first.items() if all(own.get(k, ...) == v for own in others)}
    notes = [*notes, *(one for one in registry.problems if not one.startswith("--block"))]
    if "metrics" not in given:
        inherited["metrics"] = [name for name in used if name in installed]
        inherited["metric"] = {name: used[name].options for name in inherited["metrics"]}
        if absent := sorted(used.keys() - installed.keys() - set(asked.block)):
            notes.append(f"Metrics that are not installed here are left out: {', '.join(absent)}.")
    config = load_config(None, inherited, *overrides)
    if config.rank_by in installed and installed[config.rank_by].scope == "ood":
        usual = load_config(None, inherited).rank_by
        config = config.model_copy(update={"rank_by": usual, "ood_rank_by": config.rank_by})
        if not any(run.manifest.config.ood for run in runs):
            raise InputError(f"{config.ood_rank_by} ranks OOD sets, and these runs have none")

    kinds, benchmark = {run.manifest.loss_kind for run in runs}, runs[0].manifest.benchmark
    if any(run.manifest.benchmark != benchmark for run in runs):
        raise InputError("semi-supervised runs cannot be merged with runs of scorers")
    has_ood = any(run.manifest.config.ood or run.manifest.ood_groups for run in runs)
    has_sets = any(run.manifest.sets for run in runs)
    metrics = choose_metrics(
        config, registry, kinds, ood=has_ood, sets=has_sets, benchmark=benchmark, across_models=True
    )
    for run in runs:
        _drop_stale(run, metrics, config.bins)
    notes = announced(notes)
    seeds = config.seeds if "seeds" in given else None
    result = summarise(runs, config, metrics, merged=True, seeds=seeds, earlier=earlier)
    if result.leaderboard["rank"].isna().all():
        reasons = result.results.loc[result.results["metric"] == config.rank_by, "note"]
        raise InputError(f"no scorer can be ranked by {config.rank_by}: {max(reasons, default='')}")
    record = result.record.updated(notes=notes + result.record.notes)
    return replace(result, record=record if asked.include_private else without_folders(record))


def _require_baseline(runs: Sequence[Run], baseline: str) -> None:
    """Refuse a baseline that is not one of the names that the leaderboard will show."""
    ranked = {alias for cell in join_runs(runs) for alias in cell.scorers}
    if baseline not in ranked:
        raise InputError(f"baseline: {baseline} does not take part. {suggest(baseline, ranked)}")


def _narrowed(runs: Sequence[Run], asked: Config, registry: Registry, *, listed: bool) -> list[Run]:
    """Rank only the `listed` scorers, less those that are blocked or have a blocked member."""
    names = [{alias: _names(run, alias) for alias in run.manifest.ranked} for run in runs]
    aliases = {alias for own in names for alias in own}
    known = {name for own in names for found in own.values() for name in found}
    wanted = [str(alias) for alias in asked.scorers] if listed and asked.scorers else aliases
    for name in sorted((set(wanted) - aliases) | (set(registry.unmatched) - known)):
        raise InputError(f"these runs have no scorer {name!r}. {suggest(name, aliases)}")
    narrowed = []
    for run, own in zip(runs, names, strict=True):
        kept = [k for k, found in own.items() if k in wanted and found.isdisjoint(asked.block)]
        sets = [k for k in run.manifest.sets if _names(run, k).isdisjoint(asked.block)]
        if kept:
            narrowed.append(replace(run, manifest=run.manifest.updated(ranked=kept, sets=sets)))
    if not narrowed:
        raise InputError("every scorer of these runs is blocked")
    return narrowed


def _names(run: Run, alias: str) -> set[str]:
    """Return each name by which a stored scorer can be blocked."""
    plugins, names = run.manifest.plugins, set[str]()
    for member in plugins.with_members(alias):
        one = plugins.scorers[member]
        names |= {member, one.name, one.distribution, f"{one.distribution}:{one.name}"}
    return names


def _drop_stale(run: Run, metrics: Sequence[Metric], bins: int) -> None:
    """Mark what a run reduced from its outputs under other settings than today's."""
    then = {one.name: one.version for one in run.manifest.plugins.metrics}
    for metric in metrics:
        column, old_bins = METRIC + metric.name, run.manifest.config.bins
        for samples in (samples for job in run.jobs for samples in job.samples.values()):
            if column in samples.table and then.get(metric.name) != metric.version:
                samples.stale[column] = Skip("the run stored another version's values")
            elif metric.band is None and old_bins != bins and metric.name in then:
                samples.stale[column] = Skip(f"the run summed it over {old_bins} bins")
