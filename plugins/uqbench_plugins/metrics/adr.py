"""Accuracy against declaration rate."""

from typing import ClassVar

from uqbench import Metric, Outcomes, hookimpl


class Adr(Metric):
    """Accuracy on the ceil(d% of N) most trusted samples.

    The measure of "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks".
    """

    higher_is_better = True
    loss_kinds = frozenset({"binary"})
    family = "adr"
    percent: ClassVar[int]

    def compute(self, outcomes: Outcomes) -> float:
        declared = -(-self.percent * len(outcomes.loss) // 100)
        return 1 - float(outcomes.curve.risk[declared - 1])


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [
        type(f"Adr{percent}", (Adr,), {"name": f"adr@{percent}", "percent": percent})
        for percent in range(10, 101, 10)
    ]
