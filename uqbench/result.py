"""What a run returns, and the folder that it writes."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from uqbench.errors import InputError
from uqbench.job import Job

RESULTS = Path("results")
_MANIFEST = "manifest.json"
_ALWAYS_WRITTEN = ("results.csv", "leaderboard.csv", "samples", _MANIFEST)


@dataclass(frozen=True, repr=False)
class Result:
    """The tables of a run. `tables` holds the percent tables by name, such as `adr`."""

    results: pd.DataFrame
    leaderboard: pd.DataFrame
    tables: Mapping[str, pd.DataFrame]
    manifest: dict[str, Any]
    jobs: Sequence[Job]

    def __repr__(self) -> str:
        ranking = [self.manifest["config"][key] for key in ("rank_by", "ood_rank_by")]
        shown = self.leaderboard.filter(["split", "scorer", "rank", "access", *ranking])
        return str(shown.to_string(index=False))

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each scorer that did not apply."""
        return dict(self.manifest["skipped"])

    @property
    def failures(self) -> list[str]:
        """Each scorer or metric that raised an error or returned something unusable."""
        return list(self.manifest["failures"])

    @property
    def samples(self) -> pd.DataFrame:
        """Every scored sample of every seed and split."""
        tables = {(job.seed, k): v.table for job in self.jobs for k, v in job.samples.items()}
        return pd.concat(tables, names=["seed", "split"]).reset_index([0, 1]).reset_index(drop=True)

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the folder. Earlier results stay whole until all the new ones are on disk."""
        out = Path(out).expanduser()
        tables = {**self.tables, "results": self.results, "leaderboard": self.leaderboard}
        names = [*(f"{_file_name(name)}.csv" for name in tables), "samples", _MANIFEST]
        earlier = check_out(out, names, overwrite=overwrite)
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
            new = Path(scratch)
            for name, table in tables.items():
                _write_csv(table, new / f"{_file_name(name)}.csv")
            for job in self.jobs:
                _write_samples(job, new / "samples" / f"seed-{job.seed}")
            text = json.dumps(self.manifest | {"files": _files(new, new.iterdir())}, indent=2)
            (new / _MANIFEST).write_text(text + "\n", encoding="utf-8")
            for path in earlier:
                path.rename(new / f"earlier-{path.name}")
            for name in names:
                (new / name).rename(out / name)


def check_writable(out: Path) -> None:
    """Refuse a folder that cannot be made or written."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"results cannot be written to {out}: {nearest} is not a writable folder")


def check_out(out: Path, names: Sequence[str], *, overwrite: bool) -> list[Path]:
    """Return the earlier results that writing `names` may replace, or refuse the folder."""
    check_writable(out)
    try:
        ours = {_MANIFEST, *json.loads((out / _MANIFEST).read_bytes())["files"]}
    except (OSError, ValueError, LookupError, TypeError):
        ours = set()
    replaced = {*names, *_ALWAYS_WRITTEN, *(str(name).partition("/")[0] for name in ours)}
    earlier = [path for path in out.iterdir() if path.name in replaced] if out.is_dir() else []
    for name in _files(out, earlier):
        if name not in ours:
            raise InputError(f"{out / name} is not uqbench's to replace; choose another --out")
    if ours and not overwrite:
        raise InputError(f"{out} already holds results; choose another --out, or add --overwrite")
    return earlier


def new_folder(name: str) -> Path:
    """Make `results/NAME`, or `results/NAME-2` and so on. Two runs at once get two folders."""
    for number in count(1):
        folder = RESULTS / (_file_name(name) + (f"-{number}" if number > 1 else ""))
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def _files(root: Path, entries: Iterable[Path]) -> list[str]:
    paths = (path for entry in entries for path in (entry, *entry.rglob("*")))
    found = (path for path in paths if not path.is_dir() and path.name != ".DS_Store")
    return sorted(path.relative_to(root).as_posix() for path in found)


def _file_name(text: str) -> str:
    return quote(text, safe="@ ").replace("..", "%2E%2E")


def _write_csv(table: pd.DataFrame, path: Path) -> None:
    def inert(cell: object) -> object:
        """Keep a spreadsheet from running a name as a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell

    text = {str(name): table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    table.assign(**text).rename(columns=inert).to_csv(path, index=False, lineterminator="\n")


def _write_samples(job: Job, folder: Path) -> None:
    folder.mkdir(parents=True)
    for role, samples in job.samples.items():
        samples.table.to_parquet(folder / f"{_file_name(role)}.parquet", index=False)
    for label, state in job.states.items():
        (folder / f"{_file_name(label)}.safetensors").write_bytes(state)
