"""The plugin that ranks predictions by how far they can be trusted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from torch import Tensor

from uqbench.base.errors import Skip
from uqbench.base.plugin import Plugin
from uqbench.data.fields import OF_LAYERS, Batch
from uqbench.data.images import Images
from uqbench.data.scores import Scores
from uqbench.kinds.model import Model, ModelChoice
from uqbench.kinds.task import LossKind
from uqbench.nets.trainer import Trainer

FALLBACK = "fallback: "
"""Before a note which says that a scorer did not run as its method is meant to."""


def _unavailable(count: int) -> list[Tensor]:
    raise Skip("these batches cannot be parted into folds")


@dataclass(frozen=True)
class FitData:
    """The batches to fit on, as often as they are iterated, and the means to train on them."""

    batches: Callable[[str | None], Iterator[Batch]]
    """Yields all declared fields, or just the one that is named."""
    select_images: Callable[[], Images]
    size: int
    split: str
    loss_kind: LossKind
    seed: int
    trainer: Trainer
    find_model: Callable[[Any], Model]
    """Looks up a model by name, or by a `ModelChoice`."""
    notes: list[str] = field(default_factory=list)
    """Append what a reader of the results should know, such as a fitted constant."""

    folds: Callable[[int], list[Tensor]] = _unavailable
    """Parts the positions into so many folds, with each group in one."""
    keep_held_out: Callable[[Scores], None] = lambda _: None
    """Takes out-of-fold scores that `fit` made itself, which spares a composite its refits."""
    to_learn_on: "FitData | None" = None

    @property
    def has_train(self) -> bool:
        """Whether `train` is there. Only a scorer with `needs_train = False` has to ask."""
        return self.to_learn_on is not None

    @property
    def train(self) -> "FitData":
        """The train split, with the fields in `train_needs`. It shares no sample with this one."""
        if self.to_learn_on is None:
            raise AttributeError("`data.train` takes `train_needs`, and a split to learn on")
        return self.to_learn_on

    def __iter__(self) -> Iterator[Batch]:
        return self.batches(None)

    def __len__(self) -> int:
        return self.size

    @property
    def images(self) -> Images:
        """The images, for the trainer. The scorer must have declared `inputs`."""
        return self.select_images()

    def note_fallback(self, text: str) -> None:
        """Say that the method had to do with less than it is meant to. This marks its row."""
        self.notes.append(FALLBACK + text.replace("; ", ", "))

    def gather(self, name: str, layer: str | int | None = None) -> Tensor:
        """Return one field for all samples at once. For `pooled` and `maps`, name the layer."""
        if layer is None and name in OF_LAYERS:
            raise TypeError(f"name one of the layers, as in data.gather({name!r}, self.layers[0])")
        whole, start = None, 0
        for batch in self.batches(name):
            values = getattr(batch, name) if layer is None else getattr(batch, name)[layer]
            if whole is None:
                whole = torch.empty(
                    (self.size, *values.shape[1:]), dtype=values.dtype, device=values.device
                )
            whole[start : start + len(values)] = values
            start += len(values)
        if whole is None:
            raise Skip(f"the {self.split} split is too small to fit on")
        return whole


class Method(Plugin):
    """What scorers and set methods share: what they read, how they learn, and their state."""

    # These have no annotations, which would make them options of every scorer.
    needs = frozenset[str]()
    """The fields of the `Batch` that `score` reads."""
    wants = frozenset[str]()
    """Outputs, such as `log_probs`, that it reads if they are `in` the batch."""
    fit_needs = frozenset[str]()
    """What `fit` reads besides: `labels`, `loss`, any other field, or out-of-fold `members`."""
    fit_split = "probe"
    """`probe`, or `train`, for which `probe` stands in when there is no train split."""
    train_needs = frozenset[str]()
    """To learn on both splits: every field that `fit` reads of `data.train`, beside the probe."""
    needs_train = True
    """Without a train split, half of the probe stands in for `data.train`. If False, nothing."""
    default_grid = cast("Mapping[str, Sequence[Any]]", {})
    """Values to try on the probe for each of these options, unless the user sets it."""
    members = tuple[str, ...]()
    """The scorers whose `Scores` arrive in `batch.members`."""
    needs_all_members = True
    """If False, a member that is skipped is left out, and does not skip this scorer too."""
    layers = cast("Sequence[str | int]", ())
    """The layers in `pooled` and `maps`: by name, or -1 for the last stage, -2 and so on."""
    sampler = ""
    """The source of `samples`: by default the model's own, or else `default_sampler`."""
    model_passes = cast("int | None", None)
    """How often `score` runs the `model` on each input, for the leaderboard's cost."""

    @property
    def fits(self) -> bool:
        """Whether the scorer learns from data."""
        return type(self).fit is not Method.fit

    @property
    def outside_data(self) -> bool:
        """Whether it draws on pretraining beyond the run's data. The leaderboard marks that."""
        choices = (value for value in self.options.values() if isinstance(value, ModelChoice))
        return any(choice.plugin().outside_data for choice in choices)

    def fit(self, data: FitData) -> None:
        """Learn from held-out data. Raise `Skip` if there is nothing to learn from."""

    def state_dict(self) -> dict[str, Any]:
        """Return what `fit` learnt, as named tensors and JSON values."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take the place of `fit`. The tensors are on the device to work on."""


class Scorer(Method, ABC):
    """Subclasses set `name` and `needs`, and implement `score`."""

    @abstractmethod
    def score(self, batch: Batch) -> Tensor | Scores:
        """Return one score per sample. Higher means more trusted."""
