"""Find the contestants that cannot be told from the best: a model confidence set."""

import numpy as np
from numpy.typing import NDArray

from uqbench.curve import Floats

LEVEL = 0.05
_ROUNDING = 1e-12


def tied_with_best(costs: Floats, draws: Floats) -> NDArray[np.bool_]:
    """Keep all the truly best with probability 95%. Lower is better.

    `costs` is contestants x seeds, with NaN for a seed that one lacks, and `draws` is contestants
    x resamples of their means. Contestants leave for as long as any other one beats them
    (Hansen, Lunde and Nason, "The Model Confidence Set", 2011). A few seeds say little about a
    variance, so a gap must pass two tests: one of all pairs at once, with the seed variance
    pooled over those still in, and one with the pair's own.
    """
    means = np.nanmean(costs, 1)
    gaps = means[:, None] - means
    draws = draws[:, np.isfinite(draws).all(0)]
    kept = np.ones(len(costs), bool)
    if draws.shape[1] <= 1:
        return kept
    by_samples = _of_differences(np.atleast_2d(np.cov(draws)))
    by_seeds, freedom = _seed_variance(costs)
    while (left := int(kept.sum())) > 1:
        pairs, among = left * (left - 1), np.ix_(kept, kept)
        pooled = by_seeds[among].sum() / pairs
        margin = np.maximum(
            _margin(by_samples[among], pooled, freedom * (left - 1), LEVEL / pairs),
            _margin(by_samples[among], by_seeds[among], freedom, LEVEL / (2 * left)),
        )
        beaten = (gaps[among] > margin + _ROUNDING).any(1)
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


def _margin(by_samples: Floats, by_seeds: Floats | float, freedom: int, level: float) -> Floats:
    """Return the one-sided margin of a gap, with Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    variance = by_samples + by_seeds
    share = np.maximum(by_seeds / np.maximum(variance, 1e-300), 1e-3)
    return np.asarray(stdtrit(freedom / share**2, 1 - level) * np.sqrt(variance))
