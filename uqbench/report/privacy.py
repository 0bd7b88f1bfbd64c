"""Keep the names on a user's disk out of a report, unless they are asked for."""

import re

import pandas as pd

from uqbench.board.cautions import is_caution
from uqbench.board.cells import model_titles
from uqbench.board.fallbacks import MARK, legend
from uqbench.board.result import Result
from uqbench.report.view import View

_REVEALING = r"failed: |\\|(?:^|\W)[/~]\S|/\S*/|\w\.[A-Za-z]{2,}"


def shareable(rows: pd.DataFrame, result: Result) -> pd.DataFrame:
    """Take out what may name the user's files: error messages, local plugins and paths."""
    if result.config.include_private:
        return rows
    titles, local = model_titles(result.cells, private=False), rows["distribution_version"] == ""
    return rows.assign(
        model=[titles[key] for key in zip(rows["dataset"], rows["model"], strict=True)],
        distribution=rows["distribution"].mask(local, "local"),
        note=rows["note"].mask(rows["note"].str.contains(_REVEALING), "see leaderboard.csv"),
    )


def fallback_notes(view: View) -> list[str]:
    """Say which scorers did not run as they are meant to."""
    private = view.result.config.include_private
    return [
        line if private or not re.search(_REVEALING, line) else f"{MARK} See leaderboard.csv"
        for line in legend(view.board)
    ]


def run_notes(view: View) -> list[str]:
    """List the run's notes, without the files that they give as examples."""
    noted = (note for run in view.cell.runs for note in run.manifest.notes)
    notes = dict.fromkeys(note for note in noted if not is_caution(note))
    if view.result.config.include_private:
        return [*view.cell.notes, *notes]
    shown = [note.partition(", such as")[0] + "." for note in notes if ", such as" in note]
    if hidden := len(notes) - len(shown):
        shown.append(f"Further notes, which may name files, are in manifest.json: {hidden}.")
    return [*view.cell.notes, *shown]
