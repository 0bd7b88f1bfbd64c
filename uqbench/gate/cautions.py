"""What a gate's user should hear about its test split."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from uqbench.records.schema import Promise

_BEYOND_CHANCE = 0.01
_MOST_NAMED = 5


def cautions(promise: Promise, by_limit: pd.DataFrame, by_class: pd.DataFrame) -> Iterator[str]:
    """Name the limits that test breaks, the most clearly broken first."""
    tested = by_limit[by_limit["split"] == "test"] if len(by_limit) else by_limit
    broken = [row for _, row in tested.iterrows() if row["observed"] > row["at_most"]]
    for row in sorted(broken, key=_chance)[:_MOST_NAMED]:
        yield over_the_limit(row, len(tested), grouped=promise.grouped)
    if len(broken) > _MOST_NAMED:
        yield f"Test is above {len(broken) - _MOST_NAMED} more of the limits; see limits.csv."
    if promise.risk and len(by_class) and not (promise.class_risks or promise.miss_rates):
        own = by_class[by_class["split"] == "test"].astype({"risk": float})
        own = own.sort_values("risk", ascending=False, kind="stable")
        if above := list(map(str, own.loc[own["risk"] > promise.risk, "class"])):
            yield (
                f"On test, {len(above)} of {len(own)} classes are above the overall limit: "
                f"{', '.join(above[:_MOST_NAMED])}{' and others' * (len(above) > _MOST_NAMED)}. "
                "To bound the share of a class that is missed, use --miss-rate."
            )


def over_the_limit(row: "pd.Series[Any]", limits: int = 1, *, grouped: bool = False) -> str:
    """Say that test is above one of so many limits, and whether chance explains that."""
    whose = row["class"] and f" of the class {row['class']!r}"
    fact = (
        f"On test the {row['limit']}{whose} is {100 * row['observed']:.3g}%, "
        f"above the limit of {100 * row['at_most']:g}%."
    )
    # The samples of a group are not independent.
    if grouped or _chance(row) * limits > _BEYOND_CHANCE:
        return f"{fact} That may be chance, or test may differ from the calibration split."
    return (
        f"{fact} That is too much for chance, so test probably differs from the calibration "
        "split. Do not rely on this gate for inputs like test: calibrate it on such inputs."
    )


def _chance(row: "pd.Series[Any]") -> float:
    from scipy.special import bdtrc

    return float(bdtrc(int(row["errors"]) - 1, int(row["out_of"]), row["at_most"]))
