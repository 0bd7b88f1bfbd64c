"""What a scorer costs: passes of the base model, and time of its own."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uqbench.lineup import Entry

COSTS = {"passes": 0, "tail_passes": 0, "fit_seconds": 3, "score_seconds": 3}
"""The cost columns, and their decimals."""
SECONDS = "training seconds"
"""In a cache entry: how long it took to make."""


class Clock:
    """Time that leaves out the base model's shared passes, and counts cached training in full."""

    def __init__(self) -> None:
        self.correction = 0.0

    def now(self) -> float:
        """Return seconds since some fixed moment."""
        return time.perf_counter() + self.correction

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out the time spent in this block."""
        start = time.perf_counter()
        try:
            yield
        finally:
            self.correction -= time.perf_counter() - start


def passes(
    entry: "Entry", sampled: Mapping[str, Mapping[str, Any]], per_call: int
) -> tuple[int | None, int]:
    """Count the whole passes and the passes of the tail that one input takes, members included.

    `sampled` describes each source of samples, and an ensemble makes `per_call` passes a call.
    The count is unknown if a scorer calls the model without saying how often.
    """
    family = {member.label: member for member in entry.family()}.values()
    fields = {field for member in family for field in member.fields(member.scorer.needs)}
    sources = [sampled[field] for field in fields if field in sampled]
    tail = sum(source["passes"] for source in sources if source["tail"])
    own = [member.scorer.model_passes for member in family if "model" in member.scorer.needs]
    if None in own:
        return None, tail
    fields |= {want for member in family for want in member.scorer.wants}
    whole = bool(fields - {"inputs", "model", "head"}) + sum(filter(None, own))
    return per_call * (whole + sum(s["passes"] for s in sources if not s["tail"])), tail
