"""Semantic segmentation."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

from uqbench import (
    Data,
    DataError,
    Excerpt,
    Fields,
    Misreading,
    ModelFacts,
    Objective,
    Rule,
    Split,
    Supervised,
    Table,
    Task,
    hookimpl,
)

from ..._shared.masks import WHITE
from ._agreement import Agreement, on_grid
from ._iou import at_size_of, iou_loss, overlaps, predicted, resized
from ._labels import IGNORED
from ._mask_options import MaskOptions
from ._numbering import SKILLED, Numbering
from ._outputs import (
    Layout,
    Output,
    OutputReading,
    apparent_output,
    as_returned,
    maps_in,
    not_logits,
    which_part,
)
from ._palette import require_own_order
from ._review import PARTS, best_part, grid_excerpt, never_predicted, other_layouts, other_outputs
from ._saved import NAMES, SavedReader
from ._sets import classes_per_pixel, missed_pixels

_MODEL = "the model's output"


class Segmentation(MaskOptions):
    """The loss is 1 - IoU: its mean over the classes that are in the mask or in the prediction.

    Void pixels count for nothing. An image that has only those has loss 0.
    """

    name = "segmentation"
    loss_kind = "bounded"
    label_options = ("void", "label_offset", "threshold")
    loss_options = (*label_options, "classes", "output", "output_key", "layout")
    whole_images = True
    large_outputs = True
    excerpt_rows = 128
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

    output: Output | None = None
    """What the maps hold: by default logits, or what the name of a saved column says."""
    layout: Layout | None = None
    """The order of their axes, by default NCHW."""

    _size: tuple[int, int] | None = None
    """Of the model's input. It stays unset in a bundle or a gate, whose reading is fixed."""
    _supplied = _compares_parts = False
    _part_keys: Sequence[object] = ()

    @classmethod
    def suits(cls, keys: Collection[str]) -> bool:
        return "masks" in keys and not {"labels", "label"} & set(keys)

    @property
    def rules(self) -> Sequence[Rule]:  # type: ignore[override]
        count = partial(overlaps, classes=self.class_count)
        return (
            Rule("pixel_labels", ("labels",), self.label_reading),
            Rule("pixel_probs", ("pixel_logits",), lambda logits: logits.softmax(1)),
            Rule("pixel_predictions", ("pixel_logits", "labels"), predicted),
            Rule("pixel_predictions", ("predicted_masks", "labels"), resized),
            Rule("overlaps", ("pixel_predictions", "pixel_labels", "pixel_logits"), count),
            Rule("overlaps", ("pixel_predictions", "pixel_labels"), count),
            Rule("loss", ("overlaps",), iou_loss),
            Rule("set_loss", ("sets", "pixel_labels"), missed_pixels),
            Rule("set_size", ("sets",), classes_per_pixel),
        )

    def infer_options(
        self, data: Data, model: ModelFacts | None, size: tuple[int, int] | None
    ) -> None:
        super().infer_options(data, model, size)
        self._size, self._supplied = size, model is None or model.supplied
        self._compares_parts = model is not None and model.supplied and not model.sampled
        if (logits := data.splits["test"].saved.get("pixel_logits")) is not None:
            self.require_listed(logits.shape[1])

    def objective(self, network: nn.Module) -> Objective:
        numbers = self.label_reading.numbers(self._found) if self._found else {}
        return Supervised(network, partial(self._criterion, max(numbers.values(), default=0)))

    def _criterion(self, highest: int, output: Any, masks: Tensor) -> Tensor:
        labels = self.label_reading(masks)
        logits = at_size_of(self.primary(output), labels)
        if highest >= logits.shape[1]:
            raise DataError(
                f"the masks have class {highest}, but the model has {logits.shape[1]} outputs; "
                "give it one for each class"
            )
        # On CUDA, the loss's own sum over pixels is taken in an order that varies.
        losses = cross_entropy(logits, labels, ignore_index=IGNORED, reduction="none")
        return losses.sum() / (labels >= 0).sum().clamp(min=1)

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and {"pixel_logits", "samples"} <= output.keys():
            return dict(output)
        reading, maps = OutputReading(self.output, self.layout), maps_in(self.chosen_output(output))
        if len(maps) == 1:
            (only,) = maps.values()
            if self._size and (fault := reading.other_layout(only, self._size)):
                raise fault.refusal(_MODEL)
            return {"pixel_logits": reading(only, _MODEL)}
        if self.output_key is not None:
            raise DataError(f"the part {self.output_key} of {_MODEL} has parts of its own")

        def misfit(key: object) -> tuple[int, int]:
            _, classes, height, width = reading.arranged(maps[key]).shape
            return abs(max(classes, 2) - self.class_count), -height * width

        self._part_keys = keys = sorted(maps, key=misfit)
        if not self._compares_parts:
            raise which_part(keys[0], keys).refusal(_MODEL)
        # The run is refused once the masks have shown which part to advise.
        parts = [OutputReading(layout=self.layout)(maps[key], _MODEL) for key in keys]
        said = torch.stack([on_grid(part).max(1).indices for part in parts], 1)
        return {"pixel_logits": parts[0], PARTS: said}

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        return {"pixel_logits": samples.log_softmax(2).logsumexp(1) - math.log(samples.shape[1])}

    def check_outputs(self, fields: Mapping[str, Tensor], data: Data) -> None:
        if self._size is None or PARTS in fields:
            return
        logits = fields["samples"][:, 0] if "samples" in fields else fields["pixel_logits"]
        if self.output is None and (kind := apparent_output(as_returned(logits))):
            raise not_logits(kind).refusal(_MODEL)
        self.require_listed(logits.shape[1])

    def excerpt(self, fields: Fields, *, labelled: bool) -> dict[str, Tensor]:
        return grid_excerpt(fields) if labelled else {}

    def misreadings(self, excerpt: Excerpt) -> Iterator[Misreading]:
        kept, reading = excerpt.fields, self.label_reading
        said, true, hard = kept["said"], reading(kept["masks"]), "shape" not in kept
        if PARTS in kept:
            yield best_part(kept, true, self._part_keys)
        if not hard and self.output is None:
            yield from other_outputs(kept, true)
        classes = self.class_count if hard else int(kept["shape"][0, 0])
        timid = not hard and bool(kept["margin"].mean() < 1 - 1 / classes)
        numbering = Numbering(said, kept["masks"], reading, self._found, classes, timid)
        if not numbering.fits(reading):
            yield numbering.proved()
        if self._supplied and not (self._void_given or reading.classes):
            yield from numbering.white_is_a_class()
        if hard and not (self._void_given or self._classes_given or reading.threshold):
            self._refuse_unpredicted(never_predicted(kept, true))
        if self._supplied:
            listed = {"classes": self.classes} if reading.classes else {}
            better = [one._replace(as_read=listed or one.as_read) for one in numbering.better()]
            yield from better
            told = listed or self.label_offset is not None
            if not (better or told) and Agreement(said, true).kappa < SKILLED:
                require_own_order(self.palette)
        if self._supplied and self.layout is None:
            yield from other_layouts(kept, true)

    def _refuse_unpredicted(self, number: int | None) -> None:
        """Predicted masks do not say how many classes their model has."""
        if number is not None:
            label = number - (self.label_offset or 0)
            void = {"void": [label, WHITE] if WHITE in self._found else label}
            cause = f"{label}, which is never predicted, marks void pixels"
            raise Misreading(cause, void, {"classes": self.class_count}).refusal("the masks")

    def against_chance(self, excerpt: Excerpt) -> tuple[Tensor, Tensor] | None:
        kept = excerpt.fields
        return Agreement(kept["said"], self.label_reading(kept["masks"])).against_chance()

    def illustrate(self, images: Tensor, fields: Fields) -> Tensor:
        """Put the entropy map below each image: dark is sure, and bright is not."""
        if "pixel_probs" not in fields:
            return images
        probs = fields["pixel_probs"].cpu()
        entropy = torch.special.entr(probs).sum(1, keepdim=True) / math.log(probs.shape[1])
        heat = interpolate(entropy, images.shape[2:]) * torch.tensor([3.0, 1.5, 0.6]).view(3, 1, 1)
        return torch.cat([images.expand(-1, 3, -1, -1), heat.clamp(0, 1)], 2)

    def column_names(self) -> list[str]:
        chosen = [Table.plain_name(self.columns[role]) for role in NAMES if role in self.columns]
        return [*chosen, *NAMES]

    def read_predictions(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        return self._reader.read(tables, known)

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        saved = self._reader.fields(table, None, like)
        return table.split("row", None, saved, self.columns), classes

    @property
    def _reader(self) -> SavedReader:
        return SavedReader(OutputReading(self.output, self.layout), self.columns)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Segmentation]
