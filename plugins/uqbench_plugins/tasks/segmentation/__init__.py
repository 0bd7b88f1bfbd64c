"""Semantic segmentation."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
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

_IGNORED = -1
_MOST_CLASSES = 4096


class Segmentation(Task):
    """The loss is 1 - IoU: its mean over the classes that are in the mask or in the prediction.

    Void pixels count for nothing. An image that has only those has loss 0.
    """

    name = "segmentation"
    loss_kind = "bounded"
    loss_options = ("void",)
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

    void: int = 255
    """The label of the pixels to leave out."""

    @classmethod
    def suits(cls, keys: Collection[str]) -> bool:
        return "masks" in keys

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
        for role, split in data.splits.items():
            if is_labelled(role) and split.labels.ndim != len("NHW"):
                raise InputError(f"segmentation needs `masks`, N x H x W, and {role} has none")
        if self.outputs(data) > _MOST_CLASSES:
            raise InputError(
                f"the masks have labels above {_MOST_CLASSES}; is one of them task.void?"
            )

    def outputs(self, data: Data) -> int:
        masks = (mask for split in data.splits.values() for mask in split.labels.split(64))
        highest = max((int(_without_void(mask, self.void).max()) for mask in masks), default=1)
        return max(len(data.classes), highest + 1, 2)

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
        labelled = {role: split for role, split in data.splits.items() if is_labelled(role)}
        if (needed := self.outputs(replace(data, splits=labelled, classes=()))) > width:
            raise DataError(
                f"the masks have the label {needed - 1}, but the model only {width} classes. "
                f"If it marks void pixels, add --set task.void={needed - 1}"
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
        data = read_saved(tables, known)
        for split in data.splits.values():
            self.check(split.saved, data)
        return data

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


def _without_void(labels: Tensor, void: int) -> Tensor:
    labels = labels.long()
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


def _criterion(output: Any, labels: Tensor, void: int) -> Tensor:
    labels = _without_void(labels, void)
    logits = _at_size_of(_logits(output), labels)
    summed = cross_entropy(logits, labels, ignore_index=_IGNORED, reduction="sum")
    return summed / (labels >= 0).sum().clamp(min=1)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Segmentation]
