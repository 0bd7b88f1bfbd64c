"""The commands that rank scorers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from uqbench.cli import options
from uqbench.cli.options import JOBS, MATRIX, RANKING, RESULTS, SCORING, Names, flag, switch, taking
from uqbench.cli.reporting import benchmark, show_jobs


@taking(
    **MATRIX,
    weights=flag(Path, "--weights", "FILE", "A checkpoint of the model to evaluate."),
    predictions=flag(Path, "--predictions", "FILE", "Predicted labels, in place of a model."),
    shifts=flag(Names, "--shift", "NAME", "A data shift, NAME:SEVERITY or all. Repeatable."),
    dry_run=switch("--dry-run", "Only list the jobs, and which of them are cached.", bool),
    **SCORING | RANKING | JOBS | RESULTS,
)
def run(
    config: Annotated[str | None, typer.Argument(metavar="PRESET, CONFIG.toml or BUNDLE")] = None,
    **flags: Any,
) -> None:
    """Train or load a model, and rank the scorers on it. Flags override the config."""
    from uqbench import api
    from uqbench.running.commands import DEFAULT_PRESET

    name = _settle_matrix(flags)
    if flags.pop("dry_run"):
        show_jobs(config, flags)
    benchmark(api.run, config, Path(name or config or DEFAULT_PRESET).stem, flags)


@taking(
    **MATRIX,
    methods=flag(Names, "--method", "NAME", "Run these methods only. Repeatable."),
    labels=flag(float, "--labels", "SHARE", "The share of labels to keep (default 0.1)."),
    steps=flag(int, "--steps", "N", "The number of training steps of each method."),
    **JOBS | RESULTS,
)
def ssl(
    config: Annotated[str | None, typer.Argument(metavar="PRESET or CONFIG.toml")] = None,
    **flags: Any,
) -> None:
    """Hide most labels, and rank semi-supervised methods by what they learn."""
    from uqbench import api

    name = _settle_matrix(flags)
    title = f"ssl-{Path(name).stem}" if name else Path(config or api.DEFAULT_SSL_PRESET).stem
    benchmark(api.ssl, config, title, flags)


def _settle_matrix(flags: dict[str, Any]) -> str | None:
    """One --dataset or --model is the config's own, and several are a matrix. Return a name."""
    for key in ("dataset", "model"):
        if len(flags[f"{key}s"] or ()) == 1:
            (flags[key],) = flags.pop(f"{key}s")
    return "matrix" if flags.get("datasets") else flags.get("dataset")


@taking(
    labels=flag(Path, "--labels", "FILE.npy", "The true labels, if FILE is an .npy file."),
    probe=flag(Path, "--probe", "FILE", "Held-out rows to fit scorers on."),
    calibration=flag(
        Path, "--calibration", "FILE", "Held-out rows to calibrate gates and sets on."
    ),
    probe_labels=flag(Path, "--probe-labels", "FILE.npy", "The true labels of an .npy --probe."),
    calibration_labels=flag(
        Path, "--calibration-labels", "FILE.npy", "The true labels of an .npy --calibration."
    ),
    annotations=flag(Path, "--annotations", "FILE", "The COCO annotations for saved detections."),
    device=options.Device,
    **SCORING | RANKING | RESULTS,
)
def evaluate(file: Annotated[Path, typer.Argument(metavar="FILE")], **flags: Any) -> None:
    """Rank the scorers on saved predictions.

    FILE is .csv(.gz), .tsv, .xlsx, .json(l), .parquet, .npy, .npz, .safetensors or .pt.
    """
    from uqbench import api

    benchmark(api.evaluate, file, file.stem, flags)
