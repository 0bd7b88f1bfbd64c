"""A combiner of other scorers."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad, softplus

from uqbench import Batch, ClassScores, FitData, Outcomes, Scorer, Scores, hookimpl, log_odds

from ._fitted import Fitted
from ._logistic import minimise, rightness

_FOLDS = 5
_RESAMPLES = 200
_MOST_UNITS = 500
_SURE = 0.9
_TAME = 3
_FLOOR = -30.0
_MOST_HOPELESS = 0.2


class Stack(Fitted):
    """A logistic regression of being right on its members' out-of-fold probe scores.

    Where several members give probabilities of all classes, one more term is the predicted class's
    log-odds under a weighted product of those and the model's.

    Predictions that are more likely wrong than right, up to a fifth of all, keep the first member's
    order. Errors that it is sure of would otherwise rank below every unknown input.

    It is cross-validated on the probe. Unless it then beats the first member in 90% of the
    resamples, it keeps that member's ranking and only calibrates it. A member that is skipped is
    left out. Wolpert, "Stacked Generalization", 1992.
    """

    name = "stack"
    citation = "Wolpert 1992"
    wants = frozenset({"log_probs", "predictions"})
    fit_needs = frozenset({"members", "loss"})
    needs_all_members = False
    learnt = ("used", "pool", "combines", "centre", "spread", "weights", "hopeless")

    of: Annotated[list[str], Field(min_length=1)] = ["sr", "second-opinion", "tta"]  # noqa: RUF012
    """The members. The first is the fallback."""

    @property
    def members(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(self.of))

    def fit(self, data: FitData) -> None:
        right = rightness(data).double()
        first = next(iter(data))
        self._used, self._pool = list(first.members), None
        if "log_probs" in first and len(_of_classes(first)) > 1:
            opinions = torch.cat([_opinions(batch) for batch in data])
            predictions = torch.cat([batch.predictions.cpu() for batch in data])
            self._pool = _fit_pool(opinions, predictions, right)
        scores = torch.cat([self._scores(batch) for batch in data])
        finite = scores.where(scores.isfinite(), torch.nan)
        self._centre = finite.nanmedian(0).values.nan_to_num()
        spread = (finite - self._centre).abs().nanmean(0).nan_to_num()
        self._spread = spread.where(spread > 0, 1)
        terms, folds = self._terms(scores), data.folds(_FOLDS)

        held_out = torch.empty_like(right)
        for number, rows in enumerate(folds):
            others = torch.cat(folds[:number] + folds[number + 1 :])
            held_out[rows] = terms[rows] @ _regress(terms[others], right[others])
        wins = _share_of_wins(held_out, scores[:, 0], 1 - right, data)
        self._combines = len(self._used) > 1 and wins >= _SURE
        if self._combines:
            data.notes.append(f"combines {', '.join(self._used)}")
        else:
            kept = self._used[0]
            data.note_fallback(f"fell back to {kept}, which it did not clearly beat on probe")
            terms[:, 2:] = 0
        self._weights = _regress(terms, right)
        self._hopeless = min(0.0, (terms @ self._weights).quantile(_MOST_HOPELESS).item())

    def score(self, batch: Batch) -> Scores:
        scores = self._scores(batch)
        terms = self._terms(scores)
        odds = terms @ self._weights.cpu()
        combined = odds.where(odds >= self._hopeless, self._hopeless - softplus(-terms[:, 1]))
        return Scores(combined if self._combines else scores[:, 0], odds.sigmoid())

    def _scores(self, batch: Batch) -> Tensor:
        scores = [batch.members[alias].score.cpu() for alias in self._used]
        if self._pool is not None:
            scores.append(log_odds(_opinions(batch) @ self._pool.cpu(), batch.predictions.cpu()))
        return torch.stack(scores, 1)

    def _terms(self, scores: Tensor) -> Tensor:
        """Return 1 and each standardised score, with long tails and infinities tamed."""
        standard = ((scores - self._centre.cpu()) / self._spread.cpu()).clamp(-1e6, 1e6)
        return pad(_TAME * (standard / _TAME).asinh(), (1, 0), value=1)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        # A stored state without these neither pools nor reorders.
        super().load_state_dict({"pool": None, "hopeless": -torch.inf, **state})


def _of_classes(batch: Batch) -> list[Tensor]:
    """List the members' log-probabilities of the model's classes."""
    given = [one.log_probs for one in batch.members.values() if isinstance(one, ClassScores)]
    return [one for one in given if one.shape == batch.log_probs.shape]


def _opinions(batch: Batch) -> Tensor:
    """Return N x classes x opinions, the model's first."""
    opinions = [one.cpu().double() for one in (batch.log_probs, *_of_classes(batch))]
    return torch.stack(opinions, 2).clamp(min=_FLOOR)


def _fit_pool(opinions: Tensor, predictions: Tensor, right: Tensor) -> Tensor:
    def loss(weights: Tensor) -> Tensor:
        odds = log_odds(opinions @ weights, predictions)
        misfit = binary_cross_entropy_with_logits(odds, right, reduction="sum")
        return (misfit + weights.square().sum() / 2) / len(right)

    return minimise(loss, [0.0] * opinions.shape[2])


def _regress(terms: Tensor, right: Tensor) -> Tensor:
    """Fit a logistic regression, with a weak normal prior on all but the intercept."""

    def loss(weights: Tensor) -> Tensor:
        misfit = binary_cross_entropy_with_logits(terms @ weights, right, reduction="sum")
        return (misfit + weights[1:].square().sum() / 2) / len(right)

    return minimise(loss, [0.0] * terms.shape[1])


def _share_of_wins(ours: Tensor, theirs: Tensor, loss: Tensor, data: FitData) -> float:
    """Return the share of resamples in which our AURC is the lower."""
    rng = np.random.default_rng(data.seed)
    # Folds keep groups whole, so many small ones serve as the units of a resample.
    folds, units = data.folds(min(len(data), _MOST_UNITS)), np.empty(len(data), int)
    for number, rows in enumerate(folds):
        units[rows.numpy()] = number
    pair = [Outcomes(score=score.numpy(), loss=loss.numpy()) for score in (ours, theirs)]
    wins = []
    for _ in range(_RESAMPLES // 20):
        drawn = rng.multinomial(len(folds), np.full(len(folds), 1 / len(folds)), 20)
        counts = drawn.astype(np.int32)[:, units]
        wins.append(pair[0].curves(counts).area < pair[1].curves(counts).area)
    return float(np.mean(wins))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Stack]
