"""Accuracy against declaration rate."""

from typing import Any, ClassVar

from uqbench import Counts, Floats, Metric, Outcomes, hookimpl


class Risk(Metric):
    """The mean loss of the ceil(d% of N) most trusted samples."""

    higher_is_better = False
    loss_kinds = frozenset({"bounded", "unbounded"})
    percent: ClassVar[int]

    def compute(self, outcomes: Outcomes) -> float:
        return float(outcomes.curve.risk[self._declared(len(outcomes.loss)) - 1])

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        curves = outcomes.curves(counts)
        return curves.risk(self._declared(curves.count))

    def _declared(self, count: Any) -> Any:
        return -(-self.percent * count // 100)


class Adr(Risk):
    """Accuracy on the ceil(d% of N) most trusted samples.

    The measure of "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks".
    """

    higher_is_better = True
    loss_kinds = frozenset({"binary"})
    family = "adr"

    def compute(self, outcomes: Outcomes) -> float:
        return 1 - super().compute(outcomes)

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        return 1 - super().weighted(outcomes, counts)


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [
        type(
            f"{kind.__name__}{d}",
            (kind,),
            {"name": f"{name}@{d}", "percent": d, "__doc__": f"{what} {d}% most trusted inputs."},
        )
        for name, kind, what in (
            ("adr", Adr, "The accuracy on the"),
            ("risk", Risk, "The mean loss of the"),
        )
        for d in range(10, 101, 10)
    ]
