"""Uncertainty from any source of sampled predictions, and its two parts.

Depeweg et al., "Decomposition of Uncertainty in Bayesian Deep Learning for Efficient and
Risk-sensitive Learning", 2018.
"""

from typing import Any

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl

from ._uncertainty import aleatoric, epistemic, total


class _Sampled(Scorer):
    citation = "Depeweg et al. 2018, arXiv:1710.07283"
    tasks = frozenset({"classification"})
    needs = frozenset({"samples"})

    sampler: str = ""

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        return cls.after_name(spec, "sampler")


class Total(_Sampled):
    """Minus the entropy of the mean prediction. `total:SAMPLER` picks the source."""

    name = "total"

    def score(self, batch: Batch) -> Tensor:
        return -total(batch.samples)


class Aleatoric(_Sampled):
    """Minus the mean entropy of the sampled predictions: the uncertainty in the data."""

    name = "aleatoric"

    def score(self, batch: Batch) -> Tensor:
        return -aleatoric(batch.samples)


class Epistemic(_Sampled):
    """Minus the total less the aleatoric uncertainty: what more data would remove."""

    name = "epistemic"

    def score(self, batch: Batch) -> Tensor:
        return -epistemic(batch.samples)


class VariationRatio(_Sampled):
    """Minus the share of passes that vote against the most frequent class.

    Freeman, "Elementary Applied Statistics", 1965.
    """

    name = "variation-ratio"
    citation = "Freeman 1965, Elementary Applied Statistics"

    def score(self, batch: Batch) -> Tensor:
        votes = batch.samples.argmax(-1).cpu()
        return -(votes != votes.mode(1, keepdim=True).values).double().mean(1)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Total, Aleatoric, Epistemic, VariationRatio]
