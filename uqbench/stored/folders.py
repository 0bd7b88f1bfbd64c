"""Write a folder of results, a bundle or a gate: whole, and over nothing that is the user's."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from safetensors import SafetensorError

from uqbench.errors import InputError, explain

RESULTS = Path("results")
MANIFEST = "manifest.json"
FORMAT_VERSIONS = {"results": 2, "bundle": 1, "gate": 1}


@contextmanager
def writing(out: Path, manifest: Mapping[str, Any], *, overwrite: bool) -> Iterator[Path]:
    """Yield a folder to fill. What `out` held stays whole until all of it is on disk."""
    check_out(out, manifest["kind"], (), overwrite=overwrite)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        new = Path(scratch)
        yield new
        names = [path.name for path in new.iterdir()]
        write_manifest(new, manifest)
        # The manifest leaves last and comes first, so a kill never leaves files that none lists.
        earlier = check_out(out, manifest["kind"], names, overwrite=overwrite)
        for path in sorted(earlier, key=lambda path: path.name == MANIFEST):
            path.rename(new / f"earlier-{path.name}")
        try:
            (out / MANIFEST).touch(exist_ok=False)
        except FileExistsError:
            raise InputError(f"another run has just written {out}; choose another --out") from None
        for name in (MANIFEST, *names):
            (new / name).replace(out / name)


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    """Write the manifest, with its format's version and a list of the files beside it."""
    version, files = FORMAT_VERSIONS[manifest["kind"]], _files(folder, folder.iterdir())
    text = json.dumps({**manifest, "format_version": version, "files": files}, indent=2)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path, kind: str) -> dict[str, Any]:
    """Read the manifest of a folder of this kind."""
    if not (folder / MANIFEST).is_file():
        cause = f"has no {MANIFEST}" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}, so it holds no {kind} of uqbench")
    with reading(folder):
        manifest = {"kind": "results", **json.loads((folder / MANIFEST).read_bytes())}
        if manifest["kind"] != kind:
            raise InputError(f"{folder} holds uqbench's {manifest['kind']}, not its {kind}")
        if manifest["format_version"] > FORMAT_VERSIONS[kind]:
            raise InputError(f"{folder} was written by a later uqbench; upgrade to read it")
    return manifest


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Name the folder if what it holds is not what uqbench wrote."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
        raise InputError(f"{folder} is damaged or incomplete: {explain(error)}") from error


def check_writable(out: Path) -> None:
    """Refuse a folder that cannot be made or written."""
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"results cannot be written to {out}: {nearest} is not a writable folder")


def check_out(out: Path, kind: str, names: Sequence[str], *, overwrite: bool) -> list[Path]:
    """Return what writing `names` may replace, or refuse the folder."""
    check_writable(out)
    try:
        manifest = json.loads((out / MANIFEST).read_bytes())
        ours, held = {MANIFEST, *manifest["files"]}, manifest.get("kind", "results")
    except (OSError, ValueError, LookupError, TypeError):
        ours, held = set(), kind
    if held != kind:
        raise InputError(f"{out} holds uqbench's {held}; choose another --out for the {kind}")
    replaced = {*names, MANIFEST, *(str(name).partition("/")[0] for name in ours)}
    earlier = [path for path in out.iterdir() if path.name in replaced] if out.is_dir() else []
    for name in _files(out, earlier):
        if name not in ours:
            raise InputError(f"{out / name} is not uqbench's to replace; choose another --out")
    if ours and not overwrite:
        what = kind if kind.endswith("s") else f"a {kind}"
        raise InputError(f"{out} already holds {what}; choose another --out, or add --overwrite")
    return earlier


def new_folder(name: str) -> Path:
    """Make `results/NAME`, or `results/NAME-2` and so on. Two runs at once get two folders."""
    for number in count(1):
        folder = RESULTS / (file_name(name) + (f"-{number}" if number > 1 else ""))
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def file_name(text: str) -> str:
    """Percent-encode a name, so that it stays one part of a path."""
    return quote(text, safe="@ ").replace("..", "%2E%2E")


def inert(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whose text stays text."""
    text = {str(name): table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    table.assign(**text).rename(columns=inert).to_csv(path, index=False, lineterminator="\n")


def _files(root: Path, entries: Iterable[Path]) -> list[str]:
    paths = (path for entry in entries for path in (entry, *entry.rglob("*")))
    found = (path for path in paths if not path.is_dir() and path.name != ".DS_Store")
    return sorted(path.relative_to(root).as_posix() for path in found)
