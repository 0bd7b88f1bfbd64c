"""Write a folder of results, a bundle or a gate: whole, and over nothing that is the user's."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd
from pydantic import ValidationError
from safetensors import SafetensorError

from uqbench.base.errors import InputError, explain
from uqbench.records.ownership import MANIFEST, file_hash, files_in, listed, own_manifest, unchanged

RESULTS = Path("results")
FORMAT_VERSIONS = {"results": 2, "bundle": 1, "gate": 2}
_LONGEST_NAME = 255
Out = str | os.PathLike[str] | None


@contextmanager
def writing(
    out: Path, kind: str, *, overwrite: bool, inputs: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield a folder to fill, ending with its manifest. `out` stays whole until all is on disk."""
    check_writable(out, inputs)
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        new = Path(scratch)
        yield new
        names = [path.name for path in new.iterdir() if path.name != MANIFEST]
        # The manifest leaves last and comes first, so a kill never leaves files that none lists.
        earlier = check_out(out, kind, names, overwrite=overwrite, inputs=inputs)
        for path in sorted(earlier, key=lambda path: path.name == MANIFEST):
            path.rename(new / f"earlier-{path.name}")
        try:
            (out / MANIFEST).touch(exist_ok=False)
        except FileExistsError:
            raise InputError(f"another run has just written {out}; choose another --out") from None
        for name in (MANIFEST, *names):
            (new / name).replace(out / name)


def write_manifest(folder: Path, manifest: Mapping[str, Any]) -> None:
    """Write the manifest, with its format's version and the hash of each file beside it."""
    hashes = {name: file_hash(folder / name) for name in files_in(folder, folder.iterdir())}
    own = {
        "written_by": "uqbench",
        "format_version": FORMAT_VERSIONS[manifest["kind"]],
        "files": [*hashes],
        "hashes": hashes,
    }
    text = json.dumps({**manifest, **own}, indent=2)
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
    except ValidationError as error:
        fault = error.errors()[0]
        where = f"{'.'.join(map(str, fault['loc']))} in {MANIFEST}"
        raise InputError(f"{folder} is damaged or incomplete: {where}: {fault['msg']}") from error
    except (OSError, ValueError, LookupError, TypeError, RecursionError, SafetensorError) as error:
        raise InputError(f"{folder} is damaged or incomplete: {explain(error)}") from error


def check_writable(out: Path, inputs: Sequence[Path] = ()) -> None:
    """Refuse a folder that cannot be made or written, or that would become part of the data."""
    for data in filter(out.resolve().is_relative_to, inputs):
        raise InputError(
            f"{out} is within the data in {data}, where it would be taken for a class or a "
            "split; choose an --out outside it"
        )
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"results cannot be written to {out}: {nearest} is not a writable folder")


def check_out(
    out: Path, kind: str, names: Sequence[str], *, overwrite: bool, inputs: Sequence[Path] = ()
) -> list[Path]:
    """Return what writing `names` may replace, or refuse the folder."""
    check_writable(out, inputs)
    manifest = own_manifest(out) or {}
    if (held := manifest.get("kind", kind)) != kind:
        raise InputError(f"{out} holds uqbench's {held}; choose another --out for the {kind}")
    ours = listed(manifest) if manifest else set()
    present = {path.name for path in out.iterdir()} if out.is_dir() else set()
    replaced = {*names, MANIFEST, *present.intersection(name.partition("/")[0] for name in ours)}
    earlier = [out / name for name in replaced if os.path.lexists(out / name)]
    for name in files_in(out, earlier):
        if name not in ours:
            raise InputError(f"{out / name} is not uqbench's to replace; choose another --out")
        if out.resolve() / name in inputs:
            raise InputError(f"{out / name} is an input, and would be lost; choose another --out")
        if not unchanged(out, name, manifest):
            raise InputError(
                f"{out / name} has changed since it was written, so it is not uqbench's to "
                "replace; choose another --out, or move that file away"
            )
    if ours and not overwrite:
        what = kind if kind.endswith("s") else f"a {kind}"
        raise InputError(f"{out} already holds {what}; choose another --out, or add --overwrite")
    return earlier


@dataclass(frozen=True)
class NewFolder:
    """`results/NAME`, or `results/NAME-2` and so on. It is made when it is first used as a path."""

    name: str

    @cached_property
    def _path(self) -> Path:
        for number in count(1):
            folder = RESULTS / (file_name(self.name) + (f"-{number}" if number > 1 else ""))
            with suppress(FileExistsError):  # Two runs at once get two folders.
                folder.mkdir(parents=True)
                break
        return folder

    def __fspath__(self) -> str:
        return str(self._path)


def check_results(
    out: Out, names: Sequence[str], *, overwrite: bool, inputs: Sequence[Path]
) -> None:
    """Refuse, before any work, a place where the results could not be saved."""
    if isinstance(out, NewFolder):
        check_writable(RESULTS, inputs)
    elif out is not None:
        check_out(Path(out).expanduser(), "results", names, overwrite=overwrite, inputs=inputs)


def file_name(text: str, room: int = _LONGEST_NAME - len(".parquet")) -> str:
    """Percent-encode a name, so that it stays one part of a path. One without `room` is cut."""
    name = quote(text, safe="@ ", errors="surrogatepass").replace("..", "%2E%2E")
    if len(name) <= room:
        return name
    # No encoded name has a plus sign.
    return f"{name[:60]}+{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def named_file(folder: Path, name: str, suffix: str, prefix: str = "") -> Path:
    """Locate the file of a split or a scorer, to write it or to read it."""
    usual = prefix + file_name(name, _LONGEST_NAME - len(prefix + suffix)) + suffix
    present = {path.name for path in folder.glob("*")}
    # On macOS and Windows, names that differ only in case are one file.
    taken = usual not in present and usual.lower() in map(str.lower, present)
    return folder / (prefix + file_name(name, room=0) + suffix if taken else usual)


def inert(cell: object) -> object:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table whose text stays text."""
    text = {str(name): table[name].map(inert) for name in table.select_dtypes(exclude="number")}
    table.assign(**text).rename(columns=inert).to_csv(path, index=False, lineterminator="\n")
