"""Turn the class names or numbers of saved predictions into indices."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from uqbench import InputError, Table

_TRUTH = dict.fromkeys(("false", "no", "neg", "negative"), "0")
_TRUTH |= dict.fromkeys(("true", "yes", "pos", "positive"), "1")
NAN = "nan"
MISSING = {"NA", "N/A", "#N/A", "<NA>", "NaN", NAN, "NULL"}
_ENOUGH_ROWS = 20


def is_number(name: str) -> bool:
    """Tell a class number from a class name."""
    return name.removeprefix("-").isdecimal()


def as_written(name: str) -> str | int:
    """Spell a class as an option takes it."""
    return int(name) if is_number(name) and str(int(name)) == name else name


def nan_as_text(void: object) -> object:
    """Spell NaN among the options as text, since JSON has no number for it."""
    if isinstance(void, list | tuple):
        return list(map(nan_as_text, void))
    return NAN if isinstance(void, float) and math.isnan(void) else void


def all_numbers(names: Iterable[str]) -> bool:
    """Tell whether classes are given by number."""
    return all(map(is_number, names))


def in_order(names: Iterable[str]) -> list[str]:
    """Sort distinct names, numbers by their value."""
    return sorted(
        set(names), key=lambda name: (0, int(name), name) if is_number(name) else (1, 0, name)
    )


def lookup(names: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Find each name among the classes, exactly or else in another spelling; -1 if unknown."""
    # A name that stands twice, as ImageNet's crane does, names neither.
    counts = Counter(classes)
    exact = {name: index for index, name in enumerate(classes) if counts[name] == 1}
    spellings = Counter(map(_loose, classes))
    loose = {_loose(name): index for name, index in exact.items() if spellings[_loose(name)] == 1}
    return [exact.get(name, loose.get(_loose(name), -1)) for name in names]


def indices(cells: NDArray[Any], classes: Sequence[str]) -> NDArray[np.int64]:
    """Look each cell up. Where the classes have names, a number is a position among them."""
    codes, names = pd.factorize(cells)
    found = np.array(lookup(names, classes), dtype=np.int64)
    if not any(map(is_number, classes)) and (found < 0).all():
        found = np.array(lookup(names, [str(index) for index in range(len(classes))]))
    return np.asarray(found[codes])


def _loose(name: str) -> str:
    if is_number(name):
        return str(int(name))
    # Of a name with digits the punctuation may matter, as in 1.5 and 15.
    if any(map(str.isdigit, name)):
        return normalize("NFKC", name).casefold()
    plain = Table.plain_name(name) or name
    return _TRUTH.get(plain, plain)


def vocabulary(labels: Sequence[str], predicted: Sequence[str], source: str) -> list[str]:
    """List the classes of a table that has only true and predicted labels."""
    named = [not all_numbers(map(_loose, names)) for names in (labels, predicted)]
    if named[0] != named[1] and not set(map(_loose, labels)) & set(map(_loose, predicted)):
        raise InputError(
            f"{source}: one of the true and predicted labels holds names and the other numbers "
            f"({labels[0]!r}, {predicted[0]!r}); "
            "list the names in order with --set task.classes=[...]"
        )
    found = lookup(labels, predicted)
    matched = Counter(index for index in found if index >= 0)
    if twice := [name for name, index in zip(labels, found, strict=True) if matched[index] > 1]:
        raise InputError(
            f"{source}: {twice[0]!r} and {twice[1]!r} could be one class or two; spell them alike, "
            "or list the classes with --set task.classes=[...]"
        )
    unpredicted = [name for name, index in zip(labels, found, strict=True) if index < 0]
    # Among class numbers a stray word, such as Total, is no class.
    unpredicted = [name for name in unpredicted if named[1] or is_number(_loose(name))]
    return in_order({*predicted, *unpredicted} - MISSING)


def likely_offset(labels: NDArray[Any], predicted: NDArray[Any]) -> int:
    """Return -1 or 1 if the class numbers agree far better with that added to the labels."""
    if len(labels) < _ENOUGH_ROWS or len(np.unique(labels)) == 1:
        return 0
    as_written = np.mean(labels == predicted)
    for offset in (-1, 1):
        moved = labels + offset
        aligned = moved.min() == predicted.min() or moved.max() == predicted.max()
        beyond = labels.min() != predicted.min() and labels.max() != predicted.max()
        if aligned and beyond and np.mean(moved == predicted) > as_written + 0.2:
            return offset
    return 0
