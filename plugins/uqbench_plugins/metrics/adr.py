"""Accuracy against declaration rate."""

from typing import Any, ClassVar

from uqbench import Counts, Floats, Metric, Outcomes, hookimpl


class Adr(Metric):
    """Accuracy on the ceil(d% of N) most trusted samples.

    The measure of "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks".
    """

    higher_is_better = True
    loss_kinds = frozenset({"binary"})
    family = "adr"
    percent: ClassVar[int]

    def compute(self, outcomes: Outcomes) -> float:
        return 1 - float(outcomes.curve.risk[self._declared(len(outcomes.loss)) - 1])

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        curves = outcomes.curves(counts)
        return 1 - curves.risk(self._declared(curves.count))

    def _declared(self, count: Any) -> Any:
        return -(-self.percent * count // 100)


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [
        type(f"Adr{percent}", (Adr,), {"name": f"adr@{percent}", "percent": percent})
        for percent in range(10, 101, 10)
    ]
