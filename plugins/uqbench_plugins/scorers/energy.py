"""The energy score."""

from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Batch, Scorer, hookimpl, precise


class Energy(Scorer):
    """How strongly the model responds to the input, over all classes together.

    Minus the free energy: T log sum exp(z / T).
    Liu et al., "Energy-based Out-of-distribution Detection", 2020.
    """

    name = "energy"
    citation = "Liu et al. 2020, arXiv:2010.03759"
    needs = frozenset({"logits"})

    temperature: PositiveFloat = 1.0

    def score(self, batch: Batch) -> Tensor:
        return self.temperature * (precise(batch.logits) / self.temperature).logsumexp(-1)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Energy]
