"""Tell from their names what the columns of saved predictions hold."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from uqbench import InputError, Table

from ._names import all_numbers, is_number, lookup

_PROBABILITY = "probabilities probability probas proba probs prob softmax"
NAMES = {
    role: names.split()
    for role, names in {
        "labels": "labels label truelabel ytrue target truth truelabels targets y ytest true gt "
        "gtlabel groundtruth actual actuallabel actualclass trueclass class observed obs "
        "labelid labelids",
        "predictions": "prediction predictions pred preds predicted predlabel predlabels ypred "
        "predictedlabel predictedlabels yhat predclass predictedclass",
        "confidence": "confidence confidences conf maxprob maxprobability topprob msp "
        "confidencescore "
        "predconf predconfidence top1prob top1confidence maxsoftmax",
        "logits": "logits logit ylogits ylogit",
        "probs": f"{_PROBABILITY} p yprob yprobs yproba ypredproba predprob predprobs predproba "
        "predictedprobability predictedprob predictionprob predictionprobability",
        "log_probs": "logprobs logprob logprobabilities logsoftmax",
        "soft_labels": "softlabels softlabel counts votes",
        "logit_samples": "logitsamples samplelogits",
        "features": "features feats embeddings embedding",
        "groups": "group groups groupid",
        "classes": "classes classnames",
    }.items()
}
_PREFIXES = {
    "labels": r"labels?|targets?|y[\W_]?true|one[\W_]?hot",
    "log_probs": r"log[\W_]?probs?",
    "logits": "logits?",
    "probs": _PROBABILITY.replace(" ", "|") + r"|p|\.pred",
    "soft_labels": r"soft[\W_]?labels?|counts?|votes?",
    "features": "features?|feats?|embeddings?|emb",
}

_STATISTIC = re.compile(
    r"(?i)max|min|mean|sum|std|var|variance|scale|norm|"
    r"margin|gap|diff|entropy|value|top_?\d+|class|label|target|gt"
    r"|(true|pred|predicted)[\W_]?(class|label)|pred|predicted|correct"
)
"""A column such as logit_max says something of the others, and is no class."""
_BEFORE_A_CLASS = r"[_.(\[](?=-\d+[\])]?$)|[\W_]+(?:class[\W_]*(?=\d))?|(?=\d)"
"""The minus of prob_-1 belongs to the class, and that of prob-1 does not."""
_OF_A_CLASS = re.compile(r"(?i)p[\W_]+\w+|(prob|logit)[\W_]+\w{1,2}")
"""Without their punctuation, p_red and prob_A would read as pred and proba."""


class Matrix(NamedTuple):
    """Columns to read side by side, and the class or number that each is named after."""

    columns: list[str]
    suffixes: list[str]


def find_column(table: Table, role: str, chosen: Mapping[str, str]) -> str | None:
    """Return the one column with this role. Two candidates are an error, never a guess."""
    taken = {column for other in chosen.keys() - {role} for column in table.find((), chosen[other])}
    found = [name for name in table.find(NAMES[role], chosen.get(role)) if name not in taken]
    found = [name for name in found if role in chosen or not _OF_A_CLASS.fullmatch(name)]
    if len(found) > 1:
        raise InputError(
            f"{table.source}: both {found[0]!r} and {found[1]!r} could hold the {role}; "
            f"choose with --set task.columns.{role}=NAME"
        )
    return found[0] if found else None


def find_matrix(
    table: Table, role: str, chosen: Mapping[str, str], classes: Sequence[str] = ()
) -> Matrix | None:
    """Find one column such as `logits`, or several such as `logit_0` and `prob_cat`."""
    whole = find_column(table, role, chosen)
    if whole and (role in chosen or getattr(table.columns[whole], "ndim", 1) > 1):
        return Matrix([whole], [])
    families = _families(table, _PREFIXES[role], chosen, classes)
    # One column alone must not outrank a column whose name leaves no doubt.
    lone_counts = not (whole or find_column(table, "confidence", chosen))
    families = {
        k: v for k, v in families.items() if len(v) > 1 or (lone_counts and k.strip("_") != "p")
    }
    if len(families) > 1:
        first, second, *_ = (next(iter(members)) for members in families.values())
        raise InputError(f"{table.source} has two sets of {role}, as in {first!r} and {second!r}")
    for members in families.values():
        if all_numbers(members.values()):
            numbered = sorted((int(suffix), name) for name, suffix in members.items())
            return Matrix([name for _, name in numbered], [str(number) for number, _ in numbered])
        return Matrix(list(members), list(members.values()))
    return Matrix([whole], []) if whole else None


def find_class_columns(table: Table, classes: Sequence[str], *, complete: bool) -> Matrix | None:
    """Find columns that are named after nothing but these classes, and any that lie between.

    Unless the classes are known to be `complete`, a column next to them could be one more.
    """
    columns = list(table.columns)
    places = [n for n, found in enumerate(lookup(columns, classes)) if found >= 0]
    if len(places) < max(2, len(classes)):
        return None
    if all_numbers(columns[place] for place in places):
        names = sorted(filter(str.isdecimal, columns), key=int)
        return Matrix(names, names) if len(names) > 1 else None
    reserved = set(Table.ID_NAMES).union(*NAMES.values())
    beside = [columns[n] for n in (places[0] - 1, places[-1] + 1) if 0 <= n < len(columns)]
    for name in () if complete else (n for n in beside if Table.plain_name(n) not in reserved):
        raise InputError(
            f"{table.source}: no label is {name!r}, so it is unclear whether that column is a "
            "class. List the classes with --set task.classes=[...]"
        )
    run = columns[places[0] : places[-1] + 1]
    names = [n for n in run if columns.index(n) in places or Table.plain_name(n) not in reserved]
    return Matrix(names, names)


def _families(
    table: Table, words: str, chosen: Mapping[str, str], classes: Sequence[str]
) -> dict[str, dict[str, str]]:
    """Group the columns that have one of `words` before or after a class, and map each to it."""
    reserved = {Table.plain_name(name) for name in chosen.values()}.union(*NAMES.values())
    families: dict[str, dict[str, str]] = {}
    for name in table.columns:
        found = re.fullmatch(
            rf"(?i)(?P<before>{words})(?:{_BEFORE_A_CLASS})(?P<class>.+?)[\])]?"
            rf"|(?P<first>.+?)[\W_]+(?P<after>{words})",
            name,
        )
        if found and (found["before"] or Table.plain_name(name) not in reserved):
            family = (found["before"] or "_" + found["after"]).lower()
            suffix = found["class"] or found["first"]
            if suffix in classes or not _STATISTIC.fullmatch(suffix):
                families.setdefault(family, {})[name] = suffix
    return {
        family: kept for family, members in families.items() if (kept := _classes_among(members))
    }


def _classes_among(members: dict[str, str]) -> dict[str, str]:
    """Drop `logit_other` beside numbered classes, and `prob_true` that has no `prob_false`."""
    numbered = sum(map(is_number, members.values())) > 1
    paired = "false" in map(str.lower, members.values())
    return {
        name: suffix
        for name, suffix in members.items()
        if (is_number(suffix) or len(suffix) == 1 or not numbered)
        and (paired or suffix.lower() != "true")
    }
