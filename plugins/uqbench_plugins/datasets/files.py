"""The user's images, in folders or .npz files."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from uqbench import ArrayImages, Data, Dataset, InputError, hookimpl, numbered, read_table

from ._image_files import read_class_folders, visible
from ._own import ROLE_NAMES, OwnDataset, Raw, by_role
from ._pixels import as_channels_first


class Files(OwnDataset):
    """`--dataset PATH`: an .npz, class folders, or train, probe, calibration and test of those."""

    name = "image-files"

    path: Path = Path()
    layout: Literal["NCHW", "NHWC"] | None = None
    """The axes of the images in an .npz, where their sizes leave it unclear."""

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        if isinstance(spec, str | Path):
            path = Path(spec).expanduser()
            if path.is_dir() or path.suffix.lower() == ".npz":
                return {"path": path}
        return None

    @property
    def title(self) -> str:
        return self.path.absolute().resolve().name.removesuffix(".npz")

    def load(self, root: Path) -> Data:
        top = self.path.expanduser().absolute()
        entries = [p for p in sorted(top.iterdir()) if visible(p.name)] if top.is_dir() else []
        entries = [p for p in entries if p.is_dir() or p.suffix.lower() == ".npz"]
        named = {
            p.name: p
            for p in entries
            if p.name.lower().removesuffix(".npz") in ROLE_NAMES.keys() - {"all"}
        }
        sources = by_role(named) or {"all": top}
        others = [path.name for path in entries if named and path.name not in named]
        notes = [f"Not a split, and so ignored: {', '.join(others[:5])}."] if others else []

        if all(path.is_dir() for path in sources.values()):
            parts, classes, more = read_class_folders(top, sources)
            return self.assemble(parts, classes, [*notes, *more], ordered=False)
        read = {role: self._read_npz(role, path) for role, path in sources.items()}
        parts = {role: part for role, (part, _) in read.items()}
        listed = {tuple(names) for _, names in read.values() if names}
        if len(listed) > 1 or len({part.images.shape for part in parts.values()}) > 1:
            raise InputError(f"the files in {top} differ in their classes or their image shape")
        return self.assemble(parts, next(iter(listed), ()), notes, ordered=bool(listed))

    def _read_npz(self, role: str, path: Path) -> tuple[Raw, list[str]]:
        if path.is_dir():
            raise InputError(f"{path} is a folder, but the other splits are .npz files")
        table = read_table(path, ["labels"])
        column = {key: next(iter(table.find([key])), None) for key in ("ids", "groups", "classes")}
        images, labels = (table.columns[table.find((), key)[0]] for key in ("images", "labels"))
        if len(images) != len(table) or labels.size != len(table):
            raise InputError(
                f"{path} has images of shape {images.shape} and labels of shape "
                f"{labels.shape}; it needs one label per image"
            )
        try:
            pixels = as_channels_first(images, self.layout)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        if pixels.is_floating_point():
            for row in np.flatnonzero(~np.isfinite(pixels.flatten(1).sum(1).numpy()))[:1]:
                raise table.fault(row, "the image has pixels that are NaN or infinite")
        ids = table.text(column["ids"]) if column["ids"] else numbered(role, len(table))
        groups = table.text(column["groups"]) if column["groups"] else None
        labels = (
            labels.ravel()
            if labels.dtype.kind in "fiub"
            else table.text(table.find((), "labels")[0])
        )
        classes = table.columns[column["classes"]].astype(str).tolist() if column["classes"] else []
        return Raw(ids, labels, ArrayImages(pixels), groups), classes


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Files]
