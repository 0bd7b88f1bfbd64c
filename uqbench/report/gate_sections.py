"""What a gate promises, and what it did on each split and class."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from uqbench.board.presenters import Presenters
from uqbench.gate.deployed import Gate
from uqbench.gate.promise import EVERY_CLASS, promise_in_words
from uqbench.kinds.writer import Content
from uqbench.report.stress_figures import gate_under_shift
from uqbench.report.tables import grid

_BEYOND_CHANCE = 0.01
_MOST_NAMES = 5


def presenters_of(gate: Gate) -> Presenters:
    """Set up the sections that are for gates."""
    return Presenters().add_sections(gate._scoring.plan.registry, {}, of_gates=True)  # noqa: SLF001


def contents_of(gate: Gate) -> Iterator[Content]:
    """Yield the summary, and the tables by split and by class."""
    record, splits = gate.record, _judged(gate.by_split, gate.record.risk)
    tests = [row for _, row in splits[splits["split"] == "test"].iterrows()]
    yield Content(
        title="Summary",
        cautions=[text for test in tests if (text := over_the_limit(test, record.risk))],
        paragraphs=[*map(_on_test, tests), promise_in_words(record)],
    )
    yield Content(
        title="What does it do on each split?",
        tables=[grid("", splits, _columns(splits, "split"))],
        figures=list(gate_under_shift(gate.by_split, record.scorer, record.risk)),
    )
    if len(gate.by_class):
        yield _by_class(gate)


def over_the_limit(test: "pd.Series[Any]", limit: float) -> str:
    """Say so if the gate misses its limit on the test split, and whether chance explains that."""
    from scipy.special import bdtrc

    grouped = "risk_per_group" in test
    risk = test["risk_per_group" if grouped else "risk"]
    if pd.isna(risk) or risk <= limit:
        return ""
    fact = f"On test the risk is {100 * risk:.3g}%, above the limit of {100 * limit:g}%."
    tail = bdtrc(int(test["accepted_errors"]) - 1, int(test["accepted"]), limit)
    if grouped or tail > _BEYOND_CHANCE:  # The samples of a group are not independent.
        return f"{fact} That may be chance, or test may differ from the calibration split."
    return (
        f"{fact} That is too much for chance, so test probably differs from the calibration "
        "split. Do not rely on this gate for inputs like test: calibrate it on such inputs."
    )


def _on_test(test: "pd.Series[Any]") -> str:
    total, accepted = int(test["samples"]), int(test["accepted"])
    text = f"On test the gate defers {test['deferred']:.1%} of the inputs: "
    text += f"{total - accepted:,} of {total:,}."
    return text + (f" The risk among the rest is {100 * test['risk']:.3g}%." if accepted else "")


def _by_class(gate: Gate) -> Content:
    own, overall = gate.record.class_risks, gate.record.risk
    limits = gate.by_class["class"].map(lambda name: own.get(name, own.get(EVERY_CLASS, overall)))
    rows = _judged(gate.by_class.assign(limit=limits), limits)
    rows = rows.sort_values("risk", ascending=False, kind="stable")
    tested, cautions = rows[rows["split"] == "test"], []
    if above := [str(name) for name in tested.loc[tested["over_the_limit"], "class"]]:
        text = f"On test, {len(above)} of {len(tested)} classes are above the "
        text += f"{'limit' if own else 'overall limit'}: {', '.join(above[:_MOST_NAMES])}"
        text += " and others." if len(above) > _MOST_NAMES else "."
        if EVERY_CLASS not in own and set(above) - own.keys():
            text += (
                " To bound them too, use --class-risk, which needs many more calibration samples."
            )
        cautions.append(text)
    tables = [
        grid(f"On {split}", part, _columns(part, "class"), folded=split != "test")
        for split, part in rows.groupby("split")
    ]
    return Content(title="What does it do in each class?", cautions=cautions, tables=tables)


def _judged(rows: pd.DataFrame, limit: Any) -> pd.DataFrame:
    """Add the share deferred, and whether the risk that the promise bounds is over its limit."""
    rows = rows.astype({"risk": float})
    risk = rows.get("risk_per_group", rows["risk"]).astype(float)
    return rows.assign(deferred=1 - rows["coverage"], over_the_limit=risk > limit)


def _columns(rows: pd.DataFrame, name: str) -> list[str]:
    first = [name, "deferred", "risk", "risk_per_group", "over_the_limit", "limit"]
    return [*first, *rows.columns.drop(["split", "coverage"])]
