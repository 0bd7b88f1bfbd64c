"""Tie the names of class folders to the outputs of a model."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import torch

from uqbench import Data, InputError, read_table

from ..._shared.labels import MAX_CLASSES
from .._names import all_numbers, lookup
from ._soft_labels import with_votes_moved

_NAME_COLUMNS = ("name", "class", "folder", "classname", "wnid", "synset")
_INDEX_COLUMNS = ("index", "output", "idx", "id", "classindex", "classid", "label")


def timm_order(names: Sequence[str]) -> list[str]:
    """Sort as timm sorts class folders: 2 before 10, and with no regard to letter case."""
    return sorted(
        names,
        key=lambda name: [int(s) if s.isdecimal() else s for s in re.split(r"(\d+)", name.lower())],
    )


def require_one_order(data: Data) -> None:
    """Refuse class names that timm and torchvision would number differently."""
    pairs = zip(timm_order(data.classes), sorted(data.classes), strict=True)
    for in_timm, in_torchvision in pairs if not data.labels_are_outputs else ():
        if in_timm != in_torchvision:
            raise InputError(
                f"timm sorts the class {in_timm!r} before {in_torchvision!r} and torchvision "
                "after it, so the order of the model's outputs is unclear. Give --class-map a "
                "file, or one of: timm, torchvision, numbers (each name is its index)"
            )


def by_model_names(data: Data, names: Sequence[str]) -> Data:
    """Number the classes as a model does, if it names them all."""
    found = dict(zip(data.classes, lookup(data.classes, names), strict=True))
    unknown = [name for name, output in found.items() if output < 0]
    if not unknown:
        return apply_class_map(data, found)
    if len(unknown) < len(found) and not data.labels_are_outputs and not all_numbers(found):
        raise InputError(
            f"the model names its classes, but none of them {unknown[0]!r}; "
            "say which output each class is with --class-map"
        )
    require_one_order(data)
    return data


def in_output_order(class_map: object, names: Sequence[str], width: int = 0) -> list[str]:
    """List the class of each output, as a class map gives them for these names."""
    return _listed(_outputs(class_map, names), width)


def apply_class_map(data: Data, class_map: object) -> Data:
    """Renumber the labels as the model's outputs."""
    # Among numbered classes, a number that no sample has needs no output.
    labels = torch.cat([split.labels for split in data.splits.values()]).unique().tolist()
    numbered = data.labels_are_outputs and all_numbers(data.classes)
    names = [data.classes[label] for label in labels] if numbered else data.classes
    outputs = _outputs(class_map, names)
    renumbered = torch.tensor([outputs.get(name, -1) for name in data.classes])
    data = with_votes_moved(data, renumbered).relabelled(lambda labels: renumbered[labels])
    used, classes = {name: outputs[name] for name in names}, _listed(outputs)
    return replace(data, classes=classes, labels_are_outputs=True, class_map=used)


def _outputs(class_map: object, names: Sequence[str]) -> dict[str, int]:
    outputs = _read(class_map, names)
    # macOS spells accents in folder names with other code points than an editor does.
    folders = {normalize("NFC", name): name for name in names}
    outputs = {folders.get(normalize("NFC", str(name)), name): i for name, i in outputs.items()}
    if missing := [name for name in names if name not in outputs]:
        raise InputError(
            f"the class map lacks {len(missing)} of the classes, such as {missing[0]!r}"
        )
    if bad := [n for n, i in outputs.items() if type(i) is not int or not 0 <= i < MAX_CLASSES]:
        raise InputError(f"the class map gives {bad[0]!r} the output {outputs[bad[0]]!r}")
    return outputs


def _listed(outputs: Mapping[str, int], width: int = 0) -> list[str]:
    names = {index: str(name) for name, index in outputs.items()}
    return [names.get(index, f"output {index}") for index in range(max(max(names) + 1, width))]


def _read(class_map: Any, names: Sequence[str]) -> dict[str, Any]:
    if class_map == "numbers":
        return {name: int(name) for name in names if name.isdecimal()}
    if class_map in ("timm", "torchvision"):
        class_map = timm_order(names) if class_map == "timm" else sorted(names)
    elif isinstance(class_map, str | Path):
        class_map = _read_file(Path(class_map).expanduser())
    if isinstance(class_map, Mapping):
        by_index = all(str(key).isdecimal() for key in class_map)
        if by_index and all(
            isinstance(value, str | list) and value for value in class_map.values()
        ):
            # Hugging Face's id2label and Keras's class index map the other way.
            pairs = ((v if isinstance(v, str) else v[0], k) for k, v in class_map.items())
            return _once_each((name, int(k)) for name, k in pairs)
        return dict(class_map)
    if not isinstance(class_map, Sequence):
        raise InputError("a class map is a list of names, or a table of name to output")
    return _once_each((str(name), index) for index, name in enumerate(class_map))


def _once_each(pairs: Any) -> dict[str, Any]:
    """Drop a name with two outputs, such as ImageNet's two cranes, rather than guess."""
    outputs: dict[str, Any] = {}
    for name, index in pairs:
        outputs[name] = None if name in outputs and outputs[name] != index else index
    return {name: index for name, index in outputs.items() if index is not None}


def _read_file(path: Path) -> object:
    if path.suffix.lower() in {".csv", ".tsv"}:
        table = read_table(path, [*_NAME_COLUMNS, *_INDEX_COLUMNS])
        names, outputs = table.find(_NAME_COLUMNS), table.find(_INDEX_COLUMNS)
        if len(names) != 1 or len(outputs) != 1:
            raise InputError(f"{path} needs one column called name and one called index")
        numbers = (int(cell) if cell.isdecimal() else cell for cell in table.text(outputs[0]))
        return _once_each(zip(table.text(names[0]), numbers, strict=True))
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".json":
            return json.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"the class map {path} cannot be read: {error}") from None
    return [line.strip() for line in text.splitlines() if line.strip()]
