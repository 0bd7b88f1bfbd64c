"""Each label's metrics from the sums that a multi-label run keeps. NaN where one is undefined."""

import numpy as np

from uqbench import Floats


def ratio(part: Floats, whole: Floats) -> Floats:
    """Divide, with NaN for a division by 0."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def f1(tally: Floats) -> Floats:
    """Take how often each label is found, true and predicted."""
    return ratio(2 * tally[0], tally[1] + tally[2])


def average_precision(tally: Floats) -> Floats:
    """Take how often each label is absent and present, in falling steps of its logit.

    This is the mean over all orders within each step. The precision at a step's end would be
    too low, the more so the coarser the steps.
    """
    from scipy.special import digamma

    absent, present = tally
    size = absent + present
    ahead, found = size.cumsum(1) - size, present.cumsum(1) - present
    # At place j of a step, a present label has precision (found + 1 + (j - 1) rate) / (ahead + j).
    rate = (present - 1) / (size - 1).clip(1)
    harmonic = digamma(ahead + size + 1) - digamma(ahead + 1)
    precision = rate + (found + 1 - rate * (ahead + 1)) * harmonic / size.clip(1)
    return ratio((precision * present).sum(1), present.sum(1))


def auroc(tally: Floats) -> Floats:
    """Take the same counts as `average_precision`."""
    absent, present = tally
    ordered = (absent * (present.cumsum(1) - present / 2)).sum(1)
    return ratio(ordered, absent.sum(1) * present.sum(1))


def ece(tally: Floats) -> Floats:
    """Take for each label and bin: the samples, their probabilities, and those present."""
    sizes, expected, present = tally
    return ratio(abs(present - expected).sum(1), sizes.sum(1))
