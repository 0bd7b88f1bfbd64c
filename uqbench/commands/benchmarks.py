"""The commands that rank scorers, and the one that freezes a run."""

from pathlib import Path
from typing import Annotated

import typer

from uqbench.commands.options import (
    Added,
    Assignments,
    Bins,
    Blocked,
    Columns,
    Device,
    Files,
    Folder,
    Metrics,
    Moved,
    Names,
    Ood,
    Out,
    Overwrite,
    Private,
    RankBy,
    Report,
    Resamples,
    Scorers,
    Seeds,
    SoftLabels,
    Verbose,
    WhichModel,
    option,
)
from uqbench.commands.reporting import benchmark, reporting, show_jobs


def run(
    config: Annotated[str | None, typer.Argument(metavar="PRESET, CONFIG.toml or BUNDLE")] = None,
    *,
    datasets: Annotated[
        Names, option("--dataset", "NAME", "A name, folder or .npz. Repeat it for a matrix.")
    ] = None,
    models: Annotated[
        Names,
        option("--model", "NAME", "A name, timm:NAME, hf:NAME or file.py:function. Likewise."),
    ] = None,
    weights: Annotated[Path | None, option("--weights", "FILE", "Load these; never train.")] = None,
    class_map: Annotated[
        str | None, option("--class-map", "FILE", "Ties folder names to the model's outputs.")
    ] = None,
    predictions: Annotated[
        Path | None, option("--predictions", "FILE", "A black box's labels, in place of a model.")
    ] = None,
    ood: Ood = None,
    shifts: Annotated[
        Names, option("--shift", "NAME", "A shift, NAME:SEVERITY or all. Repeatable.")
    ] = None,
    soft_labels: SoftLabels = None,
    score_columns: Columns = None,
    scorers: Scorers = None,
    add_scorers: Added = None,
    metrics: Metrics = None,
    seeds: Seeds = None,
    bins: Bins = None,
    resamples: Resamples = None,
    rank_by: RankBy = None,
    report: Report = None,
    include_private: Private = None,
    device: Device = None,
    data_root: Annotated[Path | None, option("--data-root", "DIR", "Holds downloads.")] = None,
    workers: Annotated[
        str | None,
        option("--workers", "N", "Run the jobs in N processes, or in one per GPU: gpus."),
    ] = None,
    threads: Annotated[int | None, option("--threads", "N", "CPU threads of each job.")] = None,
    slurm: Annotated[
        bool | None, typer.Option(help="Run the jobs on Slurm.", show_default=False)
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the jobs, and which are cached.")
    ] = False,
    cache: Annotated[bool | None, typer.Option(help="Reuse weights and outputs.")] = None,
    assignments: Assignments = None,
    plugins: Files = None,
    block: Blocked = None,
    out: Out = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Train or load a model, and rank the scorers on it. Flags override the config."""
    flags = dict(locals())
    from uqbench import api

    source = flags.pop("config")
    for key in ("dataset", "model"):
        if len(flags[f"{key}s"] or ()) == 1:
            (flags[key],) = flags.pop(f"{key}s")
    if flags.pop("dry_run"):
        show_jobs(source, flags)
    name = "matrix" if flags.get("datasets") else flags.get("dataset") or source
    benchmark(api.run, source, Path(name or api.DEFAULT_PRESET).stem, flags)


def evaluate(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    *,
    probe: Annotated[Path | None, option("--probe", "FILE", "Held-out rows to fit on.")] = None,
    calibration: Annotated[
        Path | None, option("--calibration", "FILE", "Held-out rows to set a threshold on.")
    ] = None,
    ood: Ood = None,
    soft_labels: SoftLabels = None,
    score_columns: Columns = None,
    scorers: Scorers = None,
    add_scorers: Added = None,
    metrics: Metrics = None,
    seeds: Seeds = None,
    bins: Bins = None,
    resamples: Resamples = None,
    rank_by: RankBy = None,
    report: Report = None,
    include_private: Private = None,
    device: Device = None,
    assignments: Assignments = None,
    plugins: Files = None,
    block: Blocked = None,
    out: Out = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Rank the scorers on saved predictions: .csv, .tsv, .parquet, .npz, .safetensors or .pt."""
    flags = dict(locals())
    from uqbench import api

    benchmark(api.evaluate, flags.pop("file"), file.stem, flags)


def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    *,
    rank_by: RankBy = None,
    metrics: Metrics = None,
    seeds: Annotated[
        list[int] | None, option("--seed", "N", "Compare on this seed. Repeatable.")
    ] = None,
    bins: Bins = None,
    resamples: Resamples = None,
    report: Report = None,
    include_private: Private = None,
    assignments: Assignments = None,
    plugins: Files = None,
    block: Blocked = None,
    out: Out = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Merge result folders, and rank scorers and whole systems from their stored samples."""
    flags = dict(locals())
    from uqbench import api

    benchmark(api.leaderboard, flags.pop("folders"), "leaderboard", flags)


def freeze(
    folder: Folder,
    *,
    dataset: Annotated[
        str | None, option("--dataset", "NAME", "Which, if DIR has several; or where it is now.")
    ] = None,
    model: WhichModel = None,
    weights: Moved = None,
    data_root: Annotated[Path | None, option("--data-root", "DIR", "Holds downloads.")] = None,
    plugins: Files = None,
    out: Annotated[Path | None, option("--out", "BUNDLE", "By default DIR-bundle.")] = None,
    overwrite: Overwrite = False,
    verbose: Verbose = False,
) -> None:
    """Bundle a run's splits and weights, so that others can score the very same predictions."""
    from uqbench import api

    with reporting(verbose=verbose):
        out = api.freeze(
            folder,
            out or f"{folder.resolve()}-bundle",
            dataset=dataset,
            model=model,
            weights=weights,
            plugins=plugins or (),
            overwrite=overwrite,
            data_root=data_root and data_root.absolute(),
        )
    typer.echo(f"The bundle is in {out}. It holds the data itself, labels included.")
