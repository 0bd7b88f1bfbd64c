"""MetaErr: a second network that predicts the errors of the first."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from uqbench import (
    Batch,
    FitData,
    ModelChoice,
    Recipe,
    Scorer,
    Scores,
    Skip,
    StoredModel,
    Supervised,
    hookimpl,
    precise,
)


class MetaErr(Scorer):
    """A second network that learns to tell from the image alone where the model goes wrong.

    A network M trained on the probe images to predict the base model's loss: P(right | x).
    With a binary loss M has two outputs, wrong and right, and the score is their log-odds. With
    any other it regresses minus each standardised part of the loss by MSE, and the score is their
    mean. It scores from the input alone.
    "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks".
    """

    name = "metaerr"
    citation = "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks"
    needs = frozenset({"inputs"})
    fit_needs = frozenset({"loss", "meta_labels"})

    model: ModelChoice = ModelChoice(name="small-cnn")
    training: Recipe = Recipe()

    def fit(self, data: FitData) -> None:
        loss, self._binary = data.gather("loss").float(), data.loss_kind == "binary"
        if loss.min() == loss.max():
            what = "only errors" if loss[0] else "no error"
            what = what if self._binary else "the same loss throughout"
            raise Skip(
                f"the base model has {what} on the probe split, so there is nothing to learn"
            )
        model, parts = self.model.plugin(), None if self._binary else data.gather("meta_labels")
        self._outputs = 2 if parts is None else parts.shape[1]
        self._network = model.network(model.preprocessing(data.images.shape), self._outputs)
        if parts is None:
            objective, targets = Supervised(self._network, cross_entropy), (loss == 0).long()
        else:
            objective = Supervised(self._network, mse_loss)
            targets = (parts.mean(0) - parts) / parts.std(0).clamp(min=1e-12)
        data.trainer.fit(objective, data.images, targets, self.training)

    def score(self, batch: Batch) -> Tensor | Scores:
        output = precise(self._network(batch.inputs))
        if not self._binary:
            return output.mean(1)
        odds = output[:, 1] - output[:, 0]
        return Scores(odds, odds.sigmoid())

    def state_dict(self) -> dict[str, Any]:
        preprocessing = self._network.preprocess.settings.model_dump()
        return {
            "binary": self._binary,
            "outputs": self._outputs,
            "preprocessing": preprocessing,
            **self._network.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._binary = state["binary"]
        self._outputs = state.get("outputs", 2 if self._binary else 1)
        stored = StoredModel.from_state(state, self._outputs)
        device = next(iter(stored.weights.values())).device
        self._network = self.model.plugin().loaded(stored).to(device).eval()


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [MetaErr]
