"""The `uqbench` command. Heavy imports wait inside the commands, so that `--help` is quick."""

import io
import logging
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from uqbench.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Callable

    from uqbench.result import Result

app = typer.Typer(
    help="When should a vision model be trusted, and which method tells you best?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
plugin_app = typer.Typer(help="Start and check a scorer of your own.", no_args_is_help=True)
app.add_typer(plugin_app, name="plugin")


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Names = list[str] | None
Scorers = Annotated[Names, _option("--scorer", "NAME", "Run these scorers only. Repeatable.")]
Added = Annotated[Names, _option("--add-scorer", "NAME", "Run this scorer too. Repeatable.")]
Metrics = Annotated[Names, _option("--metric", "NAME", "Compute these metrics only. Repeatable.")]
Seeds = Annotated[list[int] | None, _option("--seed", "N", "Run with this seed. Repeatable.")]
Bins = Annotated[int | None, _option("--bins", "N", "Bins of the calibration metrics (15).")]
Device = Annotated[str | None, _option("--device", "NAME", "auto, cpu, cuda, cuda:N or mps.")]
Assignments = Annotated[
    Names, _option("--set", "KEY=VALUE", "Set any config key, such as scorer.ddu.ridge=0.01.")
]
Columns = Annotated[
    Names, _option("--score-column", "NAME", "Rank by this column too; -NAME if lower is better.")
]
Ood = Annotated[
    Names, _option("--ood", "SOURCE", "An OOD set, perhaps after near: or far:. Repeatable.")
]
SoftLabels = Annotated[Path | None, _option("--soft-labels", "FILE", "Votes for each test sample.")]
Files = Annotated[list[Path] | None, _option("--plugin", "FILE.py", "Load a local plugin file.")]
Blocked = Annotated[Names, _option("--block", "NAME", "Leave out a plugin or a distribution.")]
Out = Annotated[Path | None, _option("--out", "DIR", "By default a new folder in results/.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the results in --out.")]
Verbose = Annotated[bool, typer.Option("--verbose", help="Show the traceback of each failure.")]


@app.command()
def run(
    config: Annotated[str | None, typer.Argument(metavar="PRESET or CONFIG.toml")] = None,
    *,
    dataset: Annotated[str | None, _option("--dataset", "NAME", "A name, folder or .npz.")] = None,
    model: Annotated[
        str | None, _option("--model", "NAME", "A name, timm:NAME, hf:NAME or file.py:function.")
    ] = None,
    weights: Annotated[
        Path | None, _option("--weights", "FILE", "Load these; never train.")
    ] = None,
    class_map: Annotated[
        str | None, _option("--class-map", "FILE", "Ties folder names to the model's outputs.")
    ] = None,
    predictions: Annotated[
        Path | None, _option("--predictions", "FILE", "A black box's labels, in place of a model.")
    ] = None,
    ood: Ood = None,
    shifts: Annotated[
        Names, _option("--shift", "NAME", "A shift, NAME:SEVERITY or all. Repeatable.")
    ] = None,
    soft_labels: SoftLabels = None,
    score_columns: Columns = None,
    scorers: Scorers = None,
    add_scorers: Added = None,
    metrics: Metrics = None,
    seeds: Seeds = None,
    bins: Bins = None,
    device: Device = None,
    data_root: Annotated[Path | None, _option("--data-root", "DIR", "Holds downloads.")] = None,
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
    _benchmark(api.run, source, Path(dataset or source or api.DEFAULT_PRESET).stem, flags)


@app.command()
def evaluate(
    file: Annotated[Path, typer.Argument(metavar="FILE")],
    *,
    probe: Annotated[Path | None, _option("--probe", "FILE", "Held-out rows to fit on.")] = None,
    calibration: Annotated[
        Path | None, _option("--calibration", "FILE", "Held-out rows to set a threshold on.")
    ] = None,
    ood: Ood = None,
    soft_labels: SoftLabels = None,
    score_columns: Columns = None,
    scorers: Scorers = None,
    add_scorers: Added = None,
    metrics: Metrics = None,
    seeds: Seeds = None,
    bins: Bins = None,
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

    _benchmark(api.evaluate, flags.pop("file"), file.stem, flags)


@app.command("list")
def list_plugins(plugins: Files = None, block: Blocked = None) -> None:
    """Show the installed plugins with their needs and options, and any that failed to load."""
    from rich.console import Console

    from uqbench.registry import Registry
    from uqbench.terminal import show_plugins

    with _reporting(verbose=False):
        show_plugins(Registry(plugins or (), block or ()), Console())


@plugin_app.command()
def new(
    name: str, out: Annotated[Path | None, _option("--out", "DIR", "By default ./NAME.")] = None
) -> None:
    """Write an installable package with a scorer, a test and a tox.ini."""
    from uqbench.scaffold import new_plugin

    with _reporting(verbose=False):
        folder = new_plugin(name, out)
    typer.echo(f"Wrote {folder}. Next:\n  pip install -e {shlex.quote(str(folder.absolute()))}")
    typer.echo(f"  uqbench plugin check {name}\n  uqbench run --add-scorer {name}")


@plugin_app.command()
def check(
    name: str, assignments: Assignments = None, plugins: Files = None, block: Blocked = None
) -> None:
    """Check that a scorer, by name or as file.py:Class, keeps the contract."""
    from uqbench.config import parse_assignment
    from uqbench.conformance import examine

    with _reporting(verbose=False):
        overrides = map(parse_assignment, assignments or ())
        findings = examine(name, {"plugins": plugins, "block": block}, *overrides)
    for finding in findings:
        typer.echo(f"{finding.status:8} {finding.check:12} {finding.detail}")
    raise typer.Exit(1 if any(finding.status == "failed" for finding in findings) else 0)


def _benchmark(
    command: "Callable[..., Result]", source: object, name: str, flags: dict[str, Any]
) -> None:
    from rich.console import Console

    from uqbench.config import parse_assignment
    from uqbench.result import RESULTS, check_writable, new_folder
    from uqbench.terminal import show_result

    with _reporting(verbose=flags.pop("verbose")):
        overrides = [parse_assignment(text) for text in flags.pop("assignments") or ()]
        out = flags["out"]
        check_writable(out or RESULTS)
        result = command(source, *overrides, **flags)
        if out is None:
            result.save(out := new_folder(name))
    show_result(result, Console())
    typer.echo(f"Results are in {out}")
    raise typer.Exit(1 if result.failures else 0)


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"Note: {self.format(record)}", file=sys.stderr)  # noqa: T201


@contextmanager
def _reporting(*, verbose: bool) -> Iterator[None]:
    """Print notes as they come, and end on bad input with one message and status 2."""
    log, handler = logging.getLogger("uqbench"), _CurrentStderr()
    log.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    log.setLevel(logging.DEBUG if verbose else logging.WARNING)
    try:
        yield
    except (InputError, OSError) as error:
        log.debug("the error came from here", exc_info=error)
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2) from None
    finally:
        log.removeHandler(handler)
