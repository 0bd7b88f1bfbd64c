"""ODIN."""

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy

from uqbench import Batch, Scorer, hookimpl, log_odds, precise


class Odin(Scorer):
    """The model's confidence, softened, after the image is nudged in the way that raises it.

    Softmax response at temperature T, after moving each pixel by `epsilon` to raise it.
    The defaults are the paper's, which tunes them on OOD data; nothing is tuned here. Liang, Li
    and Srikant, "Enhancing the Reliability of Out-of-distribution Image Detection in Neural
    Networks", 2018.
    """

    name = "odin"
    citation = "Liang, Li and Srikant 2018, arXiv:1706.02690"
    needs = frozenset({"inputs", "model"})
    model_passes = 3  # Forward, backward and forward again.

    temperature: PositiveFloat = 1000.0
    epsilon: NonNegativeFloat = 0.0014

    def score(self, batch: Batch) -> Tensor:
        inputs = batch.inputs.requires_grad_()
        with torch.enable_grad():
            logits = batch.model(inputs) / self.temperature
            loss = cross_entropy(logits, logits.argmax(1), reduction="sum")
            (gradient,) = torch.autograd.grad(loss, inputs)
        logits = precise(batch.model(inputs - self.epsilon * gradient.sign())) / self.temperature
        return log_odds(logits, logits.argmax(1))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Odin]
