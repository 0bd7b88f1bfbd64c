"""Single-label classification."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from uqbench import (
    Data,
    DataError,
    InputError,
    Model,
    Objective,
    Rule,
    Split,
    Supervised,
    Table,
    Task,
    hookimpl,
    is_labelled,
    log_odds,
    plain_name,
    precise,
)

from ._class_map import apply_class_map, require_one_order
from ._columns import NAMES
from ._inputs import read_inputs
from ._names import all_numbers, lookup
from ._saved import read_saved
from ._soft_labels import add_soft_labels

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

    class_map: Any = None
    """Ties class names to a supplied model's outputs: a table, a list, a file or an order."""
    classes: list[str | int] | None = None
    """The name of each output in saved predictions."""
    label_offset: int | None = None
    """Added to the labels of saved predictions: -1 if they count from 1 and the outputs from 0."""
    soft_labels: Any = None
    """A file or table with votes or a distribution for each test sample."""
    output: Literal["logits", "probs"] | None = None
    """What the model returns. Unset, it is logits, and what looks otherwise is refused."""

    def enrich(self, data: Data) -> Data:
        return data if self.soft_labels is None else add_soft_labels(data, self.soft_labels)

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        # The softmax of these is the mean probability, and their energy the mean energy.
        energies = samples.logsumexp(-1, keepdim=True)
        mean = (samples - energies).logsumexp(1) - math.log(samples.shape[1])
        return {"logits": mean + energies.mean(1)}

    def column_names(self) -> list[str]:
        roles = sorted(self.columns, key=lambda role: role != "labels")
        chosen = [plain_name(self.columns[role]) for role in roles]
        return [*chosen, *(name for names in NAMES.values() for name in names)]

    def read(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        classes = [str(name) for name in self.classes or ()]
        return read_saved(tables, known, self.columns, classes, self.label_offset)

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        return read_inputs(table, self.columns, classes, like)

    def prepare(self, data: Data, model: Model | None) -> Data:
        if any(
            one.labels.ndim > 1 or one.labels.is_floating_point() for one in data.splits.values()
        ):
            raise InputError(
                "classification needs one class for each image, under the name `labels`"
            )
        if self.class_map is not None:
            return apply_class_map(data, self.class_map)
        if model is not None and model.supplied and data.classes:
            names = model.class_names()
            found = dict(zip(data.classes, lookup(data.classes, names), strict=True))
            unknown = [name for name, output in found.items() if output < 0]
            if not unknown:
                return apply_class_map(data, found)
            if len(unknown) < len(found) and not data.labels_are_outputs and not all_numbers(found):
                raise InputError(
                    f"the model names its classes, but none of them {unknown[0]!r}; "
                    "say which output each class is with --class-map"
                )
            require_one_order(data)
        return data

    def outputs(self, data: Data) -> int:
        highest = max((int(split.labels.max()) for split in data.splits.values()), default=1)
        return max(len(data.classes), highest + 1, 2)

    def objective(self, network: nn.Module) -> Objective:
        return Supervised(network, partial(_cross_entropy, given=self.output))

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and "samples" in output:
            return {"logits": output["logits"], "samples": output["samples"]}
        values = _class_values(output)
        if self.output == "probs" and ((values < 0) | (values > 1)).any():
            raise DataError("task.output is probs, but the model's outputs are not all in [0, 1]")
        return {"logits": _logits(values, self.output)}

    def check(self, fields: Mapping[str, Tensor], data: Data) -> None:
        logits = fields["samples"][:, 0] if "samples" in fields else fields["logits"]
        width = logits.shape[1]
        if self.output is None and _look_like_probabilities(logits):
            raise DataError(
                "the model's outputs look like probabilities, and a second softmax would distort "
                "them; say what they are with --set task.output=probs or task.output=logits"
            )
        if not data.labels_are_outputs and width != len(data.classes):
            raise DataError(
                f"the model has {width} outputs but the data {len(data.classes)} classes; "
                "say which output each class is with --class-map"
            )
        for role, split in data.splits.items():
            outside = (split.labels < 0) | (split.labels >= width)
            if is_labelled(role) and outside.any():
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


def _look_like_probabilities(logits: Tensor) -> bool:
    if not ((logits >= 0) & (logits <= 1)).all():
        return False
    single = logits.shape[1] == 2 and not logits[:, 0].any()
    return bool(single and len(logits) > 1) or bool(((logits.sum(1) - 1).abs() < 1e-2).all())


def _class_values(output: Any) -> Tensor:
    """Find the values in a tensor, a Hugging Face output, or a tuple with auxiliary outputs."""
    if isinstance(output, Mapping):
        output = output.get("logits")
    elif isinstance(output, tuple | list):
        output = output[0]
    if not isinstance(output, Tensor) or math.prod(output.shape[2:]) != 1:
        found = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise DataError(f"a classifier must return logits, N x classes, but this one gave {found}")
    return output.reshape(len(output), -1)


def _logits(values: Tensor, given: str | None) -> Tensor:
    if given == "probs":
        probs = torch.cat([1 - values, values], 1) if values.shape[1] == 1 else values
        return probs.float().clamp(min=torch.finfo().tiny).log()
    # A binary model's single output is the log-odds of class 1.
    return nn.functional.pad(values, (1, 0)) if values.shape[1] == 1 else values


def _cross_entropy(output: Any, labels: Tensor, given: str | None) -> Tensor:
    return nn.functional.cross_entropy(_logits(_class_values(output), given), labels)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Classification]
