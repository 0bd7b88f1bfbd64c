"""A second classifier, whose opinion is fused with the base model's."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, pad

from uqbench import (
    Batch,
    ClassScores,
    FitData,
    Images,
    Objective,
    Scorer,
    Scores,
    Skip,
    hookimpl,
    log_odds,
    precise,
)

from ._familiarity import REMEMBERED, Familiarity
from ._logistic import minimise
from ._perturbed import Perturbed
from ._student import Opinion, Student, smoothed_loss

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

    The weights hold for inputs like the probe's. The further an input's features are from those,
    the more the weights move to (a0, 0, 0), which only calibrates the base model.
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
        ask = self._learn(data, targets[:, None], width, others, more)
        opinions = [ask(number, rows) for number, rows in enumerate(folds)]
        self._known = [
            Familiarity.fit(ask(number, _some_of(others[number])).features, opinion.features)
            for number, opinion in enumerate(opinions)
        ]
        order = torch.cat(folds).argsort()
        held_out = torch.cat([opinion.logits for opinion in opinions])[order]
        familiar = torch.cat(self._familiarities(opinions))[order]

        said = torch.cat([self._said(batch).cpu() for batch in data])
        predictions = data.gather("predictions").cpu()
        terms = _terms(said, held_out, predictions)
        self._weights = _fit(terms, labels)
        self._alone = pad(_fit(terms[..., :1], labels), (0, 2))
        fused = self._fused(terms, familiar)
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
        opinions = self._opinions(batch.inputs)
        logits = torch.stack([opinion.logits for opinion in opinions]).mean(0)
        familiar = torch.stack(self._familiarities(opinions) or [torch.ones(len(batch))]).mean(0)
        fused = self._fused(_terms(self._said(batch).cpu(), logits, predictions), familiar)
        odds = log_odds(fused, predictions).masked_fill(beyond, _FLOOR)
        return ClassScores(odds, odds.sigmoid(), fused.log_softmax(1))

    def _objective(self, network: nn.Module) -> Objective:
        return super()._objective(network) if self.backbone else Perturbed(network, smoothed_loss)

    def _familiarities(self, opinions: Sequence[Opinion]) -> list[Tensor]:
        return [known.of(opinions[number].features) for number, known in enumerate(self._known)]

    def _fused(self, terms: Tensor, familiar: Tensor) -> Tensor:
        weights = self._alone.lerp(self._weights, precise(familiar)[:, None])
        return (terms * weights[:, None]).sum(2)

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
        state = {"weights": self._weights.tolist(), "alone": self._alone.tolist()}
        for number, known in enumerate(self._known):
            state |= {f"known.{number}.{name}": part for name, part in known._asdict().items()}
        return super().state_dict() | state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self._weights = torch.tensor(state["weights"], dtype=torch.float64)
        # A stored state without these uses its weights on every input.
        self._alone = torch.tensor(state.get("alone", state["weights"]), dtype=torch.float64)
        self._known = [
            Familiarity(*(state[f"known.{number}.{name}"] for name in Familiarity._fields))
            for number in range(state["count"] if "alone" in state else 0)
        ]


def _some_of(rows: Tensor) -> Tensor:
    return rows[torch.randperm(len(rows))[:REMEMBERED]]


def _terms(said: Tensor, opinion: Tensor, predictions: Tensor) -> Tensor:
    """Return N x classes x 3: what the weights a, b and c multiply."""
    chosen = one_hot(predictions, said.shape[1])
    return torch.stack([precise(said), precise(opinion), chosen.double()], 2)


def _fit(terms: Tensor, labels: Tensor) -> Tensor:
    prior = _PRIOR[: terms.shape[2]]

    def loss(weights: Tensor) -> Tensor:
        pull = (weights - weights.new_tensor(prior)).square().sum() / 2
        return (cross_entropy(terms @ weights, labels, reduction="sum") + pull) / len(labels)

    return minimise(loss, prior)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [SecondOpinion]
