"""The splits beyond `test`: out-of-distribution sets and shifted sets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from uqbench.base.errors import InputError
from uqbench.base.settings import suggest
from uqbench.data.dataset import OOD, SHIFT, UNSPLIT, Data, Split
from uqbench.kinds.registry import Registry
from uqbench.kinds.shift import Shift

GROUPS = ("near", "far")
_HELD_OUT = "classes:"


@dataclass(frozen=True)
class OodSet:
    """One entry of the config's `ood`: a dataset or predictions, or some held-out `classes`."""

    source: Any
    options: Mapping[str, Any]
    group: str | None
    title: str | None

    @property
    def classes(self) -> list[str]:
        """The classes to hold out, if that is what this entry asks."""
        if isinstance(self.source, str) and self.source.startswith(_HELD_OUT):
            return [name.strip() for name in self.source.removeprefix(_HELD_OUT).split(",")]
        return []


def parse_ood(spec: Any) -> OodSet:
    """Read `SOURCE`, `near:SOURCE`, `far:SOURCE`, or a table of `name`, `group` and options."""
    options = dict(spec) if isinstance(spec, Mapping) and "name" in spec else {"name": spec}
    source = options.pop("name")
    group, title = options.pop("group", None), options.pop("title", None)
    if isinstance(source, str) and source.startswith(tuple(f"{one}:" for one in GROUPS)):
        group, _, source = source.partition(":")
    if group not in {*GROUPS, None}:
        raise InputError(f"an OOD group is near or far, not {group!r}")
    return OodSet(source, options, group, title)


def ood_roles(sets: Sequence[OodSet], titles: Iterable[str]) -> dict[str, OodSet]:
    """Name each set's split. Sets of one name are numbered, and a group's name is kept free."""
    roles: dict[str, OodSet] = {}
    for one, usual in zip(sets, titles, strict=True):
        title = one.title or usual
        candidates = (title, *(f"{title}-{n}" for n in range(2, len(sets) + 3)))
        roles[next(OOD + t for t in candidates if OOD + t not in roles and t not in GROUPS)] = one
    return roles


def hold_out(data: Data, sets: Mapping[str, OodSet]) -> tuple[Data, dict[str, Split]]:
    """Take classes out of every split. Their test samples, or all in a pool, become OOD sets."""
    source = next((role for role in ("test", UNSPLIT, "probe", "train") if role in data.splits), "")
    if data.splits[source].labels.ndim > 1:
        raise InputError("classes can be held out only where each image has one; give an OOD set")
    held: dict[str, torch.Tensor] = {}
    for role, one in sets.items():
        for name in one.classes:
            if name not in data.classes:
                raise InputError(
                    f"there is no class {name!r} to hold out. {suggest(name, data.classes)}"
                )
        held[role] = torch.tensor([data.classes.index(name) for name in one.classes])
    kept = ~torch.isin(torch.arange(len(data.classes)), torch.cat(list(held.values())))
    if kept.sum() <= 1:
        raise InputError("at least two classes must be left in distribution")
    pool = data.splits[source]
    ood = {
        role: pool.take(pool.rows()[torch.isin(pool.labels, labels)])
        for role, labels in held.items()
    }
    if empty := [role for role, split in ood.items() if not len(split)]:
        raise InputError(f"{empty[0]} has no samples in the {source} split")
    splits = {
        role: split.take(split.rows()[kept[split.labels]]) for role, split in data.splits.items()
    }
    numbers = kept.cumsum(0) - 1
    for role, split in splits.items():
        soft = {k: v[:, kept] / v[:, kept].sum(1, keepdim=True) for k, v in split.saved.items()}
        splits[role] = replace(split, labels=numbers[split.labels], saved=soft)
    classes = [name for name, stays in zip(data.classes, kept, strict=True) if stays]
    return replace(data, splits=splits, classes=classes, labels_are_outputs=False), ood


def plan_shifts(
    specs: Iterable[Any], registry: Registry, *, in_place: bool = False
) -> dict[str, tuple[Shift, int]]:
    """Resolve `NAME`, `NAME:SEVERITY`, a family, or `all`, into one entry for each split.

    With labels that refer to places, only shifts that leave every pixel `in_place` apply.
    """
    planned: dict[str, tuple[Shift, int]] = {}
    for spec in specs:
        name, _, chosen = spec.partition(":") if isinstance(spec, str) else (spec, "", "")
        names = registry.names(Shift) if name == "all" else registry.expand(Shift, name)
        for shift in (registry.create(Shift, one) for one in names):
            if in_place and shift.moves_pixels:
                if name == "all":
                    continue
                raise InputError(
                    f"the shift {shift.name} moves the pixels, so the true masks or boxes would "
                    "no longer fit the images; leave it out"
                )
            severities = [s for s in shift.severities if chosen in {"", str(s)}]
            if not severities and name != "all":
                raise InputError(
                    f"{shift.name} has severities 1 to {shift.severities[-1]}, not {chosen!r}"
                )
            planned |= {f"{SHIFT}{shift.name}:{s}": (shift, s) for s in severities}
        if not planned:
            raise InputError(f"no shift has the severity {chosen!r}")
    return planned


def add_shifts(data: Data, shifts: Mapping[str, tuple[Shift, int]], root: Path, seed: int) -> Data:
    """Add the shifted copies of `test`."""
    test = data.splits["test"]
    if shifts and test.images and not test.images.in_unit_range():
        raise InputError("shifts need images in [0, 1] or uint8, and these are scaled otherwise")
    shifted = {
        role: shift.shifted(test, severity, root, seed)
        for role, (shift, severity) in shifts.items()
    }
    return replace(data, splits={**data.splits, **shifted})
