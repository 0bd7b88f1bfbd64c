"""The scored samples of one dataset and model: in memory, and unedited under `samples/`."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from uqbench.base.errors import InputError, Skip, explain
from uqbench.base.user_code import code_files
from uqbench.data.fields import Fields
from uqbench.kinds.registry import Registry
from uqbench.kinds.task import Task
from uqbench.records.folders import named_file, read_manifest, reading
from uqbench.records.migrations import upgrade
from uqbench.records.ownership import file_hash
from uqbench.records.schema import JobRecord, Manifest, MergeManifest, RunManifest, SampleIndex
from uqbench.scoring.job import Job
from uqbench.scoring.score_table import PROBABILITY, SCORE, ScoreTable

RUNS = "runs"
_WEIGHTS = "model/weights.safetensors"
_PROBE = "model/probe.parquet"
_THUMBNAILS = "model/thumbnails.parquet"


@dataclass(frozen=True)
class Run:
    """One dataset and model over seeds. A run read from a `folder` leaves its weights there."""

    manifest: RunManifest
    jobs: Sequence[Job]
    folder: Path = Path()

    @property
    def title(self) -> str:
        """Name the run in a message."""
        return f"{self.manifest.model} on {self.manifest.dataset}"

    def record(self, seed: int) -> JobRecord:
        """Return what the manifest says of one seed."""
        return next(record for record in self.manifest.jobs if record.seed == seed)

    def state_file(self, seed: int, alias: str) -> Path:
        """Locate a scorer's fitted state."""
        file = named_file(_of_seed(self.folder, seed), alias, ".safetensors")
        return unedited(file, self.folder, self.manifest)

    def weights_file(self, seed: int) -> Path:
        """Locate the base model's weights, which are there if uqbench trained it."""
        return unedited(_of_seed(self.folder, seed) / _WEIGHTS, self.folder, self.manifest)

    def write_samples(self, folder: Path) -> None:
        """Write `samples/` into a folder."""
        for job in self.jobs:
            own = _of_seed(folder, job.seed)
            (own / _WEIGHTS).parent.mkdir(parents=True)
            for role, samples in job.samples.items():
                _write_split(samples, named_file(own, role, ".parquet"))
            for alias, state in job.states.items():
                state.write(named_file(own, alias, ".safetensors"))
            if job.weights:
                job.weights.write(own / _WEIGHTS)
            if job.probe is not None:
                job.probe.to_parquet(own / _PROBE, index=False)
            if job.thumbnails:
                pictures = pd.DataFrame(job.thumbnails.items(), columns=["row", "png"])
                pictures.to_parquet(own / _THUMBNAILS, index=False)


def read_runs(folder: Path, *, submitted: bool = False) -> list[Run]:
    """Read the one run of a result folder, or the several of a merge or a matrix.

    The losses of a `submitted` run are not used. It may have none, and no plugin is loaded for it.
    """
    stored = read_manifest(folder, "results")
    with reading(folder):
        if RUNS in stored:
            numbers = range(1, len(MergeManifest.model_validate(stored).runs) + 1)
            inner = (folder / RUNS / str(number) for number in numbers)
            return [run for one in inner for run in read_runs(one, submitted=submitted)]
        index = SampleIndex.model_validate(stored)
        jobs = [_read_job(folder, index, record) for record in index.jobs]
        manifest = upgrade(folder, stored, jobs)
        if not submitted:
            _check_losses(folder, manifest, jobs)
    return [Run(manifest, jobs, folder.absolute())]


def one_run(folder: Path, dataset: object, model: object, *, data_may_move: bool = True) -> Run:
    """Read the run that these single out, by their titles or as they were given to it."""
    chosen = runs = read_runs(folder)
    for key, given in {"dataset": dataset, "model": model}.items():
        name = str(given) if isinstance(given, str | Path) else None
        titled = [run for run in chosen if name == getattr(run.manifest, key)]
        meant = titled or [run for run in chosen if name and _was_given(name, run, key)]
        # An object, a model's code or data to read again may stand in for what has moved.
        stands_in = name is None or (
            bool(code_files(name)) if key == "model" else data_may_move and Path(name).exists()
        )
        chosen = meant or (chosen if stands_in else [])
    if len(chosen) != 1:
        listed = "; ".join(f"{run.title} ({run.folder})" for run in runs)
        raise InputError(
            f"say which run of {folder} is meant, by --dataset and --model or by its own folder. "
            f"It holds {listed}"
        )
    if chosen[0].manifest.benchmark == "ssl":
        raise InputError(
            f"{folder} is a semi-supervised run, which has no scorers or stored weights"
        )
    return chosen[0]


def _was_given(name: str, run: Run, key: str) -> bool:
    manifest = run.manifest
    choice = manifest.config.dataset if key == "dataset" else manifest.config.model
    names = [(choice or {}).get("name")]
    if key == "model":
        names = [manifest.public_model, *(names if manifest.plugins.model else ())]
    where = Path(manifest.origin.folder)
    return any(
        one == name or (where / str(one)).resolve() == Path(name).resolve() for one in names if one
    )


