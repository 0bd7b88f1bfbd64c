"""Monte Carlo dropout."""

from uqbench import Batch, Scorer, Scores, hookimpl, log_odds, precise


class McDropout(Scorer):
    """The mean sampled probability of the predicted class: mean_t softmax(z_t)[prediction].

    The prediction stays the deterministic one. Gal and Ghahramani, "Dropout as a Bayesian
    Approximation: Representing Model Uncertainty in Deep Learning", 2016.
    """

    name = "mc-dropout"
    citation = "Gal and Ghahramani 2016, arXiv:1506.02142"
    needs = frozenset({"samples", "predictions"})
    sampler = "dropout"

    def score(self, batch: Batch) -> Scores:
        summed = precise(batch.samples).log_softmax(-1).logsumexp(1)
        odds = log_odds(summed, batch.predictions)
        return Scores(odds, odds.sigmoid())


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [McDropout]
