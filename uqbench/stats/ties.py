"""Find the contestants that are not significantly worse than the best: a model confidence set."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from uqbench.stats.intervals import Estimate, critical_value
from uqbench.stats.risk_coverage import Floats

LEVEL = 0.05
_ROUNDING = 1e-12


def tied_with_best(costs: Floats, estimates: Sequence[Estimate]) -> NDArray[np.bool_]:
    """Keep all the truly best with probability 95%. Lower is better.

    `costs` is contestants x seeds, with NaN for a seed that one lacks, and `estimates` are of
    their means. Copies count once, as do all scorers of a model under a metric of the model.
    """
    marks = np.hstack([costs, [estimate.draws for estimate in estimates]]).round(12)
    firsts: dict[bytes, int] = {}
    originals = [firsts.setdefault(mark.tobytes(), n) for n, mark in enumerate(marks)]
    distinct = list(firsts.values())
    kept = _confidence_set(costs[distinct], [estimates[n] for n in distinct])
    return np.isin(originals, np.compress(kept, distinct))


def paired_interval(values: Floats, first: Estimate, second: Estimate) -> Floats:
    """Return the 95% interval of a difference, with the margins that the test of these two has.

    `values` holds each one's value for each seed.
    """
    draws = first.draws - second.draws
    if (draws := draws[np.isfinite(draws)]).size <= 1:
        return np.full(2, np.nan)
    by_samples = critical_value(min(first.units, second.units), LEVEL / 2) ** 2 * draws.var(ddof=1)
    by_seeds = _squared_seed_margin(*_seed_variance(values), LEVEL / 2)[0, 1]
    by_unseen = np.maximum(first.unseen, second.unseen[::-1]) ** 2
    margins = np.sqrt(by_samples + by_seeds + by_unseen) + _ROUNDING
    return np.asarray((values[0] - values[1]).mean() + np.array([-1, 1]) * margins)


def _confidence_set(costs: Floats, estimates: Sequence[Estimate]) -> NDArray[np.bool_]:
    """Let contestants leave for as long as any other one beats them.

    Hansen, Lunde and Nason, "The Model Confidence Set", 2011. Samples and seeds each bring their
    own critical value to a gap's margin (Banerjee, 1961). Satterthwaite's joint one is too small
    when two seeds happen to agree.
    """
    means = np.nanmean(costs, 1)
    gaps = means[:, None] - means
    draws, unseen = np.array([e.draws for e in estimates]), np.array([e.unseen for e in estimates])
    units = min(estimate.units for estimate in estimates)
    draws = draws[:, np.isfinite(draws).all(0)]
    kept = np.ones(len(costs), bool)
    if draws.shape[1] <= 1:
        return kept
    by_samples = _of_differences(np.atleast_2d(np.cov(draws)))
    by_seeds, freedom = _seed_variance(costs)
    # Samples that the split lacks could favour the loser, or harm the winner.
    by_unseen = np.maximum(unseen[:, :1], unseen[:, 1]) ** 2
    while (left := int(kept.sum())) > 1:
        among, level = np.ix_(kept, kept), LEVEL / (left * (left - 1))
        # One noisy contestant may use up most of the level, which leaves less for steady pairs.
        share = 1 / 4 if level < LEVEL / 2 and by_seeds[among].max() > _ROUNDING**2 else 1
        squared = critical_value(units, share * level) ** 2 * by_samples[among]
        squared += by_unseen[among] + _squared_seed_margin(by_seeds[among], freedom, level)
        beaten = (gaps[among] > np.sqrt(squared) + _ROUNDING).any(1)
        if not beaten.any():
            break
        kept[kept] = ~beaten
    return kept


def _of_differences(covariance: Floats) -> Floats:
    variances = covariance.diagonal()
    return np.maximum(variances[:, None] + variances - 2 * covariance, 0)


def _seed_variance(costs: Floats) -> tuple[Floats, int]:
    """Return what seeds add to the variance of each gap, and its degrees of freedom."""
    seeds = np.isfinite(costs).sum(1)
    centred = np.nan_to_num(costs - np.nanmean(costs, 1, keepdims=True))
    centred /= np.sqrt(np.maximum(seeds * (seeds - 1), 1))[:, None]
    covariance = centred @ centred.T
    if np.isnan(costs).any():
        covariance = np.diag(covariance.diagonal())
    return _of_differences(covariance), int(min(seeds[seeds > 1], default=2)) - 1


def _squared_seed_margin(variances: Floats, freedom: int, level: float) -> Floats:
    """Return the squared margin that seeds add to each gap, when each is tested at `level`.

    With few seeds a pair's own variance gives a vast margin at so small a level. A pair may
    instead pass a single test with its own variance, and one at `level` with that of the noisy
    pairs, which has more degrees of freedom. So a steady pair owes nothing to noisy ones.
    """
    from scipy.special import stdtrit

    noisy = np.square(variances).sum() / max(variances.sum(), 1e-300)
    pooled = stdtrit(freedom * (len(variances) - 1), level) ** 2 * noisy
    single, simultaneous = (stdtrit(freedom, one) ** 2 * variances for one in (LEVEL / 2, level))
    return np.asarray(np.clip(pooled, single, simultaneous))
