"""The user's images, in folders or .npz files."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image

from uqbench import (
    ArrayImages,
    Data,
    DataError,
    Dataset,
    InputError,
    Inputs,
    Split,
    Table,
    hookimpl,
    numbered,
    progress_bar,
    read_table,
)

from .._shared.masks import as_masks
from ._image_files import (
    holds_images,
    is_image,
    printable,
    read_class_folders,
    read_loose_images,
    visible,
    walk,
)
from ._npz import Source, read_splits, refuse_volumes, scored_source, sources_in
from ._opening import load_image, scan_image
from ._own import PathDataset, Raw, by_role
from ._pixels import CHANNEL_COUNTS, as_channels_first, common_header, header_of
from ._streaming import StreamedImages


class Files(PathDataset):
    """`--dataset PATH`: an .npz, class folders, or train, probe, calibration and test of those."""

    name = "image-files"

    layout: Literal["NCHW", "NHWC"] | None = None
    """The axes of the images in an .npz, where their sizes leave it unclear."""

    key: Literal["labels", "targets", "masks"] | None = None
    """The array to learn, where an .npz has several."""

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        if isinstance(spec, str | Path):
            path = Path(spec).expanduser()
            if path.is_dir() or path.suffix.lower() == ".npz":
                return {"path": path}
        return None

    @classmethod
    def read_inputs(cls, source: object) -> Inputs | None:
        if isinstance(source, str | Path):
            path = Path(source).expanduser()
            if not path.exists():
                raise InputError(f"{path} does not exist")
            if path.suffix.lower() == ".npz":
                source = _unlabelled(scored_source(sources_in(path)))
            elif path.is_dir():
                # A file that is no image still gets its reason.
                files = walk(str(path), set())
                return _read_each({printable(str(Path(f).relative_to(path))): f for f in files})
            else:
                return _read_each({path.name: path}) if is_image(path.name) else None
        if isinstance(source, np.ndarray | torch.Tensor):
            source = read_table({"images": source}, ["images"], "the batch")
        if isinstance(source, Table):
            named = source.find(["ids"])
            ids = source.text(named[0]) if named else np.arange(len(source)).astype(str)
            if len(set(ids)) < len(ids):
                raise InputError(f"{source.source} gives two images the same ID")
            # Axes that their sizes leave unclear stay as they are, for the gate to settle.
            shape = np.shape(source.columns[source.find((), "images")[0]])
            last = len(shape) == 4 and shape[3] in CHANNEL_COUNTS and shape[1] not in CHANNEL_COUNTS
            reader = cls(layout="NHWC" if last else "NCHW")
            return _read_batch(ids.astype(object), reader._pixels(source))
        items = source if isinstance(source, list | tuple) else [source]
        if not all(isinstance(item, str | Path | bytes | Image.Image) for item in items):
            return None
        names = [
            str(item) if isinstance(item, str | Path) else str(n) for n, item in enumerate(items)
        ]
        return _read_each(dict(zip(names, items, strict=True)))._replace(ids=names)

    def keys(self) -> set[str]:
        first = next(iter(self._splits()[0].values()))
        return {"images", self.key} if self.key else first.keys()

    def _splits(self) -> tuple[dict[str, Source], list[str]]:
        """Return the entries that are splits, and the names of those that are not."""
        top = Path(self.location)
        entries = [p for p in sorted(top.iterdir()) if visible(p.name)] if top.is_dir() else []
        entries = [p for p in entries if p.is_dir() or p.suffix.lower() == ".npz"]
        roles = Data.ROLE_NAMES.keys() - {"all"}
        named = {p.name: p for p in entries if p.name.lower().removesuffix(".npz") in roles}
        others = [path.name for path in entries if path.name not in named]
        # Among vehicles, a folder of images called train is a class.
        if not named or (others and all(map(holds_images, named.values()))):
            return sources_in(top), []
        return by_role({name: Source(path) for name, path in named.items()}), others

    def load_unlabelled(self, root: Path) -> Split:
        source = scored_source(self._splits()[0])
        if source.path.is_dir():
            return read_loose_images(source.path)
        table = _unlabelled(source)
        return Split.unlabelled(numbered(self.title, len(table)), self._images(table))

    def load(self, root: Path) -> Data:
        top, (sources, others) = Path(self.location), self._splits()
        notes = [f"Not a split, and so ignored: {', '.join(others[:5])}."] if others else []

        paths = {role: source.path for role, source in sources.items()}
        if all(map(Path.is_dir, paths.values())):
            parts, classes, more = read_class_folders(top, paths)
            return self.assemble(parts, classes, [*notes, *more], ordered=False)
        keys = self.keys()
        for kind in [] if "labels" in keys else sorted(keys & {"masks", "targets"}):
            tables = read_splits(sources, kind)
            splits = {role: self._read_dense(role, table, kind) for role, table in tables.items()}
            if len({split.labels.shape[1:] for split in splits.values()}) > 1:
                raise InputError(f"the splits in {top} differ in the shape of their {kind}")
            return self.grouped(Data(splits, notes=notes))
        tables = read_splits(sources, "labels")
        read = {role: self._read_npz(role, table) for role, table in tables.items()}
        parts = {role: part for role, (part, _) in read.items()}
        listed = {tuple(names) for _, names in read.values() if names}
        if len(listed) > 1 or len({part.images.shape for part in parts.values()}) > 1:
            raise InputError(f"the splits in {top} differ in their classes or their image shape")
        return self.assemble(parts, next(iter(listed), ()), notes, ordered=bool(listed))

    def _read_dense(self, role: str, table: Table, kind: str) -> Split:
        (name,) = table.find((), kind)
        if kind == "masks":
            labels = as_masks(table.columns[name], table.source)
        else:
            # The task refuses missing targets, or leaves them out.
            targets = table.numbers([name], missing=True)
            labels = torch.tensor(targets, dtype=torch.float64).flatten(1).squeeze(1)
        return replace(table.split(role, labels, {}, {}), images=self._images(table))

    def _read_npz(self, role: str, table: Table) -> tuple[Raw, list[str]]:
        column = {key: next(iter(table.find([key])), None) for key in ("ids", "classes")}
        column["groups"] = table.group_column(self.group_column, "dataset.group_column")
        images, name = self._images(table), table.find((), "labels")[0]
        labels = table.columns[name]
        several = labels.ndim == 2 and labels.shape[1] > 1 and labels.dtype.kind in "fiub"
        if len(images) != len(table) or not (several or labels.size == len(table)):
            raise InputError(
                f"{table.source} has {len(images)} images and labels of shape {labels.shape}; "
                "it needs one label per image"
            )
        ids = table.text(column["ids"]) if column["ids"] else numbered(role, len(table))
        groups = table.text(column["groups"]) if column["groups"] else None
        if not several:
            labels = labels.ravel() if labels.dtype.kind in "fiub" else table.text(name)
        classes = table.columns[column["classes"]].astype(str).tolist() if column["classes"] else []
        soft = table.find(["softlabels"])
        return Raw(ids, labels, images, groups, table.numbers(soft) if soft else None), classes

    def _pixels(self, table: Table) -> ArrayImages:
        try:
            array = table.columns[table.find((), "images")[0]]
            if self.layout is None:
                refuse_volumes(table, np.shape(array)[1:])
            return ArrayImages(as_channels_first(array, self.layout))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{table.source}: {error}") from None

    def _images(self, table: Table) -> ArrayImages:
        pixels = self._pixels(table).pixels
        if pixels.is_floating_point():
            for row in np.flatnonzero(~np.isfinite(pixels.flatten(1).sum(1).numpy()))[:1]:
                raise InputError(f"{table.source}, row {row}: the image has NaN or infinite pixels")
        return ArrayImages(pixels)


def _unlabelled(source: Source) -> Table:
    return read_splits({"test": source}, "images")["test"]


def _read_each(sources: Mapping[str, Any]) -> Inputs:
    """Read paths, the bytes of files, and Pillow images, by ID."""
    scans, refused = {}, {}
    with progress_bar("Scanning", len(sources)) as advance:
        for name, source in sources.items():
            try:
                is_open = isinstance(source, Image.Image)
                scans[name] = (b"", header_of(source)) if is_open else scan_image(source, name)
            except DataError as error:
                refused[name] = str(error)
            advance(1)
    if not scans:
        return Inputs(list(sources), None, refused)
    digests, headers = zip(*scans.values(), strict=True)
    keys, header = [(name, sources[name]) for name in scans], common_header(headers)[0]
    images = StreamedImages(keys, list(digests), header, _load, thread_safe=True)
    return Inputs(list(sources), Split.unlabelled(np.array(list(scans), object), images), refused)


def _read_batch(ids: Any, images: ArrayImages) -> Inputs:
    """Read images that are in memory."""
    split, finite = Split.unlabelled(ids, images), images.pixels.flatten(1).isfinite().all(1)
    refused = dict.fromkeys(ids[~finite.numpy()], "the image has NaN or infinite pixels")
    return Inputs(list(ids), split.take(split.rows()[finite]) if finite.any() else None, refused)


def _load(key: tuple[str, Any], convert: Callable[[Image.Image], Any]) -> Any:
    name, source = key
    return load_image(source, convert, name)


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Files]
