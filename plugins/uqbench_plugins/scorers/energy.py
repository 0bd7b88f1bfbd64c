"""The energy score."""

from pydantic import PositiveFloat
from torch import Tensor

from uqbench import Batch, Scorer, Skip, hookimpl, precise

_ROUNDING = 1e-5


class Energy(Scorer):
    """Minus the free energy: T log sum exp(z / T).

    Liu et al., "Energy-based Out-of-distribution Detection", 2020.
    """

    name = "energy"
    citation = "Liu et al. 2020, arXiv:2010.03759"
    needs = frozenset({"logits"})

    temperature: PositiveFloat = 1.0

    def score(self, batch: Batch) -> Tensor:
        energy = self.temperature * (precise(batch.logits) / self.temperature).logsumexp(-1)
        if len(batch) > 1 and batch.logits[:16].logsumexp(-1).abs().max() < _ROUNDING:
            raise Skip("the logits are log-probabilities, whose energy is always 0")
        return energy


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Energy]
