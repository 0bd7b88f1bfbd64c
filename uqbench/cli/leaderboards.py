"""The command that merges results, for a leaderboard or a paper."""

from pathlib import Path
from typing import Annotated, Any

import typer

from uqbench.cli.options import RANKING, RESULTS, taking
from uqbench.cli.reporting import benchmark


@taking(**RANKING | RESULTS)
def leaderboard(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...")], **flags: Any
) -> None:
    """Merge result folders, and rank their scorers and models again from the stored scores."""
    from uqbench.running import leaderboards

    benchmark(leaderboards.leaderboard, folders, "leaderboard", flags)
