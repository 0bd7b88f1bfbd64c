"""The command that merges results, for a leaderboard or a paper."""

from pathlib import Path
from typing import Annotated, Any

import typer

from uqbench.cli.bundles import INTAKE
from uqbench.cli.options import RANKING, RESULTS, Names, flag, switch, taking
from uqbench.cli.reporting import benchmark

_PAPER = {
    "metrics": flag(Names, "--metric", "NAME", "Compute and show these metrics only. Repeatable."),
    "scorers": flag(Names, "--scorer", "NAME", "Rank only these, in this order. Repeatable."),
    "splits": flag(
        Names, "--split", "NAME", "Show this split, such as test, blur:3 or ood. Repeatable."
    ),
    "baseline": flag(str, "--baseline", "SCORER", "Show paired differences from this scorer."),
    "display_names": flag(
        Names, "--name", "OLD=NEW", "Rename a scorer, metric, dataset, model or split. Repeatable."
    ),
    "label": flag(str, "--label", "LABEL", "The LaTeX table's label (default tab:leaderboard)."),
    "column_width": flag(
        str, "--column-width", "LENGTH", "Write figures this wide to paper/: 252pt, 3.5in or 8.9cm."
    ),
}


@taking(
    **RANKING | _PAPER | INTAKE,
    site=switch("--site/--no-site", "Write a static site (the default for several datasets)."),
    **RESULTS,
)
def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")], **flags: Any
) -> None:
    """Merge result folders, and rank their scorers and models again from the stored scores."""
    from uqbench.running import leaderboards

    pairs = [text.partition("=")[::2] for text in flags["display_names"] or ()]
    if not all(map(all, pairs)):
        raise typer.BadParameter("give OLD=NEW, such as sr=Softmax", param_hint="--name")
    flags["display_names"] = dict(pairs)
    benchmark(leaderboards.leaderboard, folders, "leaderboard", flags)
