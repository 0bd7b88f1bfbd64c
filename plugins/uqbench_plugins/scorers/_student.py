"""What scorers share that train classifiers of their own on class labels."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from uqbench import (
    ArrayImages,
    FitData,
    FrozenFeatures,
    Images,
    ModelChoice,
    Network,
    Objective,
    Recipe,
    Scorer,
    Shape,
    Skip,
    StoredModel,
    Supervised,
)

_EPOCHS = 15
_FEWEST_STEPS = 300
_HIDDEN = 512
_SMOOTHING = 0.1
_BATCH = 256


def smoothed_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Average the cross-entropy of N x (heads * classes) logits against N x heads labels."""
    by_head = logits.reshape(targets.numel(), -1)
    return nn.functional.cross_entropy(by_head, targets.flatten(), label_smoothing=_SMOOTHING)


class Opinion(NamedTuple):
    """What one network makes of some images."""

    logits: Tensor
    features: Tensor


class StudentRecipe(Recipe):
    """What is None follows from the images' size and number, and from any backbone."""

    batch_size: Annotated[int, Field(ge=2)] | None = None  # type: ignore[assignment]
    lr: PositiveFloat | None = None  # type: ignore[assignment]
    shift: NonNegativeInt | None = None  # type: ignore[assignment]
    weight_decay: NonNegativeFloat = 0.1


class Student(Scorer):
    """Trains `model` from scratch, or a small head on the frozen features of a `backbone`."""

    tasks = frozenset({"classification"})
    model: ModelChoice = ModelChoice(name="pool-cnn")
    backbone: ModelChoice | None = None
    """A pretrained network, such as `hf:facebook/dinov2-small`. It takes the place of `model`."""
    training: StudentRecipe = StudentRecipe()

    _encoder: FrozenFeatures | None = None

    def _learn(
        self,
        data: FitData,
        targets: Tensor,
        width: int,
        parts: Sequence[Tensor],
        more: Images | None = None,
    ) -> Callable[[int, Tensor], Opinion]:
        """Train a network on each of `parts`. Return what gives one's opinion of some rows.

        The rows of `parts` and `targets` run through the probe, and then through `more`.
        """
        if data.loss_kind != "binary" or targets.is_floating_point():
            raise Skip("it needs one class label for each image")
        images, device = data.images, data.trainer.device
        self._width, self._networks = width, nn.ModuleList()
        if self.backbone:
            backbone = self.backbone.plugin()
            encoder = backbone.encoder(backbone.preprocessing(images.shape))
            self._encoder = data.trainer.frozen(encoder, self.training.precision)
            features = [self._encoder(batch.inputs).cpu() for batch in data]
            others = more.batches(torch.arange(len(more)), _BATCH, device) if more else ()
            features += [self._encoder(inputs).cpu() for inputs in others]
            images = ArrayImages(torch.cat(features)[:, :, None, None])
        elif more:
            images = images.joined(more)
        for rows in parts:
            network = self._new(images.shape)
            recipe = self._recipe(images, len(rows))
            objective = self._objective(network)
            data.trainer.fit(objective, images.take(rows), targets.cpu()[rows], recipe)
            self._networks.append(network)

        @torch.no_grad()
        def opinion(number: int, rows: Tensor) -> Opinion:
            batches = images.batches(rows, _BATCH, device)
            pieces = [_opinion(self._networks[number], batch) for batch in batches]
            return Opinion(*map(torch.cat, zip(*pieces, strict=True)))

        return opinion

    def _objective(self, network: nn.Module) -> Objective:
        return Supervised(network, smoothed_loss)

    def _opinions(self, inputs: Tensor) -> list[Opinion]:
        inputs = self._encoder(inputs) if self._encoder else inputs
        return [_opinion(network, inputs) for network in self._networks]

    def _logits(self, inputs: Tensor) -> Tensor:
        """Return the mean logits of the networks."""
        return torch.stack([one.logits for one in self._opinions(inputs)]).mean(0)

    def _new(self, shape: Shape) -> nn.Module:
        if self.backbone:
            return _head(shape.channels, self._width)
        model = self.model.plugin()
        return model.network(model.preprocessing(shape), self._width)

    def _recipe(self, images: Images, count: int) -> Recipe:
        usual = (
            {"batch_size": 256, "lr": 0.002} if self.backbone else {"batch_size": 64, "lr": 0.01}
        )
        given = usual | self.training.model_dump(exclude_none=True)
        steps = max(1, count // int(given["batch_size"]))
        usual = {"epochs": max(_EPOCHS, -(-_FEWEST_STEPS // steps))}
        usual["shift"] = min(images.shape[1:]) // 16
        return Recipe.model_validate(usual | given)

    def state_dict(self) -> dict[str, Any]:
        first: Any = self._encoder.network if self._encoder else self._networks[0]
        state = {"width": self._width, "preprocessing": first.preprocess.settings.model_dump()}
        state |= {"count": len(self._networks), **self._networks.state_dict(prefix="networks.")}
        if self._encoder:
            state |= {"precision": self._encoder.precision, **first.state_dict(prefix="encoder.")}
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self._width, self._networks = state["width"], nn.ModuleList()
        device = next(iter(under("networks.").values())).device
        for number in range(state["count"]):
            if self.backbone:
                weights = under(f"networks.{number}.")
                self._networks.append(_head(len(weights["1.running_mean"]), self._width))
                self._networks[-1].load_state_dict(weights)
            else:
                stored = StoredModel.from_state(state, self._width, f"networks.{number}.")
                self._networks.append(self.model.plugin().loaded(stored))
        self._networks.to(device).eval()
        if self.backbone:
            stored = StoredModel.from_state(state, self._width, "encoder.")
            encoder = self.backbone.plugin().encoder(stored.preprocessing, stored.weights)
            self._encoder = FrozenFeatures(encoder.to(device).eval(), state["precision"])


def _opinion(network: nn.Module, inputs: Tensor) -> Opinion:
    """Run a head on a backbone's features, or a whole network on images."""
    if not isinstance(network, Network):
        return Opinion(network(inputs).cpu(), inputs.flatten(1).cpu())
    with network.tapped() as tap:
        logits = network(inputs)
    return Opinion(
        logits.cpu(), (logits if tap.features is None else tap.features).flatten(1).cpu()
    )


def _head(features: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        *(nn.Flatten(), nn.BatchNorm1d(features, affine=False), nn.Dropout(0.2)),
        *(nn.Linear(features, _HIDDEN), nn.GELU(), nn.Dropout(0.2), nn.Linear(_HIDDEN, outputs)),
    )
