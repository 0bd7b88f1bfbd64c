"""ConfidNet."""

import copy
from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from uqbench import ArrayImages, Batch, FitData, Objective, Recipe, Scorer, hookimpl

from ._tuning import aurc

_HIDDEN = (400, 400, 400, 400)
_BATCH = 4096


class ConfidNetRecipe(Recipe):
    """Plain Adam at a constant rate."""

    epochs: PositiveInt | None = 30
    lr: PositiveFloat = 1e-4
    weight_decay: NonNegativeFloat = 0
    schedule: Literal["one-cycle", "constant"] = "constant"
    precision: Literal["auto", "float32", "bfloat16"] = "float32"


class ConfidNet(Scorer):
    """A small network on the model's features, which learns how far to trust each prediction.

    The output of a network on the features, whose sigmoid learns the true class's probability.
    Its layers, squared loss and Adam's settings are those of the authors' code. It trains for 30
    epochs and not their 500, and keeps the one with the least AURC on probe. The features are not
    augmented, and the paper's second phase, which tunes a copy of the base model, is left out.
    Corbière et al., "Addressing Failure Prediction by Learning Model Confidence", 2019.
    """

    name = "confidnet"
    citation = "Corbière et al. 2019, arXiv:1910.04851"
    tasks = frozenset({"classification"})
    needs = frozenset({"features"})
    fit_needs = frozenset({"loss"})
    train_needs = frozenset({"features", "probs", "labels"})

    training: ConfidNetRecipe = ConfidNetRecipe()

    def fit(self, data: FitData) -> None:
        features = data.train.gather("features").cpu()
        true = torch.cat([b.probs.gather(1, b.labels[:, None])[:, 0].cpu() for b in data.train])
        objective = _Watched(data.gather("features").cpu(), data.gather("loss").cpu())
        data.trainer.fit(objective, ArrayImages(features[:, :, None, None]), true, self.training)
        objective.keep_if_best()
        self._network = objective.best
        data.notes.append(f"epoch {int(objective.chosen)} of {int(objective.done)} chosen on probe")

    def score(self, batch: Batch) -> Tensor:
        odds: Tensor = self._network(batch.features)
        return odds

    def state_dict(self) -> dict[str, Any]:
        return dict(self._network.state_dict())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        first = state["0.weight"]
        self._network = _network(first.shape[1]).to(first.device)
        self._network.load_state_dict(state)


def _network(width: int) -> nn.Module:
    layers = [(nn.Linear(*sizes), nn.ReLU()) for sizes in pairwise((width, *_HIDDEN))]
    return nn.Sequential(*chain(*layers), nn.Linear(_HIDDEN[-1], 1), nn.Flatten(0))


class _Watched(Objective):
    """The squared loss of a network, and a copy of it from the epoch that ranked the probe best."""

    probe: Tensor
    loss: Tensor
    least: Tensor
    chosen: Tensor
    done: Tensor

    def __init__(self, probe: Tensor, loss: Tensor) -> None:
        super().__init__()
        self.network = _network(probe.shape[1])
        self.best = copy.deepcopy(self.network).requires_grad_(requires_grad=False)
        for name, value in {"probe": probe, "loss": loss}.items():
            self.register_buffer(name, value, persistent=False)
        for name, start in {"least": torch.inf, "chosen": 0, "done": 0}.items():
            self.register_buffer(name, torch.tensor(start))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.network(inputs.flatten(1)).sigmoid(), targets)

    def before_epoch(self, epoch: int, epochs: int) -> None:
        if epoch:
            self.keep_if_best()

    @torch.no_grad()
    def keep_if_best(self) -> None:
        """End an epoch. Of equal ones the last is kept, as where the probe has no error."""
        self.done += 1
        scores = torch.cat([self.network(some) for some in self.probe.split(_BATCH)])
        if (area := self.least.new_tensor(aurc(scores, self.loss))) <= self.least:
            self.best.load_state_dict(self.network.state_dict())
            self.least.copy_(area)
            self.chosen.copy_(self.done)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [ConfidNet]
