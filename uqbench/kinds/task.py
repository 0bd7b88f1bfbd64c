"""A kind of prediction problem, reduced to one loss per sample."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from torch import Tensor, nn

from uqbench.base.errors import DataError, InputError
from uqbench.data.dataset import Data
from uqbench.data.fields import Fields, Rule
from uqbench.kinds.task_reader import TaskReader
from uqbench.nets.trainer import Objective

LossKind = Literal["binary", "bounded", "unbounded"]


def class_name(classes: Sequence[str], number: Any) -> str:
    """Name a class. A supplied model may have outputs beyond the data's classes."""
    return classes[number] if 0 <= number < len(classes) else f"output {number}"


class Task(TaskReader, ABC):
    """Says how a model is trained, what its outputs mean, and how wrong each one is."""

    loss_kind: ClassVar[LossKind]
    rules: ClassVar[Sequence[Rule]]
    """How fields follow from other fields; the first usable rule wins. One must give `loss`."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    """Config keys that suit this task, such as `scorers`. The user's settings stand above them."""
    loss_options: ClassVar[Sequence[str]] = ()
    """The options that outputs and losses depend on. Merges compare them, and gates keep them."""
    label_options: ClassVar[Sequence[str]] = ()
    """Those of them that say how one dataset writes its labels. Weights do not carry them along."""
    local_options: ClassVar[Sequence[str]] = ()
    """The options that only prepare one dataset's labels. Gates and bundles leave them behind."""
    kept: ClassVar[Sequence[str]] = ()
    """Further fields to store in `samples/`, where they have one value for each sample."""
    whole_images: ClassVar[bool] = False
    """Whether labels refer to places in the image, which is then squashed and never cropped."""
    large_outputs: ClassVar[bool] = False
    """Whether outputs are handed over batch by batch, and never kept or cached."""

    output_key: int | str | None = None
    """Which part to use of a model that returns a tuple or a dict."""

    @abstractmethod
    def outputs(self, data: Data) -> int:
        """Return the width of the output layer of a new model."""

    @abstractmethod
    def objective(self, network: nn.Module) -> Objective:
        """Return what training minimises."""

    @abstractmethod
    def reduce(self, output: Any) -> dict[str, Tensor]:
        """Turn what a module returned into fields. The first is what `samples` are made of."""

    def primary(self, output: Any) -> Tensor:
        """Return the first field of what a module returned."""
        return next(iter(self.reduce(output).values()))

    def linear_head(self, layer: nn.Linear) -> nn.Linear:
        """Return the layer that gives the first field, if the module ends in `layer`."""
        return layer

    def with_head(self, fields: dict[str, Tensor], head: Callable[[], Tensor]) -> dict[str, Tensor]:
        """Amend reduced fields by what the linear `head` gave, before any final activation."""
        return fields

    def require_fields(self, needs: Collection[str], fields: Fields) -> None:
        """Raise `Skip` if a field that a scorer needs is there in name only."""

    def for_scorers(self, name: str, value: Any) -> Any:
        """Return a field as scorers see it, if not as metrics do. A module is the scorer's own."""
        return value

    def name_prediction(self, value: Any, classes: Sequence[str]) -> Any:
        """Turn one input's prediction, a number or a list, into what a gate returns for it."""
        return class_name(classes, value) if isinstance(value, int) else value

    def as_of(self, version: str) -> Self:
        """Return the task as it computed its fields in an earlier `version`, for a stored gate."""
        return self

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        """Make one prediction of several members' primary fields, N x members x ..."""
        raise InputError(f"the task {self.name} cannot combine the members of an ensemble")

    def loss_definition(self) -> dict[str, Any]:
        """Return the options under which two models' losses can be compared."""
        return {}

    def illustrate(self, images: Tensor, fields: Fields) -> Tensor:
        """Add what the model said to a batch of images on the CPU, for the report's gallery."""
        return images

    @staticmethod
    def parts_of(output: Any) -> Mapping[Any, Any]:
        """Key the parts of a tuple or a dict as `output_key` does. A single tensor has none."""
        if isinstance(output, tuple | list):
            return dict(enumerate(output))
        return output if isinstance(output, Mapping) else {}

    def chosen_output(self, output: Any) -> Any:
        """Take `output_key` from what a module returned, if the user has set it."""
        if self.output_key is None:
            return output
        parts = self.parts_of(output)
        if self.output_key not in parts:
            found = ", ".join(map(str, parts)) or "a single tensor"
            raise DataError(f"task.output_key is {self.output_key}, but the model returns {found}")
        return parts[self.output_key]
