"""Multi-label classification."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import BeforeValidator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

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

from ..._shared.label_losses import LOSSES, UNKNOWN, Loss, label_loss
from .._class_values import class_values
from .._names import nan_as_text
from ._columns import HEADER_NAMES, names_in_header
from ._labels import in_order_of, marked, outputs_named, require_several
from ._misreadings import against_chance, of_order, of_values
from ._outputs import Output, as_logits, rows_of
from ._saved import SavedReader
from ._thresholds import Threshold, margins, settled


class MultiLabel(Task):
    """Any number of labels for each image, and one sigmoid for each label.

    The logits are `label_logits`, so that no scorer takes a softmax of them.
    """

    name = "multi-label"
    loss_kind = "bounded"
    label_options = ("void", "label_threshold", "loss")
    loss_options = (*label_options, "threshold", "classes", "output", "output_key", "negated")
    kept = ("missed",)
    excerpt_rows = 10_000
    defaults = {  # noqa: RUF012
        "scorers": [
            *("random", "label-margin", "label-entropy", "label-information"),
            *("expected-loss", "calibrated-loss", "metaerr"),
        ],
        "baseline": "label-margin",
        "headline": [
            *("mean_loss", "mean_ap", "missed_labels", "label_ece"),
            *("aurc", "eaurc", "risk@50", "ood_auroc", "ood_accepted@95id"),
        ],
    }

    loss: Loss = "f1"
    """Of one image: 1 - F1, the share of wrong labels, 1 if any is wrong, or the share missed."""
    threshold: Threshold | None = None
    """The probability from which a label is predicted, if not 0.5: one, or one for each label."""
    classes: list[str | int] | None = None
    """The label of each output, in order. An output called "" is left out."""
    output: Output | None = None
    """What the outputs are. Unset, they are what their name says, and a model's are logits."""
    negated: bool | None = None
    """Whether the outputs are for a label's absence."""
    label_threshold: float | None = None
    """For labels that are not 0 or 1: from this value up, a label is present."""
    void: Annotated[list[str | int] | int | str | None, BeforeValidator(nan_as_text)] = None
    """The values that mark a label as unknown, or the names to pass over in lists of labels."""
    exclusive: Literal[False] | None = None
    """False confirms the task, where labels or outputs look like those of one class per image."""

    _may_reorder = False

    @classmethod
    def suits(cls, keys: Collection[str]) -> bool:
        return {"images", "tags"} == set(keys)

    @property
    def rules(self) -> Sequence[Rule]:  # type: ignore[override]
        both = ("predictions", "labels")
        return (
            Rule("label_probs", ("label_logits",), torch.sigmoid),
            Rule("label_margins", ("label_logits",), partial(margins, self.threshold)),
            Rule("predictions", ("label_margins",), lambda margin: margin >= 0),
            Rule("loss", both, partial(label_loss, self.loss)),
            Rule("loss_number", ("predictions",), partial(_filled, LOSSES.index(self.loss))),
            Rule("missed", both, _missed),
            Rule("set_loss", ("sets", "labels"), _missed),
            Rule("set_size", ("sets",), lambda sets: sets.sum(1)),
        )

    def loss_definition(self) -> dict[str, Any]:
        return {"loss": self.loss}

    def name_prediction(self, value: Any, classes: Sequence[str]) -> Any:
        return [name for name, found in zip(classes, value, strict=True) if found]

    def column_names(self) -> list[str]:
        return [*map(Table.plain_name, self.columns.values()), *HEADER_NAMES]

    def open_predictions(self, source: object, role: str, known: Data | None) -> Table:
        # A header may have no plain name at all, only the likes of prob_cat and label_cat.
        named = {f"column {name}": name for name in names_in_header(source)}
        reader = self.with_options(columns=self.columns | named)
        return Task.open_predictions(reader, source, role, known)

    def read_predictions(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        data, self._may_reorder = self._reader.read(tables, known)
        return data

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        return table.split(
            "row", None, self._reader.fields(table, classes, like), self.columns
        ), classes

    def clean_labels(self, data: Data) -> Data:
        data = marked(data, self._void, self.label_threshold)
        if self.exclusive is None:
            require_several(data)
        return data

    def number_labels(self, data: Data, model: ModelFacts | None) -> Data:
        self._may_reorder = model is not None and model.supplied
        if self.classes is None and model is not None and model.supplied:
            self.classes = outputs_named(model.class_names(), data.classes)
        return data if self.classes is None else in_order_of(data, self._classes)

    def infer_options(
        self, data: Data, model: ModelFacts | None, size: tuple[int, int] | None
    ) -> None:
        self.threshold = settled(self.threshold, data)

    def outputs(self, data: Data) -> int:
        return len(self.classes or data.classes)

    def objective(self, network: nn.Module) -> Objective:
        reading = {key: self.options[key] for key in ("classes", "output", "output_key", "negated")}
        return Supervised(network, partial(_cross_entropy, MultiLabel(**reading)))

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and {"label_logits", "samples"} <= output.keys():
            return dict(output)
        values = class_values(self.chosen_output(output))
        if self.classes is not None:
            if values.shape[1] != len(self.classes):
                raise DataError(
                    f"the model has {values.shape[1]} outputs, but task.classes lists "
                    f'{len(self.classes)}; give each its label, or "" to leave it out'
                )
            values = values[:, self._used]
        logits = as_logits(values, self.output, "the model's output")
        return {"label_logits": -logits if self.negated else logits}

    def linear_head(self, layer: nn.Linear) -> nn.Linear:
        whole = self.classes is not None and layer.out_features == len(self.classes)
        return rows_of(layer, self._used) if whole else layer

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        odds = logsigmoid(samples).logsumexp(1) - logsigmoid(-samples).logsumexp(1)
        return {"label_logits": odds}

    def check_outputs(self, fields: Mapping[str, Tensor], data: Data) -> None:
        if (width := fields["label_logits"].shape[1]) != len(data.classes):
            raise DataError(
                f"the model has {width} outputs but the data {len(data.classes)} labels; list "
                'each output\'s label with --set task.classes=[...], or "" to leave it out'
            )

    def excerpt(self, fields: Fields, *, labelled: bool) -> dict[str, Tensor]:
        hard = "label_logits" not in fields
        kept = {"values": fields["predictions" if hard else "label_logits"]}
        return kept | ({"labels": fields["labels"]} if labelled else {})

    def misreadings(self, excerpt: Excerpt) -> Iterator[Misreading]:
        values = excerpt.fields["values"]
        if values.is_floating_point():
            yield from of_values(-values if self.negated else values, self.output)
        if excerpt.labelled:
            names = self.classes or excerpt.data.classes
            yield from of_order(excerpt.fields, names if self._may_reorder else ())

    def against_chance(self, excerpt: Excerpt) -> tuple[Tensor, Tensor]:
        return against_chance(excerpt.fields)

    @property
    def _classes(self) -> list[str]:
        return [str(name) for name in self.classes or ()]

    @property
    def _used(self) -> list[int]:
        return [number for number, name in enumerate(self._classes) if name]

    @property
    def _void(self) -> list[str]:
        listed = self.void if isinstance(self.void, list) else [self.void]
        return [] if self.void is None else list(map(str, listed))

    @property
    def _reader(self) -> SavedReader:
        negated, decides = bool(self.negated), self.threshold is not None
        return SavedReader(self.columns, self._classes, self._void, self.output, negated, decides)


def _filled(number: int, predictions: Tensor) -> Tensor:
    return torch.full((len(predictions),), number)


def _missed(predictions: Tensor, labels: Tensor) -> Tensor:
    share = label_loss("missed", predictions, labels)
    return share.where((labels == 1).any(1).to(share.device), torch.nan)


def _cross_entropy(task: MultiLabel, output: Any, labels: Tensor) -> Tensor:
    logits = task.primary(output).float()
    if logits.shape != labels.shape:
        raise DataError(
            f"the model has {logits.shape[1]} outputs but the data {labels.shape[1]} labels"
        )
    known = (labels != UNKNOWN).float()
    return binary_cross_entropy_with_logits(logits, (labels == 1).float(), known)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [MultiLabel]
