"""Read a submission, which may hold anything."""

import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from uqbench.base.errors import InputError
from uqbench.records.folders import reading
from uqbench.records.ownership import MANIFEST, files_in
from uqbench.records.runs import Run, read_runs
from uqbench.scoring.score_table import PROBABILITY, SCORE, ScoreTable

_MOST_VALUES = 250_000_000
_LARGEST_MANIFEST = 32 << 20
_NAME = re.compile(r"(?!.* (#\d+|\((?!column\)).*\))$).{1,80}")
"""It must not end as the names do that a merge gives to variants of one scorer."""


def read_submission(folder: Path) -> list[Run]:
    """Read someone else's results, and refuse what `uqbench run` does not write."""
    with reading(folder):
        _require_modest(folder)
        try:
            runs = read_runs(folder, submitted=True)
            for run in runs:
                _require_plain_scorers(run)
                for samples in (one for job in run.jobs for one in job.samples.values()):
                    _require_plain_scores(samples)
        except AttributeError as error:
            raise ValueError("a table's details are not as uqbench writes them") from error
    return runs


def _require_modest(folder: Path) -> None:
    """Look at the sizes first, since a small compressed file can fill any memory."""
    values = 0
    for name in files_in(folder, folder.iterdir()):
        if (path := folder / name).is_symlink():
            raise InputError(f"{name} is a link, and a submission may hold only files")
        if path.name == MANIFEST:
            if path.stat().st_size > _LARGEST_MANIFEST:
                raise InputError(f"{name} is larger than {_LARGEST_MANIFEST >> 20} MB")
            seeds = [
                int(job["seed"]) for job in dict(json.loads(path.read_bytes())).get("jobs", ())
            ]
            if len(set(seeds)) < len(seeds):
                raise InputError(f"{name} lists a seed twice")
        if path.suffix == ".parquet":
            shape = pq.read_metadata(path)
            values += shape.num_rows * shape.num_columns
    if values > _MOST_VALUES:
        raise InputError(f"its tables hold over {_MOST_VALUES:,} values; submit fewer scorers")


def _require_plain_scorers(run: Run) -> None:
    plugins = run.manifest.plugins
    if run.manifest.benchmark != "scorers" or not run.jobs:
        raise InputError("it is not a run of scorers")
    for alias in {one for ranked in run.manifest.ranked for one in plugins.with_members(ranked)}:
        if not (alias.isprintable() and alias == alias.strip() and _NAME.fullmatch(alias)):
            raise InputError(
                f"{alias!r:.100} cannot name a scorer: use up to 80 printable characters, with no "
                "space at either end, and no '#2' or '(1.0)' at the end"
            )
        described = plugins.scorers[alias]
        if not (
            isinstance(described.version, str | float | int) and type(described.citation) is str
        ):
            raise ValueError(f"the version or the citation of {alias} is not text")
        if described.access not in {"input", "output", "internal"}:
            raise ValueError(f"the access of {alias} is none of input, output and internal")
        _require_unicode(described.as_dict(), f"what it says of {alias}")


def _require_plain_scores(samples: ScoreTable) -> None:
    for name, column in samples.table.filter(regex=f"^({SCORE}|{PROBABILITY})").items():
        if column.dtype != np.float64:
            raise ValueError(f"{name} does not hold floats")
        if str(name).startswith(PROBABILITY) and not column.between(0, 1).all():
            raise ValueError(f"{name} has values outside [0, 1]")
    costs = (cost for own in samples.costs.values() for cost in own.values())
    if not all(cost is None or 0 <= cost < 2**53 for cost in costs):
        raise ValueError("a cost is negative or too large")
    if not all(type(own) is list and {*map(type, own)} <= {str} for own in samples.notes.values()):
        raise ValueError("a scorer's notes are not text")
    _require_unicode([samples.notes, *map(str, samples.problems.values())], "a scorer's note")


def _require_unicode(value: object, what: str) -> None:
    """JSON can hold half of a character, on which the tables of the whole merge would fail."""
    if re.search("[\ud800-\udfff]", json.dumps(value, ensure_ascii=False)):
        raise ValueError(f"{what} is not valid Unicode")
