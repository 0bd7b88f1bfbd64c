"""The uncertainty of a regression, in units of the targets' spread and averaged over them.

Kendall and Gal, "What Uncertainties Do We Need in Bayesian Deep Learning for Computer Vision?",
2017.
"""

from torch import Tensor

from uqbench import Batch, Scorer, Skip, hookimpl, precise


class PredictedStd(Scorer):
    """The model's own uncertainty: minus the root of its head's variance, or an ensemble's."""

    name = "predicted-std"
    tasks = frozenset({"regression"})
    needs = frozenset({"moments", "std"})

    def score(self, batch: Batch) -> Tensor:
        if (batch.std < 0).any():
            raise ValueError("the model returns a negative standard deviation")
        return -precise(batch.moments[:, 1]).mean(1).sqrt()


class _Sampled(Scorer):
    citation = "Kendall and Gal 2017, arXiv:1703.04977"
    tasks = frozenset({"regression"})
    needs = frozenset({"samples"})

    sampler: str = ""


class Epistemic(_Sampled):
    """Minus the variance of the sampled means: over dropout passes, or an ensemble's members."""

    name = "epistemic-variance"

    def score(self, batch: Batch) -> Tensor:
        return -precise(batch.samples[:, :, 0]).var(1, correction=0).mean(1)


class Aleatoric(_Sampled):
    """Minus the mean of the sampled variances."""

    name = "aleatoric-variance"

    def score(self, batch: Batch) -> Tensor:
        if not batch.samples[:, :, 1].any():
            raise Skip("the model predicts no variance")
        return -precise(batch.samples[:, :, 1]).mean((1, 2))


class Total(Epistemic):
    """Minus the sum of the epistemic and the aleatoric variance."""

    name = "total-variance"

    def score(self, batch: Batch) -> Tensor:
        return super().score(batch) - precise(batch.samples[:, :, 1]).mean((1, 2))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [PredictedStd, Epistemic, Aleatoric, Total]
