"""The `uqbench` command."""

from importlib import metadata
from typing import Annotated

import typer

from uqbench.cli import benchmarks, bundles, caches, gates, leaderboards, plugins
from uqbench.cli.process import own_process

app = typer.Typer(
    help="When should a vision model be trusted, and which method tells you best?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:  # noqa: FBT001
    if asked:
        typer.echo(f"uqbench {metadata.version('uqbench')}")
        raise typer.Exit


@app.callback()
def _options(
    *,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


for command in (
    benchmarks.run,
    benchmarks.evaluate,
    benchmarks.ssl,
    leaderboards.leaderboard,
    bundles.freeze,
    bundles.verify,
    bundles.rescore,
):
    app.command()(command)
app.command()(caches.cache)
app.command("list")(plugins.list_plugins)

for name, text, members in (
    ("gate", "Accept or defer inputs, with a bounded error rate.", (gates.fit, gates.apply)),
    ("plugin", "Start and check a scorer of your own.", (plugins.new, plugins.check)),
):
    group = typer.Typer(help=text, no_args_is_help=True)
    for member in members:
        group.command()(member)
    app.add_typer(group, name=name)


def main() -> None:
    """Run the command in a process of its own."""
    own_process()
    app(prog_name="uqbench")
