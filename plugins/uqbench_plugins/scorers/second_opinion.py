"""A second classifier, whose opinion is fused with the base model's."""

from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot, pad

from uqbench import (
    Batch,
    ClassScores,
    FitData,
    Images,
    Scorer,
    Scores,
    Skip,
    hookimpl,
    log_odds,
    precise,
)

from ._logistic import minimise
from ._student import Student

_FLOOR = -30.0
_PRIOR = (1.0, 0.0, 0.0)
"""The weights that few samples are pulled to: the base model alone."""


class SecondOpinion(Student):
    """The probability of the predicted class under softmax(a log p_base + b z + c [predicted]).

    z is the mean of the logits of `folds` classifiers, each trained on train and on all of the
    probe but one fold. The weights are fitted on those held-out folds. From scratch, a train split
    that is larger than the probe trains just one classifier, and all of the probe is held out.
    p_base is as much as the base model tells: its probabilities, its confidence, or only its
    label. It is never read on train, which the base model has seen.
    """

    name = "second-opinion"
    needs = frozenset({"inputs", "predictions"})
    wants = frozenset({"log_probs", "log_odds"})
    fit_needs = frozenset({"labels"})
    needs_train = False

    folds: Annotated[int, Field(ge=2, le=20)] = 3
    max_train: NonNegativeInt = 20_000
    """The most images of train to learn from, drawn at random. With 0 it learns on probe alone."""

    @property
    def train_needs(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({"inputs", "labels"} if self.max_train else ())

    def fit(self, data: FitData) -> None:
        labels = data.gather("labels").cpu()
        more, known = self._draw(data.train) if data.has_train else (None, labels[:0])
        targets = torch.cat([labels, known])
        widths = [batch.log_probs.shape[1] for batch in data if "log_probs" in batch][:1]
        width = max(2, *widths, int(targets.max()) + 1, int(data.gather("predictions").max()) + 1)
        if len(labels.unique()) == 1:
            raise Skip("the probe split has only one class")
        probe, train = torch.arange(len(targets)).split([len(labels), len(known)])
        # Heads are cheap, but each fold of a whole network would take as long again.
        enough = len(train) > len(probe) and not self.backbone and torch.isin(labels, known).all()
        folds = [probe] if enough else data.folds(self.folds)
        others = [torch.cat([*folds[:n], *folds[n + 1 :], train]) for n in range(len(folds))]
        logits = self._learn(data, targets[:, None], width, others, more)
        held_out = torch.cat([logits(n, rows).cpu() for n, rows in enumerate(folds)])
        held_out = held_out[torch.cat(folds).argsort()]

        said = torch.cat([self._said(batch).cpu() for batch in data])
        predictions = data.gather("predictions").cpu()

        def loss(weights: Tensor) -> Tensor:
            fused = _fused(weights, said, held_out, predictions)
            pull = (weights - weights.new_tensor(_PRIOR)).square().sum() / 2
            return (cross_entropy(fused, labels, reduction="sum") + pull) / len(labels)

        self._weights = minimise(loss, _PRIOR)
        fused = _fused(self._weights, said, held_out, predictions)
        odds = log_odds(fused, predictions)
        data.keep_held_out(ClassScores(odds, odds.sigmoid(), fused.log_softmax(1)))
        accuracy = (held_out.argmax(1) == labels).double().mean()
        data.notes.append(f"its own accuracy on held-out probe folds is {accuracy:.1%}")

    def _draw(self, train: FitData) -> tuple[Images, Tensor]:
        """Draw the same images in every seed, so that the cache has a backbone's features."""
        order = torch.randperm(len(train), generator=torch.Generator().manual_seed(0))
        rows = order[: self.max_train].sort().values
        train.notes.append(f"learnt from {len(rows):,} of the {len(train):,} images of train")
        return train.images.take(rows), train.gather("labels").cpu()[rows]

    def score(self, batch: Batch) -> Scores:
        # A black box may name a class that the probe never showed.
        beyond = batch.predictions.cpu() >= self._width
        predictions = batch.predictions.cpu().masked_fill(beyond, 0)
        opinion, said = self._logits(batch.inputs).cpu(), self._said(batch).cpu()
        fused = _fused(self._weights, said, opinion, predictions)
        odds = log_odds(fused, predictions).masked_fill(beyond, _FLOOR)
        return ClassScores(odds, odds.sigmoid(), fused.log_softmax(1))

    def _said(self, batch: Batch) -> Tensor:
        """Return the base model's evidence for each class, relative to its likeliest."""
        if "log_probs" in batch:
            known = batch.log_probs[:, : self._width].clamp(min=_FLOOR)
            return pad(known, (0, self._width - known.shape[1]), value=_FLOOR)
        chosen = one_hot(batch.predictions.clamp(max=self._width - 1), self._width).float()
        if "log_odds" in batch:
            return chosen * batch.log_odds.clamp(_FLOOR, -_FLOOR).to(chosen)[:, None]
        return chosen

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"weights": self._weights.tolist()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._weights = torch.tensor(state["weights"], dtype=torch.float64)


def _fused(weights: Tensor, said: Tensor, opinion: Tensor, predictions: Tensor) -> Tensor:
    fused = weights[0] * precise(said) + weights[1] * precise(opinion)
    return fused.scatter_add(1, predictions[:, None], weights[2].expand(len(fused), 1))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [SecondOpinion]
