"""Single-label classification."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, Self, cast

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from uqbench import (
    Data,
    DataError,
    Excerpt,
    Fields,
    InputError,
    Misreading,
    ModelFacts,
    Objective,
    Rule,
    Skip,
    Split,
    Supervised,
    Table,
    Task,
    hookimpl,
)

from .._class_values import class_values
from .._columns import NAMES
from .._names import nan_as_text
from ._boundary import Boundary, RulesAtBoundary
from ._class_map import apply_class_map, by_model_names
from ._labels import (
    classes_left,
    refuse_label_columns,
    require_within,
    with_negative_classes,
    with_offset,
    without_void,
)
from ._misreadings import excerpt, of_parts, of_sign, of_values, other_part
from ._order import guessing, of_order
from ._outputs import (
    Kind,
    as_logits,
    before_squashing,
    is_normalised,
    opposite,
    other_parts,
    two_outputs,
)
from ._rules import RULES
from ._saved import read_inputs, read_saved
from ._soft_labels import add_soft_labels
from ._values import Reading


class Classification(Task):
    """One label per image. The loss is 1 for a wrong prediction and 0 for a right one."""

    name = "classification"
    version = "2"
    loss_kind = "binary"
    rules = cast("Sequence[Rule]", RulesAtBoundary(RULES))
    loss_options = ("header", "threshold")
    local_options = ("class_map", "soft_labels")

    class_map: Any = None
    """Ties class names to a supplied model's outputs: a table, a list, a file or an order."""
    classes: list[str | int] | None = None
    """The data's class of each output, in order."""
    label_offset: int | None = None
    """Added to the labels: -1 if they count from 1 and the outputs from 0."""
    void: Annotated[list[str | int] | int | str | None, BeforeValidator(nan_as_text)] = None
    """The labels of samples to leave out. `nan` stands for a missing one."""
    soft_labels: Any = None
    """A file or table with votes or a distribution for each test sample."""
    output: Kind | None = None
    """What the outputs are. Unset, they are what their name says, and a model's are logits."""
    negated: bool | None = None
    """Whether the lowest output is the predicted class, as of distances. Logits are minus them."""
    threshold: Annotated[float, Field(gt=0, lt=1)] | None = None
    """For two classes: the probability of the second from which it is predicted, if not 0.5."""

    header: list[str] | None = None
    """The classes that the columns are named after, where `classes` overrules them."""

    _true_logits = True
    _written: Sequence[str] = ()
    """Each label as the data writes it, where the outputs could be in another order."""

    def for_scorers(self, name: str, value: Any) -> Any:
        return self._boundary.moved(name, value) if self._boundary else value

    def as_of(self, version: str) -> Self:
        twin = self.with_options()
        twin._true_logits = version != "1"  # noqa: SLF001
        return twin

    def column_names(self) -> list[str]:
        roles = sorted(self.columns, key=lambda role: role != "labels")
        chosen = [Table.plain_name(self.columns[role]) for role in roles]
        return [*chosen, *(name for names in NAMES.values() for name in names)]

    def read_predictions(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        data, self._written, self.header = read_saved(tables, known, self._reading(known))
        splits = {role: self._decided(one, tables[role]) for role, one in data.splits.items()}
        return replace(data, splits=splits)

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        split, classes = read_inputs(table, self._reading(None), classes, like, self.header)
        return self._decided(split, table), classes

    def clean_labels(self, data: Data) -> Data:
        refuse_label_columns(data)
        data = with_negative_classes(data, self.classes or ())
        if self.soft_labels is not None:
            data = add_soft_labels(data, self.soft_labels, classes_left(data, self._void))
        return without_void(data, self._void)

    def number_labels(self, data: Data, model: ModelFacts | None) -> Data:
        if any(
            one.labels.ndim > 1 or one.labels.is_floating_point() for one in data.splits.values()
        ):
            raise InputError(
                "classification needs one class for each image, under the name `labels`; "
                "for other labels, choose the task with --task"
            )
        if model is not None and self.label_offset:
            data = with_offset(data, self.label_offset)
        if (class_map := self._class_map(of_model=model is not None)) is not None:
            data = apply_class_map(data, class_map)
        elif model is not None and model.supplied and data.classes:
            data = by_model_names(data, model.class_names())
        self._written = data.classes if model is not None and model.supplied else ()
        return data

    def outputs(self, data: Data) -> int:
        highest = max((int(split.labels.max()) for split in data.splits.values()), default=1)
        return max(len(data.classes), highest + 1, 2)

    def objective(self, network: nn.Module) -> Objective:
        plain = Classification(output=self.output, output_key=self.output_key, negated=self.negated)
        return Supervised(network, partial(_cross_entropy, plain))

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and "samples" in output:
            return {"logits": output["logits"], "samples": output["samples"]}
        values = class_values(self.chosen_output(output))
        if self.output in {"probs", "sigmoids"} and ((values < 0) | (values > 1)).any():
            raise DataError(
                f"task.output is {self.output}, but the model's outputs are not all in [0, 1]; "
                "if they are logits or log-probabilities, add --set task.output=logits"
            )
        others = other_parts(output) if self.output_key is None else {}
        return {"logits": self._logits(values, self.output), **others}

    def linear_head(self, layer: nn.Linear) -> nn.Linear:
        layer = opposite(layer) if self.negated else layer
        return two_outputs(layer) if layer.out_features == 1 and self._true_logits else layer

    def with_head(self, fields: dict[str, Tensor], head: Callable[[], Tensor]) -> dict[str, Tensor]:
        logits, kind = fields["logits"], None if self.output == "logits" else self.output
        in_unit = self.output is None and bool(logits[0].abs().max() <= 1)
        if self._true_logits and (kind or in_unit or is_normalised(logits)):
            return fields | {"logits": before_squashing(logits, head(), kind)}
        return fields

    def require_fields(self, needs: Collection[str], fields: Fields) -> None:
        if "logits" in needs and self._true_logits and is_normalised(fields["logits"]):
            raise Skip("needs logits, but there are only log-probabilities")

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        # The softmax of these is the mean probability, and their energy the mean energy.
        energies = samples.logsumexp(-1, keepdim=True)
        mean = (samples - energies).logsumexp(1) - math.log(samples.shape[1])
        return {"logits": mean + energies.mean(1)}

    def check_outputs(self, fields: Mapping[str, Tensor], data: Data) -> None:
        width, classes = fields["logits"].shape[1], len(data.classes)
        others = fields["other_widths"][0].tolist() if "other_widths" in fields else []
        labelled = [split.labels for split in data.splits.values() if others]
        counts = {classes, *(int((one.unique() >= 0).sum()) for one in labelled)}
        for number, other in enumerate(others if width not in counts else (), 1):
            if other in counts - {0}:
                raise other_part(number).refusal("the model")
        if not data.labels_are_outputs and width != classes:
            raise DataError(
                f"the model has {width} outputs but the data {classes} classes; "
                "say which output each class is with --class-map"
            )
        require_within(data, width)
        if self._boundary:
            self._boundary.require_two(fields, "the model")

    def excerpt(self, fields: Fields, *, labelled: bool) -> dict[str, Tensor]:
        return excerpt(fields, labelled=labelled)

    def misreadings(self, excerpt: Excerpt) -> Iterator[Misreading]:
        yield from of_values(excerpt.fields, said=self.output is not None)
        if not excerpt.labelled:
            return
        yield from of_parts(excerpt.fields)
        if self._written:
            yield from of_sign(excerpt.fields)
        for one in of_order(excerpt.fields, self._written, self._void):
            # A class map, or an offset of 0, also says that the order is meant.
            said = {"class_map": self.class_map} if self.class_map is not None else {}
            said |= {"label_offset": 0} if self.label_offset == 0 else {}
            yield one._replace(as_read=said) if said and "classes" in one.instead else one

    def against_chance(self, excerpt: Excerpt) -> tuple[Tensor, Tensor]:
        labels, predictions = excerpt.fields["labels"], excerpt.fields["predictions"]
        one_class = bool((labels == labels[0]).all())
        chance = torch.full(labels.shape, 1 / 2) if one_class else guessing(predictions, labels)
        return predictions != labels, chance

    @property
    def _boundary(self) -> Boundary | None:
        return None if self.threshold is None else Boundary(self.threshold)

    @property
    def _void(self) -> list[str] | None:
        listed = self.void if isinstance(self.void, list) else [self.void]
        return None if self.void is None else list(map(str, listed))

    def _decided(self, split: Split, table: Table) -> Split:
        return self._boundary.of_saved(split, table.source) if self._boundary else split

    def _class_map(self, *, of_model: bool) -> Any:
        if self.class_map is not None and self.classes is not None:
            raise InputError("task.classes and --class-map both order the classes; give one")
        return self.classes if of_model and self.classes else self.class_map

    def _reading(self, known: Data | None) -> Reading:
        classes = [str(name) for name in self.classes or ()]
        # Beside images, `number_labels` has applied the class map already.
        class_map = None if known else self._class_map(of_model=False)
        return Reading(
            self.columns,
            self.output,
            self._logits,
            classes,
            class_map,
            self.label_offset,
            self._void,
            bool(self.negated),
        )

    def _logits(self, values: Tensor, kind: Kind | None) -> Tensor:
        padded = values.shape[1] == 1 and kind != "probs" and not self._true_logits
        logits = nn.functional.pad(values, (1, 0)) if padded else as_logits(values, kind)
        return -logits if self.negated else logits


def _cross_entropy(task: Classification, output: Any, labels: Tensor) -> Tensor:
    logits = task._logits(class_values(task.chosen_output(output)), task.output)  # noqa: SLF001
    return nn.functional.cross_entropy(logits, labels)


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Classification]
