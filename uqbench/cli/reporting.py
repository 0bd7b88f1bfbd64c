"""How every command tells its notes, errors and results."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import typer

from uqbench.base.errors import InputError, JobError, contained
from uqbench.cli.process import start_work

if TYPE_CHECKING:
    from uqbench.board.result import Result


def benchmark(
    command: Callable[..., "Result"], source: object, name: str, flags: dict[str, Any]
) -> None:
    """Call a Python twin that ranks scorers, show its result, and exit with its status."""
    from rich.console import Console

    from uqbench.cli.terminal import show_result
    from uqbench.planning.config import parse_assignment
    from uqbench.records.folders import NewFolder

    with reporting(verbose=flags.pop("verbose")):
        overrides = [parse_assignment(text) for text in flags.pop("assignments") or ()]
        out = flags["out"] = flags["out"] or NewFolder(name)
        result = command(source, *overrides, **flags)
    if result.scores_only:
        _show_scored(result)
    else:
        show_result(result, Console())
    typer.echo(f"Results are in {os.fspath(out)}")
    raise typer.Exit(1 if result.failures else 0)


def _show_scored(result: "Result") -> None:
    for line in (*(f"Skipped {k}: {why}" for k, why in result.skipped.items()), *result.failures):
        typer.echo(line)
    typer.echo(f"Scored: {', '.join(result.leaderboard['scorer']) or 'nothing'}")
    typer.echo("The bundle withholds its labels, so there are no metrics. Submit the whole folder.")


def show_jobs(source: str | None, flags: dict[str, Any]) -> None:
    """Print the jobs of a run, and exit."""
    from uqbench.api import dry_run
    from uqbench.planning.config import parse_assignment

    with reporting(verbose=flags.pop("verbose")):
        overrides = [parse_assignment(text) for text in flags.pop("assignments") or ()]
        settings = {key: value for key, value in flags.items() if key not in {"out", "overwrite"}}
        typer.echo(dry_run(source, *overrides, **settings).to_string(index=False))
    raise typer.Exit


class _CurrentStderr(logging.Handler):
    """Looks the stream up each time, because a progress bar replaces it while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"Note: {self.format(record)}", file=sys.stderr)  # noqa: T201


@contextmanager
def reporting(*, verbose: bool) -> Iterator[None]:
    """Print notes as they come, and end on bad input with one message and status 2."""
    start_work()
    log, handler = logging.getLogger("uqbench"), _CurrentStderr()
    handler.addFilter(lambda record: not hasattr(record, "in_result"))  # Shown with the result.
    log.addHandler(handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    log.setLevel(logging.DEBUG if verbose else logging.WARNING)
    try:
        with contained():
            yield
    except (InputError, JobError, OSError) as error:
        log.debug("the error came from here", exc_info=error)
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(1 if isinstance(error, JobError) else 2) from None
    finally:
        log.removeHandler(handler)
