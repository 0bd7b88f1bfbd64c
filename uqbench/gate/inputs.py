"""Read what a gate is applied to, and bring it into the form that its threshold was set on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from uqbench.data import GATE_INPUTS, Dataset, Inputs, Split
from uqbench.errors import InputError
from uqbench.framing import UNIT_SCALE, scale_of
from uqbench.images import ArrayImages, as_floats
from uqbench.matching import id_column, match_rows
from uqbench.plan import Plan
from uqbench.preprocessing import Preprocess, Preprocessing, Shape
from uqbench.saved import column_fields
from uqbench.table import Table


class Reader:
    """Reads images, saved predictions, or both, as a gate's manifest describes them."""

    def __init__(self, plan: Plan, manifest: Mapping[str, Any]) -> None:
        self._plan, self._classes = plan, manifest["classes"]
        self._known = manifest["inputs"] or {"shape": None, "scale": None, "saved": {}}
        model = manifest["preprocessing"] and Preprocessing(**manifest["preprocessing"])
        shape: Any = self._known["shape"] or (model and (model.channels, *model.frame))
        self._shape = shape and Shape(*shape)
        whole = plan.task.whole_images
        self._plain = shape and Preprocessing(size=shape[1:], channels=shape[0], squash=whole)
        self._frame = model if model and model.frame == tuple(shape[1:]) else self._plain

    def read(self, source: object, predictions: object) -> tuple[Inputs, Sequence[str], list[str]]:
        """Return the inputs, the classes that their predictions number, and any IDs to echo."""
        if predictions is not None and (self._plan.model or not self._shape):
            raise InputError("only a gate on a black box takes predictions beside the images")
        if not self._shape:
            split, classes = self._saved(table := self._table(source))
            column = id_column(table, self._plan.task.columns.get("id"))
            return (
                Inputs(list(split.ids), split, {}),
                classes,
                list(table.text(column)) if column else [],
            )
        kinds = self._plan.registry.installed(Dataset)
        inputs = next((read for kind in kinds if (read := kind.read_inputs(source))), None)
        if inputs is None or not inputs.ids:
            raise InputError(
                "this gate takes images, and got none: give a folder, an image, an .npz, "
                "a batch of pixels, or a list of files or Pillow images"
            )
        if inputs.readable is None or inputs.readable.images is None:
            return inputs, self._classes, []
        split = replace(inputs.readable, images=inputs.readable.images.framed(self._frame))
        if predictions is None:
            return inputs._replace(readable=split), self._classes, []
        table = self._table(predictions)
        folder = Path(source).absolute().as_posix() if isinstance(source, str | Path) else ""
        rows = match_rows(table, list(split.ids), self._plan.task.columns.get("id"), folder)
        if (rows < 0).all():
            raise InputError(f"{table.source} names none of the images")
        lacking = dict.fromkeys(split.ids[rows < 0], "there is no prediction for it")
        saved, classes = self._saved(table.take(rows[rows >= 0]))
        split = replace(split.take(torch.from_numpy(rows >= 0).nonzero()[:, 0]), saved=saved.saved)
        return Inputs(inputs.ids, split, {**inputs.refused, **lacking}), classes, []

    def decoded(self, batch: Split) -> Split:
        """Decode one batch, at the size and with the channels of the calibration images."""
        if batch.images is None:
            return batch
        stored = next(batch.images.read(batch.rows(), len(batch)))
        wanted = self._known["scale"] or UNIT_SCALE
        found = scale_of(ArrayImages(stored))
        if found != wanted and (wanted == UNIT_SCALE or stored.dtype == torch.uint8):
            raise InputError(f"the gate was fitted on {wanted}, but these images hold {found}")
        if stored.shape[1:] != self._shape:
            stored = Preprocess(self._plain)(as_floats(stored))
        return replace(batch, images=ArrayImages(stored))

    def _table(self, source: object) -> Table:
        return self._plan.task.open(source, GATE_INPUTS, None)

    def _saved(self, table: Table) -> tuple[Split, Sequence[str]]:
        split, classes = self._plan.task.read_inputs(table, self._classes, self._known["saved"])
        columns = column_fields(table, self._plan.config.score_columns)
        return replace(split, saved={**split.saved, **columns}), classes
