"""The risk-coverage curves of many resamples, from one sort."""

import weakref
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uqbench.stats.resampling import Counts
from uqbench.stats.risk_coverage import Floats

_NARROWED: dict[int, NDArray[Any]] = {}


class Blocks:
    """Samples by falling score, cut into blocks within which their order does not matter.

    A block is a tie, or a stretch of equal losses. So a resample costs one pass over the samples,
    and then work in proportion to the number of errors.
    """

    def __init__(self, score: Floats, loss: Floats) -> None:
        from scipy.sparse import csr_array

        order = np.argsort(score)[::-1]
        score, loss = score[order], loss[order]
        ties = np.append(0, np.flatnonzero(score[1:] != score[:-1]) + 1)
        least, most = np.minimum.reduceat(loss, ties), np.maximum.reduceat(loss, ties)
        goes_on = (least[1:] == most[:-1]) & (most[1:] == least[:-1])
        edges = np.concatenate([[0], ties[1:][~goes_on], [len(loss)]])
        self.binary = bool(np.isin(loss, (0, 1)).all())
        shape = len(edges) - 1, len(loss)
        self.members = csr_array((np.ones(len(loss), np.int16), order, edges), shape)
        losses = loss.astype(np.int16) if self.binary else loss
        self.losses = csr_array((losses, order, edges), shape, copy=True)
        self.losses.eliminate_zeros()


class Curves:
    """One curve for each row of `counts`. The arrays are resamples x blocks, most trusted first."""

    def __init__(self, blocks: Blocks, counts: Counts) -> None:
        drawn = _by_sample(counts)
        self.sizes: NDArray[np.int64] = (blocks.members @ drawn).T.astype(np.int64, order="C")
        # Running sums of integers are several times as fast as those of floats.
        losses = (blocks.losses @ drawn).T.astype(np.int64 if blocks.binary else float, "C")
        self.losses: Floats = losses.astype(float, copy=False)
        self.ends = self.sizes.cumsum(1)
        """The number of samples down to the end of each block."""
        self.totals: Floats = losses.cumsum(1).astype(float, copy=False)
        """Their summed loss."""
        self.count, self.loss = self.ends[:, -1], self.totals[:, -1]
        self.binary = blocks.binary
        """Whether every loss is 0 or 1."""
        sizes = self.sizes.astype(float)
        summed = _dot(sizes, self.totals) - _dot(sizes, self.losses) / 2
        self.summed_total: Floats = summed + self.loss / 2
        """The sum over k of the summed loss of the k most trusted samples."""
        self.area = self._area(sizes)
        """Each resample's AURC."""

    def _area(self, sizes: Floats) -> Floats:
        """Use up `sizes` as working memory."""
        # Within a block the summed loss at k is slope * k + intercept.
        intercepts = np.divide(self.losses, np.maximum(sizes, 1, out=sizes), out=sizes)
        intercepts *= self.ends
        np.subtract(self.totals, intercepts, out=intercepts)
        # The first block starts at the origin, so its intercept is 0.
        harmonic = np.diff(self.harmonic(self.ends), axis=1)
        return np.asarray((self.loss + _dot(intercepts[:, 1:], harmonic)) / self.count)

    @property
    def auroc(self) -> Floats:
        """Each resample's AUROC, or NaN where all its losses are equal."""
        pairs = self.loss * (self.count - self.loss)
        inverted = self.summed_total - self.loss * (self.loss + 1) / 2
        return np.asarray(1 - inverted / np.where(pairs, pairs, np.nan))

    def risk(self, declared: NDArray[np.int64]) -> Floats:
        """Return the mean loss of each resample's `declared` most trusted samples."""
        at = self.reaching(self.ends, declared)
        beyond = (self.ends[at] - declared) / self.sizes[at]
        return np.asarray((self.totals[at] - beyond * self.losses[at]) / declared)

    @staticmethod
    def reaching(running: NDArray[Any], wanted: NDArray[Any]) -> tuple[Any, Any]:
        """Index the block in which each row's running count first reaches what is `wanted`."""
        rows, each = np.ascontiguousarray(running), np.full(len(running), wanted)[:, None]
        found = torch.searchsorted(torch.from_numpy(rows), torch.from_numpy(each)).numpy()
        return np.arange(len(rows)), np.minimum(found[:, 0], rows.shape[1] - 1)

    def harmonic(self, ranks: NDArray[np.int64]) -> Floats:
        """Return 1 + 1/2 + ... + 1/k for each k of `ranks`."""
        return _harmonic_numbers(int(self.count.max()).bit_length()).take(ranks, mode="clip")


def _by_sample(counts: Counts) -> NDArray[Any]:
    """Transpose, in 16 bits if all sums fit. All scorers share that, and sum it thrice as fast."""
    if counts.flags.writeable:
        return counts.T.astype(np.int32, order="C", copy=False)
    if (drawn := _NARROWED.get(id(counts))) is None:
        fits = counts.sum(1).max() <= np.iinfo(np.int16).max
        drawn = _NARROWED[id(counts)] = counts.T.astype(np.int16 if fits else np.int32, order="C")
        weakref.finalize(counts, _NARROWED.pop, id(counts), None)
    return drawn


def _dot(left: NDArray[Any], right: Floats) -> Floats:
    """Multiply row by row, without BLAS, whose threads would fight with ours."""
    return np.asarray(np.einsum("ij,ij->i", left, right))


@lru_cache(2)
def _harmonic_numbers(bits: int) -> Floats:
    return np.append(0, np.cumsum(1 / np.arange(1, 1 << bits)))
