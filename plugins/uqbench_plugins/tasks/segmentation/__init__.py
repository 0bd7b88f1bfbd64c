"""Semantic segmentation."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from uqbench import (
    Data,
    DataError,
    Fields,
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
)

from ._saved import NAMES, read_saved, read_split

_IGNORED, _WHITE = -1, 255
_MOST_CLASSES = 4096


class Segmentation(Task):
    """The loss is 1 - IoU: its mean over the classes that are in the mask or in the prediction.

    Void pixels count for nothing. An image that has only those has loss 0.
    """

    name = "segmentation"
    loss_kind = "bounded"
    loss_options = ("void", "classes")
    whole_images = True
    large_outputs = True
    defaults = {  # noqa: RUF012
        "model": "unet",
        "scorers": [
            *("random", "pixel-confidence", "pixel-entropy", "pixel-information"),
            *("soft-dice", "metaerr"),
        ],
        "training": {"batch_size": 8},
        "sampler": {"dropout": {"passes": 8}},
        "baseline": "pixel-confidence",
        "headline": ["miou", "mean_loss", "aurc", "eaurc", "risk@50", "pixel_ece"],
    }

    void: int | None = None
    """The label of the pixels to leave out, as negative ones are: 255, but in 0/255 masks none."""
    classes: PositiveInt | None = None
    """By default one more than the highest label of any split."""

    _highest = 0

    @classmethod
    def suits(cls, keys: Collection[str]) -> bool:
        return "masks" in keys and not {"labels", "label"} & set(keys)

    @property
    def rules(self) -> Sequence[Rule]:  # type: ignore[override]
        return (
            Rule("pixel_labels", ("labels",), partial(_without_void, void=self.void)),
            Rule("pixel_probs", ("pixel_logits",), lambda logits: logits.softmax(1)),
            Rule("pixel_predictions", ("pixel_logits", "labels"), _predicted),
            Rule("overlaps", ("pixel_predictions", "pixel_labels"), _overlaps),
            Rule("loss", ("overlaps",), _loss),
        )

    def settle(self, data: Data, model: Model | None, size: tuple[int, int] | None) -> None:
        labelled = {role: split for role, split in data.splits.items() if is_labelled(role)}
        for role, split in labelled.items():
            if split.labels.ndim != len("NHW"):
                raise InputError(
                    f"segmentation needs `masks`, N x H x W, and {role} has none. "
                    "If the file also has labels, set dataset.key=masks"
                )
        found = {
            label
            for split in labelled.values()
            for masks in split.labels.split(16)
            for label in pd.unique(masks.numpy().ravel()).tolist()
        }
        self.void = self.void if self.void is not None or found == {0, _WHITE} else _WHITE
        self._highest = 1 if self.void is None else max(found - {self.void}, default=1)
        self.classes = max(self.classes or len(data.classes), self._highest + 1, 2)
        if self.classes > _MOST_CLASSES:
            raise InputError(f"the masks have the label {self._highest}; is it task.void?")
        for split in labelled.values() if model is None else ():
            self.check(split.saved, data)

    def loss_definition(self) -> dict[str, Any]:
        return {"void": self.void}

    def outputs(self, data: Data) -> int:
        return self.classes or 2

    def objective(self, network: nn.Module) -> Objective:
        return Supervised(network, partial(_criterion, void=self.void))

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and "samples" in output:
            return dict(output)
        return {"pixel_logits": _logits(output)}

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        return {"pixel_logits": samples.log_softmax(2).logsumexp(1) - math.log(samples.shape[1])}

    def check(self, fields: Mapping[str, Tensor], data: Data) -> None:
        width = fields["pixel_logits"].shape[1]
        if self._highest >= width:
            raise DataError(
                f"the masks have the label {self._highest}, but the model only {width} classes. "
                f"If it marks void pixels, add --set task.void={self._highest}"
            )

    def illustrate(self, images: Tensor, fields: Fields) -> Tensor:
        """Put the entropy map below each image: dark is sure, and bright is not."""
        probs = fields["pixel_probs"].cpu()
        entropy = torch.special.entr(probs).sum(1, keepdim=True) / math.log(probs.shape[1])
        heat = interpolate(entropy, images.shape[2:]) * torch.tensor([3.0, 1.5, 0.6]).view(3, 1, 1)
        return torch.cat([images.expand(-1, 3, -1, -1), heat.clamp(0, 1)], 2)

    def column_names(self) -> list[str]:
        return list(NAMES)

    def read(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        return read_saved(tables, known)

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        split = read_split(table, "row", labelled=False)
        if split.saved["pixel_logits"].shape[1] != like["pixel_logits"][0]:
            raise InputError(f"{table.source} is of another model: it has other classes")
        return split, classes


def _logits(output: Any) -> Tensor:
    """Find the logits in a tensor, or in the output of torchvision or Hugging Face."""
    output = output.get("out", output.get("logits")) if isinstance(output, Mapping) else output
    if not isinstance(output, Tensor) or output.ndim != len("NCHW"):
        raise DataError("a segmentation model must return logits, N x classes x H x W")
    # A binary model's single map is the log-odds of class 1.
    return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output


def _without_void(labels: Tensor, void: int | None) -> Tensor:
    if void is None:
        return (labels > 0).long()
    labels = labels.long().clamp(min=_IGNORED)
    return labels.where(labels != void, _IGNORED)


def _at_size_of(logits: Tensor, labels: Tensor) -> Tensor:
    if logits.shape[2:] == labels.shape[1:]:
        return logits
    return torch.as_tensor(interpolate(logits.float(), labels.shape[1:], mode="bilinear"))


def _predicted(logits: Tensor, labels: Tensor) -> Tensor:
    return torch.cat([_at_size_of(one, labels).max(1).indices for one in logits.split(1)])


def _overlaps(predicted: Tensor, labels: Tensor) -> Tensor:
    """Count each class's intersection and union: N x 2 x the classes up to the highest seen."""
    width = int(torch.maximum(predicted.max(), labels.max())) + 1
    counted, true, said = (
        (labels >= 0).flatten(1),
        labels.flatten(1).clamp(min=0),
        predicted.flatten(1),
    )

    def count(classes: Tensor, where: Tensor) -> Tensor:
        return classes.new_zeros(len(classes), width).scatter_add_(1, classes, where.long())

    both = count(true, counted & (true == said))
    return torch.stack([both, count(true, counted) + count(said, counted) - both], 1)


def _loss(overlaps: Tensor) -> Tensor:
    both, either = overlaps.cpu().double().unbind(1)
    return 1 - (both / either).nanmean(1).nan_to_num(1)


def _criterion(output: Any, labels: Tensor, void: int | None) -> Tensor:
    labels = _without_void(labels, void)
    logits = _at_size_of(_logits(output), labels)
    summed = cross_entropy(logits, labels, ignore_index=_IGNORED, reduction="sum")
    return summed / (labels >= 0).sum().clamp(min=1)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Segmentation]