def _of_seed(folder: Path, seed: int) -> Path:
    return folder / "samples" / f"seed-{int(seed)}"


def _write_split(samples: ScoreTable, path: Path) -> None:
    table = samples.table.copy(deep=False)
    table.attrs = {
        "problems": {
            column: ("" if isinstance(problem, Skip) else "it failed: ") + explain(problem)
            for column, problem in samples.problems.items()
        },
        "notes": samples.notes,
        "tallies": {column: tally.tolist() for column, tally in samples.tallies.items()},
        "settled": samples.settled,
        "costs": samples.costs,
        "rounds": samples.rounds,
    }
    table.to_parquet(path, index=False)


def _read_job(folder: Path, manifest: SampleIndex, record: JobRecord) -> Job:
    own, samples = _of_seed(folder, record.seed), {}
    for role, summary in manifest.splits.items():
        if role not in {"train", "probe"}:
            file = unedited(named_file(own, role, ".parquet"), folder, manifest)
            samples[role] = _read_split(file, summary.samples)
    thumbnails: dict[int, bytes] = {}
    if (own / _THUMBNAILS).is_file():
        thumbnails = dict(
            pd.read_parquet(unedited(own / _THUMBNAILS, folder, manifest)).itertuples(index=False)
        )
    file = unedited(own / _PROBE, folder, manifest)
    probe = pd.read_parquet(file) if file.is_file() else None
    return Job(record.seed, samples, {}, record.as_dict(), [], thumbnails=thumbnails, probe=probe)


def _read_split(path: Path, size: int) -> ScoreTable:
    table = pd.read_parquet(path)
    details, table.attrs = table.attrs, {}
    if len(table) != size:
        raise ValueError(f"{path.name} has {len(table)} rows, not {size}")
    if table.filter(regex=f"^(loss$|{SCORE}|{PROBABILITY})").isna().any(axis=None):
        raise ValueError(f"{path.name} has empty scores or losses")
    return ScoreTable(
        table,
        {column: Skip(reason) for column, reason in details.get("problems", {}).items()},
        details.get("notes", {}),
        {column: np.array(tally) for column, tally in details.get("tallies", {}).items()},
        details.get("costs", {}),
        details.get("settled", {}),
        details.get("rounds", {}),
    )


def unedited(path: Path, folder: Path, manifest: Manifest) -> Path:
    """Return a file of a folder, which must be as it was written if the manifest has its hash."""
    name = path.relative_to(folder).as_posix()
    recorded = manifest.hashes.get(name)
    if recorded and path.is_file() and file_hash(path) != recorded:
        raise InputError(
            f"{folder} is damaged or was edited: {name} does not match its hash. Use the original"
        )
    return path


def _check_losses(folder: Path, manifest: RunManifest, jobs: Sequence[Job]) -> None:
    """Refuse a loss that its task cannot give, or that the labels and predictions contradict."""
    if manifest.scores_only:
        raise InputError(
            f"{folder} holds scores only, since its bundle withholds the labels. The maintainer "
            "ranks it with: uqbench leaderboard RESULTS --bundle BUNDLE --submission DIR"
        )
    kind, task = manifest.loss_kind, None
    # Only an installed task is looked up; no code that the folder names is run.
    with suppress(InputError):
        task = Registry().create(Task, manifest.plugins.task.name, manifest.loss_options)
    for job in jobs:
        for role, samples in job.samples.items():
            if "loss" not in (table := samples.table):
                continue
            loss = table["loss"].to_numpy()
            wrong = ~np.isin(loss, (0, 1)) if kind == "binary" else np.zeros(len(loss), bool)
            wrong |= (kind == "bounded") & (abs(loss - 0.5) > 0.5 + 1e-6)
            if task and (own := _own_loss(task, table)) is not None:
                # The run may have worked in float32.
                rounding = 1e-6 * abs(table["labels"].to_numpy()) * (kind != "binary")
                wrong |= abs(loss - own) > 1e-4 * abs(own) + rounding
            if wrong.any():
                raise InputError(
                    f"{folder} is damaged or was edited: on {role}, the labels and predictions "
                    f"contradict the stored loss of {wrong.sum():,} samples, such as "
                    f"{table['id'][wrong].iloc[0]}. Use the original"
                )


def _own_loss(task: Task, table: pd.DataFrame) -> Any:
    """Compute the loss again, where it follows from columns of one value for each sample."""
    names = table.columns.intersection(["labels", "predictions", *task.kept])
    values = {name: torch.tensor(table[name].to_numpy()) for name in names}
    values |= {name: values[name][:, None] for name in task.kept if name in values}
    fields = Fields(values, task.rules, torch.device("cpu"))
    return fields["loss"].flatten().numpy() if "labels" in values and "loss" in fields else None
