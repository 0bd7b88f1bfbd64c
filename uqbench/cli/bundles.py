"""The commands of a leaderboard that others enter: freeze, verify and rescore."""

from pathlib import Path
from typing import Annotated, Any

import typer

from uqbench.base.errors import printable
from uqbench.cli import options
from uqbench.cli.options import Names, flag, option, switch, taking
from uqbench.cli.reporting import reporting

INTAKE = {
    "submissions": flag(
        list[Path],
        "--submission",
        "DIR",
        "Someone else's results, or a folder of them. Repeatable.",
    ),
    "bundles": flag(
        list[Path],
        "--bundle",
        "BUNDLE",
        "What they must match, or a folder of bundles. Repeatable.",
    ),
    "verified": flag(Path, "--verified", "FILE", "Your record, as `verify --record` writes it."),
    "only_verified": switch(
        "--only-verified", "Leave out submitted scorers that it does not list."
    ),
}
"""The flags with which `leaderboard` takes submissions."""
_RERUN = {
    "record": flag(Path, "--record", "FILE", "Add the scorers that pass to your record."),
    "time_limit": flag(float, "--time-limit", "SECONDS", "For each child process (default 3600)."),
    "memory_limit": flag(float, "--memory-limit", "GB", "For each child process (default 8)."),
    "model": flag(str, "--model", "FILE.py:FUNCTION", "The model's code, if the bundle needs it."),
    "plugins": options.Files,
    "device": options.Device,
    "verbose": options.Verbose,
}


@taking(
    **options.WHICH_RUN,
    withhold_labels=switch("--withhold-labels", "Keep only the labels of train and probe.", bool),
    data_root=options.DataRoot,
    plugins=options.Files,
    out=flag(Path, "--out", "BUNDLE", "Where to write. By default DIR-bundle."),
    overwrite=options.Overwrite,
    verbose=options.Verbose,
)
def freeze(folder: options.Folder, **flags: Any) -> None:
    """Bundle a run's splits and weights, so that others can score the very same predictions."""
    from uqbench.bundles import freezing

    flags["out"] = flags["out"] or f"{folder.resolve()}-bundle"
    flags["data_root"] = flags["data_root"] and flags["data_root"].absolute()
    with reporting(verbose=flags.pop("verbose")):
        out = freezing.freeze(folder, **options.given(flags))
    if not flags["withhold_labels"]:
        typer.echo(f"The bundle is in {out}. It holds the data itself, labels included.")
        return
    typer.echo(
        f"The bundle is in {out}. It holds the data itself, with labels for train and probe only.\n"
        f"Keep {folder}, and keep it private: a merge takes the other labels from there.\n"
        "If the test set is public, anyone can still look its labels up."
    )


@taking(scorers=flag(Names, "--scorer", "NAME", "Check these scorers only. Repeatable."), **_RERUN)
def verify(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")],
    bundle: Annotated[
        list[Path], option("--bundle", "BUNDLE", "Your bundle, or a folder of them. Repeatable.")
    ],
    **flags: Any,
) -> None:
    """Run a submission's installed scorers again, and exit with 3 if the scores differ.

    This runs their code with your rights. It is no sandbox, and it installs nothing.
    """
    from uqbench.running import verifying

    with reporting(verbose=flags.pop("verbose")):
        found = verifying.verify(folders, bundle, **options.given(flags))
    for row in found.table.to_dict("records"):
        what = ", ".join(filter(None, (row["submission"], row["scorer"], row["bundle"])))
        verdict = "verified" if row["verified"] else "NOT verified"
        typer.echo(printable(f"{verdict:12}  {what}: {row['detail']}"))
    raise typer.Exit(0 if found.passed else 3)


@taking(overwrite=options.Overwrite, **_RERUN)
def rescore(
    bundle: Annotated[Path, option("--bundle", "BUNDLE", "That of the new model or dataset.")],
    out: Annotated[Path, option("--out", "DIR", "Where to write a folder for each entry.")],
    folders: Annotated[list[Path] | None, typer.Argument(metavar="[DIR...]")] = None,
    **flags: Any,
) -> None:
    """Run the scorers of earlier submissions on a new bundle, with their submitted options.

    With no DIR, the scorers of all installed packages but uqbench run. This is no sandbox.
    """
    from uqbench.running import rescoring

    with reporting(verbose=flags.pop("verbose")):
        table = rescoring.rescore(folders or (), bundle=bundle, out=out, **options.given(flags))
    for row in table.to_dict("records"):
        typer.echo(printable(f"{row['status']:7}  {row['scorer']}: {row['detail']}"))
    raise typer.Exit(1 if (table["status"] == "failed").any() else 0)
