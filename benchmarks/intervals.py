"""Race the intervals of 20 scorers on 10,000 samples against scipy.stats.bootstrap."""

import time
import tracemalloc

import numpy as np
from netcal.metrics import ACE, ECE, MCE
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import uqbench

SAMPLES, SCORERS, RESAMPLES, PEER_SCORERS = 10_000, 20, 1000, 2
rng = np.random.default_rng(0)
logits = 6 * rng.normal(size=(SAMPLES, 10))
labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
right = (logits.argmax(1) == labels).astype(int)


def peer_metrics(right, confidence):
    """The default metrics of one scorer, from scikit-learn, netcal and one NumPy sort."""
    ranks = np.arange(1, len(right) + 1)
    total = (1 - right)[np.argsort(-confidence)].cumsum()
    risk, oracle = total / ranks, np.sort(1 - right).cumsum() / ranks
    gaps = [measure(15).measure(confidence, right) for measure in (ACE, ECE, MCE)]
    adr = 1 - risk[len(right) // 10 - 1 :: len(right) // 10]
    areas = [risk.mean(), (risk - oracle).mean(), total.mean() / len(right)]
    return np.array([roc_auc_score(right, confidence), *areas, *gaps, *adr])


class Tempered(uqbench.Scorer):
    """Softmax response at a fixed temperature."""

    name, needs = "tempered", frozenset({"logits"})
    temperature: float = 1.0

    def score(self, batch):
        confidence = (batch.logits.double() / self.temperature).softmax(1).amax(1)
        return uqbench.Scores(confidence, confidence)


def ours(resamples):
    options = {f"t{n}": {"use": Tempered, "temperature": 1 + n / 10} for n in range(SCORERS)}
    start = time.perf_counter()
    result = uqbench.evaluate(
        logits=logits, labels=labels, scorers=list(options), scorer=options, resamples=resamples
    )
    return time.perf_counter() - start, result.leaderboard.set_index("scorer")


ours(100)
seconds, board = ours(RESAMPLES)
start = time.perf_counter()
for number in range(PEER_SCORERS):
    data = right, softmax(logits / (1 + number / 10), 1).max(1)
    found = stats.bootstrap(
        data,
        peer_metrics,
        n_resamples=RESAMPLES,
        paired=True,
        vectorized=False,
        method="percentile",
    ).confidence_interval
    for place, name in enumerate(("failure_auroc", "aurc")):
        ends = board.loc[f"t{number}", [f"{name}_low", f"{name}_high"]].to_numpy(float)
        assert np.allclose(ends, (found.low[place], found.high[place]), atol=0.15 * np.ptp(ends))
peer = (time.perf_counter() - start) * SCORERS / PEER_SCORERS
print(f"scipy, {PEER_SCORERS} scorers timed and scaled to {SCORERS}: {peer:.1f} s")
print(f"uqbench, the whole evaluate call: {seconds:.2f} s, {peer / seconds:.0f}x")
for resamples in (RESAMPLES, 10 * RESAMPLES):
    tracemalloc.start()
    ours(resamples)
    print(f"Peak with {resamples:,} resamples: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
    tracemalloc.stop()
