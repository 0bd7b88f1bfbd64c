"""Find the columns of saved predictions that hold a value for each label."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from uqbench import InputError, Table, keys_of

from .._columns import NAMES, Matrix, find_column, find_matrix
from .._names import all_numbers, lookup

ROLES = ("labels", "logits", "probs", "predictions")
# A line of labels that are spelt True is no header.
HEADER_NAMES = [name for role in ROLES for name in NAMES[role] if name != "true"]
_WORDS = {
    "labels": r"labels?|targets?|y[\W_]?true|true|truth|gt|actual",
    "predictions": r"predictions?|predicted|preds?|y[\W_]?pred",
    "probs": r"sigmoids?|scores?|y[\W_]?(?:scores?|probs?)",
}
_ANY_WORD = "label|target|true|prob|logit|sigmoid|score|pred"
_PLAIN_FILES = {".npy", ".npz", ".pt", ".pth", ".safetensors"}


def names_in_header(source: object) -> list[str]:
    """List a table's plain names that have a role's word in them, such as `probcat`."""
    if isinstance(source, str | Path) and Path(source).suffix.lower() in _PLAIN_FILES:
        return []
    return sorted(key for key in keys_of(source) if re.search(_ANY_WORD, key))


def find(
    table: Table, role: str, chosen: Mapping[str, str], classes: Sequence[str] = ()
) -> Matrix | None:
    """Find one column such as `probs`, or several such as `prob_cat` and `cat_label`."""
    if role in {"logits", "probs"} and (matrix := find_matrix(table, role, chosen, classes)):
        return matrix
    whole = find_column(table, role, chosen)
    if whole and (role in chosen or np.ndim(table.columns[whole][:1]) > 1):
        return Matrix([whole], [])
    if role in _WORDS and (family := _family(table, role)):
        return family
    if role == "labels" and not all_numbers(classes):
        # Labels may stand under nothing but their names.
        places = lookup(classes, list(table.columns))
        if -1 not in places:
            return Matrix([list(table.columns)[place] for place in places], list(classes))
    return Matrix([whole], []) if whole else None


def _family(table: Table, role: str) -> Matrix | None:
    families: dict[str, dict[str, str]] = {}
    words = _WORDS[role]
    pattern = rf"(?i)({words})(?:[\W_]+|(?=\d))(.+)|(.+?)[\W_]+({words})"
    for name in table.columns:
        found = re.fullmatch(pattern, name)
        if found and not any(Table.plain_name(name) in names for names in NAMES.values()):
            word = (found[1] or f"_{found[4]}").lower()
            families.setdefault(word, {})[found[2] or found[3]] = name
    several = [members for members in families.values() if len(members) > 1]
    if len(several) > 1:
        first, second = (next(iter(members.values())) for members in several[:2])
        raise InputError(f"{table.source} has two sets of {role}, as in {first!r} and {second!r}")
    for members in several:
        names = sorted(members, key=int) if all_numbers(members) else list(members)
        return Matrix([members[name] for name in names], names)
    return None
