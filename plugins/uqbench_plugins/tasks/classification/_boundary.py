"""A binary model that decides at another probability than 0.5."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from uqbench import DataError, InputError, Rule, Split, precise


@dataclass(frozen=True)
class Boundary:
    """Class 1 is predicted from this probability up.

    Scorers see the log-odds less those of the threshold, so whatever measures a distance from
    0.5 then measures it from here. Metrics of the probabilities keep the model's own.
    """

    threshold: float

    @property
    def rules(self) -> tuple[Rule, ...]:
        """What follows from the boundary, ahead of the usual rules."""
        return (
            Rule("predictions", ("logits",), lambda z: (self._beyond(z) >= 0).long()),
            Rule("predictions", ("probs",), lambda p: (p[:, 1] >= self.threshold).long()),
            Rule("log_odds", ("logits",), lambda z: self._beyond(z).abs()),
            Rule("log_odds", ("probs",), lambda p: self._beyond(precise(p).log()).abs()),
            Rule("confidence", ("probs", "log_odds"), lambda _, odds: odds.sigmoid()),
        )

    def moved(self, name: str, value: Any) -> Any:
        """Move one of a scorer's fields, or its own copy of the head or the model."""
        match name:
            case "logits" | "samples":
                return self._shifted(value)
            case "log_probs":
                return self._shifted(value).log_softmax(1)
            case "probs":
                return self._shifted(value.log()).softmax(1)
            case "model":
                value.register_forward_hook(lambda _, __, logits: self._shifted(logits))
            case "head":
                value, bias = copy.deepcopy(value), value.bias
                bias = self._shifted(value.weight.new_zeros(2) if bias is None else bias.detach())
                value.bias = nn.Parameter(bias, requires_grad=False)
        return value

    def require_two(self, fields: Mapping[str, Tensor], source: str) -> None:
        """Refuse outputs that have no probability of class 1."""
        outputs = fields.get("logits", fields.get("probs"))
        if outputs is None:
            raise DataError(f"task.threshold needs logits or probabilities, and {source} has none")
        if outputs.shape[1] != 2:
            raise DataError(
                f"task.threshold is for two classes, and {source} has {outputs.shape[1]} outputs"
            )

    def of_saved(self, split: Split, source: str) -> Split:
        """Drop what was saved or worked out for another boundary."""
        self.require_two(split.saved, source)
        saved = {k: v for k, v in split.saved.items() if k not in {"predictions", "log_odds"}}
        if (stated := split.saved.get("predictions")) is not None:
            name = "logits" if "logits" in saved else "probs"
            values = saved[name].double()
            chance = values.softmax(1)[:, 1] if name == "logits" else values[:, 1]
            # The file's probabilities may be rounded.
            sides = (self.threshold, 1 / 2)
            if all(((stated != (chance >= t)) & (abs(chance - t) > 0.005)).any() for t in sides):
                raise InputError(
                    f"the predictions in {source} follow neither task.threshold="
                    f"{self.threshold:g} nor 0.5; correct the threshold, or remove that column"
                )
        return replace(split, saved=saved)

    @property
    def _logit(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def _beyond(self, logits: Tensor) -> Tensor:
        logits = precise(logits)
        return logits[:, 1] - logits[:, 0] - self._logit

    def _shifted(self, logits: Tensor) -> Tensor:
        return logits + logits.new_tensor([self._logit / 2, -self._logit / 2])


@dataclass(frozen=True)
class RulesAtBoundary:
    """A task's `rules`, led by those of its `threshold` if it has one.

    They are made on each use, since a task is pickled for workers and a lambda cannot be.
    """

    usual: tuple[Rule, ...]

    def __get__(self, task: Any, _: type) -> tuple[Rule, ...]:
        unmoved = task is None or task.threshold is None
        return self.usual if unmoved else (*Boundary(task.threshold).rules, *self.usual)
