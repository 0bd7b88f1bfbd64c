"""What a run or a merge returns, and the folder that it writes."""

import copy
import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd

from uqbench.base.crashes import watching
from uqbench.board.cautions import near_chance
from uqbench.board.cells import Cell
from uqbench.board.differences import differences
from uqbench.board.intervals import Key
from uqbench.board.presenters import Presenters
from uqbench.data.dataset import is_labelled
from uqbench.kinds.metric import Metric
from uqbench.planning.config import Config
from uqbench.records.folders import write_manifest, writing
from uqbench.records.runs import RUNS, Run
from uqbench.records.schema import MergeManifest, Results
from uqbench.scoring.job import Job
from uqbench.stats.intervals import Estimate


@dataclass(frozen=True, repr=False)
class Result:
    """The tables of some runs. `tables` holds the further ones by name, such as `adr`."""

    results: pd.DataFrame
    leaderboard: pd.DataFrame
    tables: Mapping[str, pd.DataFrame]
    record: Results
    runs: Sequence[Run]
    cells: Sequence[Cell]
    config: Config
    metrics: Mapping[str, Metric]
    inputs: Sequence[Path] = ()
    """The files and folders that were read, which saving must leave as they are."""
    presenters: Presenters = field(default_factory=Presenters)
    estimates: Mapping[tuple[str, str, str], Mapping[Key, Estimate]] = field(default_factory=dict)
    """The resampled values of each dataset, split and model."""

    def __repr__(self) -> str:
        return str(self._ranking().to_string(index=False))

    def _repr_html_(self) -> str:
        said = [*near_chance(self.cells, private=True), *self.failures]
        lines = "".join(f"<p><b>{html.escape(line)}</b></p>" for line in said)
        return lines + self._ranking().to_html(index=False, na_rep="")

    def _ranking(self) -> pd.DataFrame:
        keys = ["dataset", "model"] if len(self.cells) > 1 else []
        ranking = [self.config.rank_by, self.config.ood_rank_by, "tied_with_best"]
        return self.leaderboard.filter([*keys, "split", "scorer", "rank", "access", *ranking])

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """What `manifest.json` holds."""
        return self.record.as_dict()

    @property
    def merged(self) -> bool:
        """Whether it is a merge or a matrix, and not one run."""
        return isinstance(self.record, MergeManifest)

    @property
    def scores_only(self) -> bool:
        """Whether it ran on a bundle that withholds the labels, and so has no metrics or ranks."""
        return self.runs[0].manifest.scores_only

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each scorer that did not apply."""
        return dict(self.record.skipped)

    @property
    def failures(self) -> list[str]:
        """Each plugin that raised an error or returned something unusable."""
        return [*self.record.failures, *self.presenters.failures.values()]

    @property
    def jobs(self) -> list[Job]:
        """What each seed of each run produced."""
        return [job for run in self.runs for job in run.jobs]

    @property
    def samples(self) -> pd.DataFrame:
        """Every scored sample of every seed and split; in a merge, of every dataset and model."""
        tables = {
            (cell.dataset, cell.model, seed, role): samples.table
            for cell in self.cells
            for seed, splits in cell.seeds.items()
            for role, samples in splits.items()
        }
        keys = ["dataset", "model", "seed", "split"]
        joined = pd.concat(tables, names=keys).reset_index(keys).reset_index(drop=True)
        return joined if self.merged else joined.drop(columns=keys[:2])

    def differences(
        self, split: str, cell: Cell, baseline: str, metric: str | None = None
    ) -> pd.DataFrame:
        """Compare each scorer with one, by default in the metric that ranks the split.

        The columns are `scorer`, `difference`, its 95% interval from `low` to `high`, and
        `significant`. The interval allows for samples and seeds, but not for the number of scorers.
        """
        key, rows = (cell.dataset, split, cell.model), self.results
        rows = rows[(rows["split"] == split) & (rows["dataset"] == cell.dataset)]
        usual = self.config.rank_by if is_labelled(split) else self.config.ood_rank_by
        own = rows[rows["model"] == cell.model]
        return differences(own, self.estimates.get(key, {}), baseline, metric or usual)

    def copy(self) -> Self:
        """Return the result with tables and a manifest of its own, which may be changed."""
        keys = ("results", "leaderboard", "tables", "record")
        return replace(self, **{key: copy.deepcopy(getattr(self, key)) for key in keys})

    def save(self, out: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write the folder. Earlier results stay whole until all the new ones are on disk."""
        folder = Path(out).expanduser()
        with writing(folder, "results", overwrite=overwrite, inputs=self.inputs) as new:
            for number, run in enumerate(self.runs, 1):
                if self.merged:
                    run.write_samples(own := new / RUNS / str(number))
                    write_manifest(own, run.manifest.as_dict())
                else:
                    run.write_samples(new)
            with watching(self.config.cache_dir):
                for writer in () if self.scores_only else self.presenters.writers:
                    self.presenters.write(writer, self.copy(), new, self.tables)
            write_manifest(new, self.manifest | {"failures": self.failures})
