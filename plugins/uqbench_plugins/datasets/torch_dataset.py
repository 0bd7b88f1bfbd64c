"""Any torch Dataset."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import ExifTags, Image
from torch.utils.data import Dataset as TorchDataset
from torch.utils.data import IterableDataset

from uqbench import (
    Data,
    DataError,
    Dataset,
    InputError,
    Shape,
    Split,
    hookimpl,
    numbered,
    progress_bar,
)

from .._shared.labels import is_one_hot
from ._class_names import LABEL_KEYS, name_labels
from ._own import OwnDataset, Raw, by_role
from ._pixels import Header, as_channels_first, common_header, header_of
from ._streaming import StreamedImages

_IMAGE_KEYS = ("pixel_values", "image", "img", "images")


class Torch(OwnDataset):
    """From Python: a torch Dataset of (image, label) pairs, or a dict of them by split."""

    name = "torch-dataset"

    source: Any = None
    layout: Literal["NCHW", "NHWC"] | None = None

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        indexed = hasattr(spec, "__getitem__") and not isinstance(
            spec, str | np.ndarray | torch.Tensor
        )
        return {"source": spec} if indexed or isinstance(spec, TorchDataset) else None

    def load_unlabelled(self, root: Path) -> Split:
        source = self.source
        if isinstance(source, Mapping):
            source = by_role(source).get("test") or next(iter(source.values()))
        items = list(source) if isinstance(source, IterableDataset) else source
        return self._read({"all": _Unlabelled(items)}).splits["all"]

    def load(self, root: Path) -> Data:
        given = by_role(self.source) if isinstance(self.source, Mapping) else {"all": self.source}
        if any(isinstance(items, str | Path) for items in given.values()):
            raise InputError(
                "a dict of splits holds torch Datasets; put folders side by side in one"
            )
        return self._read(given)

    def _read(self, given: Mapping[str, Any]) -> Data:
        sets = {k: list(v) if isinstance(v, IterableDataset) else v for k, v in given.items()}
        scans = {role: self._scan(role, items) for role, items in sets.items()}
        pillow = isinstance(_unpack(next(iter(sets.values()))[0])[0], Image.Image)
        header, mixed = common_header([header for scan in scans.values() for _, header, _ in scan])
        if mixed and not pillow:
            raise InputError(
                "the dataset's tensors differ in size; resize them, or yield Pillow images"
            )
        labels = _alike({role: [one[2] for one in scan] for role, scan in scans.items()})
        named = name_labels(given, labels)
        parts = {}
        for role, items in sets.items():
            digests = [digest for digest, _, _ in scans[role]]
            keys, load = list(range(len(items))), partial(self._load, items)
            images = StreamedImages(keys, digests, header, load, thread_safe=False, framable=pillow)
            parts[role] = Raw(numbered(role, len(items)), np.array(named.labels[role]), images)
        data = self.assemble(parts, named.classes, ordered=bool(named.classes))
        return replace(data, labels_are_outputs=False) if named.renumbered else data

    def _scan(self, role: str, items: Any) -> list[tuple[bytes, Header, Any]]:
        """Read every item once, for its label and for the hash of its pixels."""
        if not len(items):
            raise InputError(f"the {role} dataset is empty")
        scanned = []
        with progress_bar(f"Scanning {role}", len(items)) as advance:
            for index in range(len(items)):
                try:
                    image, label = _unpack(items[index])
                    digest, header = self._describe(image)
                    label = label if isinstance(label, str) else _plain(np.asarray(label))
                except Exception as error:
                    raise DataError(
                        f"item {index} of the {role} dataset is unusable: {error}"
                    ) from error
                scanned.append((digest, header, label))
                advance(1)
        return scanned

    def _describe(self, image: Any) -> tuple[bytes, Header]:
        if isinstance(image, Image.Image):
            header = header_of(image)
            looks = header, image.getpalette(), image.getexif().get(ExifTags.Base.Orientation)
            return hashlib.sha256(image.tobytes() + repr(looks).encode()).digest(), header
        pixels = self._array(image)
        shape = Shape(pixels.shape[2], *pixels.shape[:2])
        return hashlib.sha256(pixels.tobytes()).digest(), Header(shape, deep=False)

    def _load(self, items: Any, index: int, convert: Callable[[Image.Image], Any]) -> Any:
        image = _unpack(items[index])[0]
        return convert(image) if isinstance(image, Image.Image) else self._array(image)

    def _array(self, image: Any) -> np.ndarray[Any, Any]:
        """Return H x W x C. A tensor has its channels first, as everywhere in torch."""
        is_tensor = isinstance(image, torch.Tensor)
        array = image.numpy(force=True) if is_tensor else np.asarray(image)
        layout = self.layout or ("NCHW" if is_tensor else None)
        return as_channels_first(array[None], layout)[0].permute(1, 2, 0).numpy()


class _Unlabelled:
    """Items of which only the image counts, so that they need have no label."""

    def __init__(self, items: Any) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        item = self.items[index]
        if isinstance(item, Mapping):
            return _unpack({**item, "label": 0})
        return item[0] if isinstance(item, tuple | list) else item, 0


def _plain(label: np.ndarray[Any, Any]) -> Any:
    """Return one class, or a list with a value for each class."""
    if label.size > 1 and label.squeeze().ndim > 1:
        raise ValueError(f"its label of shape {label.shape} is neither one class nor one for each")
    return label.item() if label.size == 1 else label.ravel().tolist()


def _alike(labels: Mapping[str, list[Any]]) -> Mapping[str, list[Any]]:
    """Turn one-hot labels into classes, unless others mark several classes."""
    rows = [label for own in labels.values() for label in own if isinstance(label, list)]
    if all(is_one_hot(np.array([row]))[0] for row in rows):
        return {
            role: [label.index(1) if isinstance(label, list) else label for label in own]
            for role, own in labels.items()
        }
    if len({np.size(label) for own in labels.values() for label in own}) > 1:
        raise InputError("the dataset's labels differ in length; give a 0 or 1 for each class")
    return labels


def _unpack(item: Any) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        found = [[item[key] for key in keys if key in item] for keys in (_IMAGE_KEYS, LABEL_KEYS)]
        if all(found):
            return found[0][0], found[1][0]
    elif isinstance(item, tuple | list) and len(item) > 1:
        return item[0], item[1]
    raise ValueError("it must be (image, label), or a dict with those keys")


@hookimpl
def uqbench_datasets() -> list[type[Dataset]]:
    return [Torch]
