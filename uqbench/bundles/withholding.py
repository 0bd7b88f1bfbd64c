"""Take the labels out of the evaluated splits, with all that would betray them.

Each sample gets a keyed hash of its position as its ID, and the rows are sorted by these. The key
follows from the maintainer's results, so there is none to store or to lose.
"""

import hmac
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from uqbench.base.errors import Skip, explain
from uqbench.board.cells import join_runs
from uqbench.board.measuring import RESULTS
from uqbench.board.result import Result
from uqbench.data.dataset import SHIFT, Data, Split
from uqbench.data.fields import ANSWERS
from uqbench.data.images import DerivedImages, Images
from uqbench.planning.config import Config
from uqbench.records.runs import Run
from uqbench.records.schema import RunManifest
from uqbench.scoring.score_table import SCORE

log = logging.getLogger(__name__)

_FITTED_ON = {"train", "probe"}
_UNGUESSABLE = 10**16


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
        split, ids = splits[role], hidden_ids(run, role)
        order = torch.from_numpy(ids.argsort())
        blank = Split.unlabelled(
            ids[order.numpy()], split.images and _Reordered(split.images, order)
        )
        saved = {name: one[order] for name, one in split.saved.items() if name not in ANSWERS}
        splits[role] = replace(blank, saved=saved)
    return replace(data, splits=splits)


def check_noise(data: Data, split_seed: int) -> None:
    """Warn where a shift's noise, which follows from the seed and the row, gives the row away."""
    for role, split in data.splits.items() if split_seed < _UNGUESSABLE else ():
        if role.startswith(SHIFT) and split.images:
            last = split.rows()[-1:]
            alone = split.images.take(last).read(torch.arange(1), 1)
            if not torch.equal(next(split.images.read(last, 1)), next(alone)):
                log.warning(
                    "Whoever guesses the split_seed can tell each image's original row from the "
                    "noise of %s. If the test set is sorted by label, as class folders are, run "
                    "again with a secret split_seed of 18 digits, and freeze that.",
                    role,
                )
                return


@dataclass(frozen=True)
class _Reordered(DerivedImages):
    """Read by their original rows, since `take` would give a shifted image other noise."""

    source: Images
    order: Tensor

    @property
    def digests(self) -> list[bytes]:
        digests = self.source.digests
        return [digests[row] for row in self.order.tolist()]

    def __len__(self) -> int:
        return len(self.order)

    def take(self, rows: Tensor) -> Images:
        return replace(self, order=self.order[rows])

    def read(self, rows: Tensor, batch_size: int) -> Iterator[Tensor]:
        return self.source.read(self.order[rows], batch_size)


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
