"""Take the labels out of the evaluated splits, with all that would betray them.

Each sample gets a keyed hash of its position as its ID, and the rows are sorted by these. The key
follows from the maintainer's results, so there is none to store or to lose.
"""

import hmac
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from uqbench.base.errors import Skip, explain
from uqbench.board.cells import join_runs
from uqbench.board.measuring import RESULTS
from uqbench.board.result import Result
from uqbench.data.dataset import Data, Split
from uqbench.data.fields import ANSWERS
from uqbench.planning.config import Config
from uqbench.records.runs import Run
from uqbench.records.schema import RunManifest
from uqbench.scoring.score_table import SCORE

_FITTED_ON = {"train", "probe"}


def source_tag(run: RunManifest) -> str:
    """Name a run's samples, in a way that tells nothing about them."""
    splits = sorted((role, s.fingerprint, s.saved_fingerprint) for role, s in run.splits.items())
    return _keyed(_key(run), splits, run.preprocessing, run.config.precision)


def hidden_ids(run: RunManifest, role: str) -> NDArray[Any]:
    """Return the ID that each row of the maintainer's split has in the bundle."""
    key = _key(run)
    return np.array([_keyed(key, role, row) for row in range(run.splits[role].samples)], object)


def without_labels(data: Data, run: RunManifest) -> Data:
    """Leave each evaluated split its images and outputs. Groups go too: they often share labels."""
    splits = dict(data.splits)
    for role in splits.keys() - _FITTED_ON:
        split = splits[role]
        blank = Split.unlabelled(hidden_ids(run, role), split.images)
        blank = replace(blank, saved={k: v for k, v in split.saved.items() if k not in ANSWERS})
        splits[role] = blank.take(torch.from_numpy(blank.ids.argsort()))
    return replace(data, splits=splits)


def unmeasured(run: Run, config: Config, earlier: Sequence[str]) -> Result:
    """Make the result of a run without labels. Its leaderboard only lists who has scores."""
    skipped: dict[str, str] = {}
    failures = [*earlier, *(problem for job in run.jobs for problem in job.problems)]
    for samples in (samples for job in run.jobs for samples in job.samples.values()):
        for column, problem in samples.problems.items():
            if isinstance(problem, Skip):
                skipped.setdefault(column.removeprefix(SCORE), explain(problem))
            else:
                failures.append(f"{column.removeprefix(SCORE)} failed: {explain(problem)}")
    record = run.manifest.updated(skipped=skipped, failures=list(dict.fromkeys(failures)))
    runs = [replace(run, manifest=record)]
    board = pd.DataFrame({"scorer": scored(run)})
    return Result(
        pd.DataFrame(columns=RESULTS), board, {}, record, runs, join_runs(runs), config, {}
    )


def scored(run: Run) -> list[str]:
    """List the scorers that have test scores with every seed."""
    tables = [job.samples["test"].table for job in run.jobs]
    return [alias for alias in run.manifest.ranked if all(SCORE + alias in one for one in tables)]


def _key(run: RunManifest) -> bytes:
    """Sorted labels could be guessed, but not the order of the images or of the saved outputs."""
    test = run.splits["test"]
    return ascii((test.fingerprint, test.saved_fingerprint)).encode()


def _keyed(key: bytes, *words: object) -> str:
    return hmac.digest(key, ascii(words).encode(), "sha256")[:16].hex()
