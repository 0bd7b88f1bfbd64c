"""The flags that several commands share, each declared once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, get_args

import typer

Command = Callable[..., None]
Names = list[str] | None


def option(name: str, metavar: str, text: str) -> Any:
    """Declare a flag that takes a value."""
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def flag(kind: Any, name: str, metavar: str, text: str) -> Any:
    """Declare one for `taking`. It is None unless it is given, so that the config decides."""
    return Annotated[kind | None, option(name, metavar, text)]


def switch(name: str, text: str, kind: Any = bool | None) -> Any:
    """Likewise for a flag without a value. A plain `bool` is False unless it is given."""
    return Annotated[kind, typer.Option(name, help=text, show_default=False)]


def taking(**flags: Any) -> Callable[[Command], Command]:
    """Show typer these flags in place of a command's `**` parameter, which receives them."""

    def add(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        for name, hint in flags.items():
            default = False if get_args(hint)[0] is bool else None
            own.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint
                )
            )
        vars(command)["__signature__"] = inspect.Signature(own)
        return command

    return add


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Leave out the flags that were not given, so that the Python function's defaults hold."""
    return {name: value for name, value in flags.items() if value is not None}


Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The results of a run.")]
Device = Annotated[
    str | None, option("--device", "NAME", "Where to compute: auto, cpu, cuda, cuda:N or mps.")
]
DataRoot = Annotated[Path | None, option("--data-root", "DIR", "Where datasets are downloaded.")]
Assignments = Annotated[
    Names, option("--set", "KEY=VALUE", "Set any config key, such as scorer.ddu.ridge=0.01.")
]
Files = Annotated[list[Path] | None, option("--plugin", "FILE.py", "Load a local plugin file.")]
Blocked = Annotated[Names, option("--block", "NAME", "Leave out a plugin, or a package's plugins.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output in --out.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show the traceback of each failure.")]

MATRIX = {
    "datasets": flag(Names, "--dataset", "NAME", "A dataset's name, a folder or .npz. Repeatable."),
    "models": flag(
        Names,
        "--model",
        "NAME",
        "A model: its name, timm:NAME, hf:NAME or file.py:function. Repeatable.",
    ),
}
SCORING = {
    "task": flag(str, "--task", "NAME", "The task. By default it is detected from the data."),
    "class_map": flag(str, "--class-map", "FILE", "Maps class names to the model's outputs."),
    "soft_labels": flag(Path, "--soft-labels", "FILE", "Annotators' votes on each test sample."),
    "ood": flag(
        Names,
        "--ood",
        "SOURCE",
        "Out-of-distribution data; prefix near: or far: to group it. Repeatable.",
    ),
    "scorers": flag(Names, "--scorer", "NAME", "Run these scorers only. Repeatable."),
    "add_scorers": flag(Names, "--add-scorer", "NAME", "Run this scorer too. Repeatable."),
    "sets": flag(Names, "--sets", "NAME", "Make prediction sets by this method. Repeatable."),
    "coverage": flag(float, "--coverage", "SHARE", "How often sets hold the truth (default 0.9)."),
    "score_columns": flag(
        Names, "--score-column", "NAME", "Rank this column as a scorer; -NAME if low means trusted."
    ),
}
RANKING = {
    "metrics": flag(Names, "--metric", "NAME", "Compute these metrics only. Repeatable."),
    "rank_by": flag(str, "--rank-by", "METRIC", "Rank the scorers by this metric."),
    "bins": flag(int, "--bins", "N", "Bins of the calibration metrics (default 15)."),
    "include_private": switch("--include-private", "Report your images, file names and paths too."),
}
JOBS = {
    "device": Device,
    "workers": flag(str, "--workers", "N", "Run jobs in N processes, or with gpus, one per GPU."),
    "threads": flag(int, "--threads", "N", "The number of CPU threads of each job."),
    "slurm": switch("--slurm/--no-slurm", "Run the jobs on Slurm."),
    "data_root": DataRoot,
    "cache": switch("--cache/--no-cache", "Reuse cached weights and outputs (the default)."),
}
RESULTS = {
    "seeds": flag(list[int], "--seed", "N", "Use this seed. Repeatable."),
    "resamples": flag(
        int, "--resamples", "N", "Bootstrap resamples (default 1000); 0 for no intervals."
    ),
    "report": switch("--report/--no-report", "Write report.html (the default)."),
    "assignments": Assignments,
    "plugins": Files,
    "block": Blocked,
    "out": flag(Path, "--out", "DIR", "Where to write. By default a new folder in results/."),
    "overwrite": Overwrite,
    "verbose": Verbose,
}
WHICH_RUN = {
    "dataset": flag(
        str,
        "--dataset",
        "NAME",
        "Which dataset, if DIR has several. freeze also takes its new path.",
    ),
    "model": flag(str, "--model", "NAME", "Which model of DIR, or where file.py:function is now."),
    "weights": flag(Path, "--weights", "FILE", "The run's checkpoint, if it has moved."),
}
