"""Single-label classification."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from uqbench import Data, DataError, Objective, Rule, Supervised, Task, hookimpl, log_odds, precise

_STANDARD_ERRORS = 3


class Classification(Task):
    """One label per image. The loss is 1 for a wrong prediction and 0 for a right one."""

    name = "classification"
    loss_kind = "binary"
    rules = (
        Rule("predictions", ("logits",), lambda logits: logits.argmax(1)),
        Rule("predictions", ("probs",), lambda probs: probs.argmax(1)),
        Rule("loss", ("predictions", "labels"), lambda found, true: (found != true).float()),
        Rule("probs", ("logits",), lambda logits: logits.softmax(1)),
        Rule("log_probs", ("logits",), lambda logits: logits.log_softmax(1)),
        Rule("log_probs", ("probs",), torch.log),
        Rule("log_odds", ("logits", "predictions"), log_odds),
        Rule("log_odds", ("probs", "predictions"), lambda p, c: log_odds(precise(p).log(), c)),
        Rule("log_odds", ("confidence",), lambda confidence: precise(confidence).logit()),
        Rule("confidence", ("logits", "log_odds"), lambda _, odds: odds.sigmoid()),
        Rule(
            "confidence",
            ("probs", "predictions"),
            lambda p, c: precise(p.gather(1, c[:, None])[:, 0]),
        ),
    )

    def outputs(self, data: Data) -> int:
        highest = max((int(split.labels.max()) for split in data.splits.values()), default=1)
        return max(len(data.classes), highest + 1, 2)

    def objective(self, network: nn.Module) -> Objective:
        return Supervised(network, _cross_entropy)

    def reduce(self, output: Any) -> dict[str, Tensor]:
        return {"logits": _logits(output)}

    def check(self, fields: Mapping[str, Tensor], data: Data) -> None:
        width = fields["logits"].shape[1]
        for split in data.splits.values():
            if (outside := (split.labels < 0) | (split.labels >= width)).any():
                row = int(outside.int().argmax())
                raise DataError(
                    f"{split.ids[row]} has label {int(split.labels[row])}, but the model's "
                    f"{width} outputs are classes 0 to {width - 1}"
                )

    def review(self, loss: Tensor, data: Data) -> list[str]:
        chance = 1 / max(2, len(data.splits["test"].labels.unique()))
        accuracy = 1 - float(loss.mean())
        margin = _STANDARD_ERRORS * math.sqrt(chance * (1 - chance) / len(loss))
        if accuracy > min(max(chance + margin, 1.2 * chance), (1 + chance) / 2):
            return []
        return [
            f"Accuracy is {accuracy:.1%}, near chance ({chance:.1%}). Likely causes: the classes "
            "are numbered unlike the model's, or from 1; the size, mean or std differ "
            "from those in training; or the weights are not the trained ones."
        ]


def _logits(output: Any) -> Tensor:
    """Find the logits in a tensor, a Hugging Face output, or a tuple with auxiliary outputs."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor) or math.prod(output.shape[2:]) != 1:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise DataError(f"a classifier must return logits, N x classes, but this one gave {found}")
    logits = output.reshape(len(output), -1)
    # A binary model's single output is the log-odds of class 1.
    return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def _cross_entropy(output: Any, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(_logits(output), labels)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Classification]
