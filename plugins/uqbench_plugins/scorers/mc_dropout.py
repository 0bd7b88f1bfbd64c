"""Monte Carlo dropout, and the same with other sources of samples."""

from uqbench import Batch, Scorer, Scores, hookimpl

from ._uncertainty import mean_probability


class McDropout(Scorer):
    """The model's confidence, averaged over passes in which random units are dropped.

    The mean sampled probability of the predicted class: mean_t softmax(z_t)[prediction].
    The prediction stays the deterministic one. Gal and Ghahramani, "Dropout as a Bayesian
    Approximation: Representing Model Uncertainty in Deep Learning", 2016.
    """

    name = "mc-dropout"
    tasks = frozenset({"classification"})
    citation = "Gal and Ghahramani 2016, arXiv:1506.02142"
    needs = frozenset({"samples", "predictions"})
    sampler = "dropout"

    def score(self, batch: Batch) -> Scores:
        return mean_probability(batch.samples, batch.predictions)


class McDropConnect(McDropout):
    """The mean probability of the predicted class under randomly dropped weights."""

    name = "mc-dropconnect"
    citation = "Mobiny et al. 2021, arXiv:1906.04569"
    sampler = "dropconnect"


class McBatchNorm(McDropout):
    """The mean probability of the predicted class under the statistics of training batches."""

    name = "mc-batchnorm"
    citation = "Teye, Azizpour and Smith 2018, arXiv:1802.06455"
    sampler = "batchnorm"


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [McDropout, McDropConnect, McBatchNorm]
