"""One pass of a network over a batch, which gives outputs, features and samples together."""

import copy
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from uqbench.base.devices import Halving, computing_in, out_of_memory
from uqbench.base.errors import DataError, Skip, explain
from uqbench.base.seeding import random_state, seeded
from uqbench.data.fields import MAPS, POOLED, SAMPLES
from uqbench.data.images import Images
from uqbench.kinds.sampler import Sampler
from uqbench.kinds.task import Task
from uqbench.nets.faster_forms import FasterForms, faster_forms
from uqbench.nets.inner_layers import InnerLayers
from uqbench.nets.network import Network, Tap
from uqbench.nets.restoring import restoring

OUTPUT = "output"
FEATURES = "features"
SAMPLING = "sampling seconds"
_EXAMPLES = 2

Part = dict[str, Any] | Exception
"""Tensors by field name with JSON values that describe them, or the reason why there are none."""


class Inference:
    """Runs a fitted network. A pass has parts, which are computed together.

    They are `output`, `features`, `samples:SAMPLER`, `pooled:LAYER` and `maps:LAYER`.
    Given `examples`, it uses those faster forms of the network that prove equal on them.
    """

    def __init__(
        self,
        network: Network,
        task: Task,
        samplers: Mapping[str, Sampler],
        device: torch.device,
        precision: str,
        fit_images: Images | None,
        seed: int,
        examples: Images | None = None,
    ) -> None:
        self.network = network.to(device).eval().requires_grad_(requires_grad=False)
        self.task = task
        self.samplers = {
            SAMPLES + name: sampler.with_options() for name, sampler in samplers.items()
        }
        self.device = device
        self.precision = precision
        self.fit_images = fit_images
        self._seed = seed
        self._examples = examples
        self._layers = InnerLayers(self.network)
        self._halving = Halving("The model")
        self._prepared: set[str] = set()
        self._stages: list[nn.Module] = []
        self._random: dict[tuple[str, int], bool] = {}

    def __call__(self, inputs: Tensor, parts: Collection[str], *stage: object) -> dict[str, Part]:
        """Compute `parts`, and always the output. `stage` seeds the samples."""

        def piece(rows: slice) -> dict[str, Part]:
            return self._pass(inputs[rows], parts, *stage, *([rows.start] if rows.start else []))

        pieces = self._halving(len(inputs), piece)
        return {part: _joined([one[part] for one in pieces]) for part in pieces[0]}

    @torch.no_grad()
    def _pass(self, inputs: Tensor, parts: Collection[str], *stage: object) -> dict[str, Part]:
        sampled = [part for part in parts if part in self.samplers]
        self._prepare(sampled)
        layered = [part for part in parts if part.startswith((POOLED, MAPS))]
        self._layers.find(layered)
        faster = self._faster
        with computing_in(self.precision, self.device):
            with self._layers.caught(layered, len(inputs)) as caught:
                fields, tap, tails = _in_form(faster, partial(self._deterministic, inputs, sampled))
            found: dict[str, Part] = {OUTPUT: fields, **caught}
            if FEATURES in parts:
                found[FEATURES] = self._features(tap, next(iter(fields.values())))
            for part in sampled:
                varied = self.samplers[part].layers(self.network.module)
                form = None if faster and faster.replaces(varied) else faster
                try:
                    start = _once_done(fields)
                    found[part] = drawn = _in_form(form, partial(self._sample, part, tails, stage))
                    if isinstance(drawn, dict):
                        drawn[SAMPLING] = _once_done(drawn) - start
                except Exception as error:  # Only the scorers that need these samples suffer.
                    if out_of_memory(error):
                        raise
                    found[part] = error
        return found

    def _deterministic(
        self, inputs: Tensor, sampled: list[str]
    ) -> tuple[dict[str, Tensor], Tap, dict[str, tuple[int, Any]]]:
        prepared = self.network.prepare(inputs)
        with seeded(self.device, "deterministic"):
            try:
                with self.network.tapped() as tap:
                    output, tails = self._forward(prepared, sampled)
            except (RuntimeError, ValueError, TypeError, AssertionError) as error:
                if out_of_memory(error):
                    raise
                raise DataError(
                    f"the model failed on a batch of shape {tuple(prepared.shape)}; check its "
                    f"size and channels options. {explain(error)}"
                ) from error
            return _reduced(self.network, self.task, output, tap), tap, tails

    @cached_property
    def _faster(self) -> FasterForms | None:
        if (images := self._examples) is None:
            return None
        rows = torch.arange(min(len(images), _EXAMPLES))
        (inputs,) = images.batches(rows, len(rows), self.device)

        def compute() -> list[Tensor]:
            with self.network.tapped() as tap:
                fields = self.task.reduce(self.network(inputs))
            return [*fields.values(), *([] if tap.features is None else [tap.features])]

        with suppress(Exception):  # The pass itself reports a model that fails.
            return faster_forms(self.network, compute, self.device)
        return None

    def head(self, example: Tensor) -> nn.Module:
        """Return the linear layer that turns the features into the output."""
        part = self(example, [FEATURES])[FEATURES]
        if isinstance(part, Exception):
            raise part
        if self.network.feature_layer is not None:
            raise Skip("needs the head, but these features are not the input of one linear layer")
        layer: Any = self.network.module.get_submodule(part["layer"])
        return self.task.linear_head(layer)

    def _prepare(self, sampled: Collection[str]) -> None:
        for part in set(sampled) - self._prepared:
            sampler = self.samplers[part]
            if sampler.prepares and self.fit_images is None:
                continue
            if sampler.prepares and self.fit_images and sampler.layers(self.network):
                with seeded(self.device, self._seed, part):
                    sampler.prepare(self.network, self.fit_images, self.device)
            self._prepared.add(part)

    def _forward(self, hidden: Any, sampled: list[str]) -> tuple[Any, dict[str, tuple[int, Any]]]:
        """Run the module, and keep what enters the first random stage of each sampler."""
        module = self.network.module
        sampled = [
            part
            for part in sampled
            if part in self._prepared and self.samplers[part].layers(module)
        ]
        if sampled and not self._stages:
            with seeded(self.device, "trial"):
                self._stages = self.network.stages(hidden[:1])
        tails: dict[str, tuple[int, Any]] = {}
        for index, stage in enumerate(self._stages if sampled else [module]):
            for part in sampled:
                if part not in tails and self._is_random(part, index, hidden):
                    tails[part] = index, _copied(hidden)
            hidden = stage(hidden)
        return hidden, tails

    def _is_random(self, part: str, index: int, hidden: Any) -> bool:
        """Try a stage on one sample, since a layer with a rate of 0 draws nothing."""
        if (part, index) not in self._random:
            sampler, stage = self.samplers[part], self._stages[index]
            self._random[part, index] = bool(sampler.layers(stage)) and self._draws(
                sampler, stage, hidden
            )
        return self._random[part, index]

    def _draws(self, sampler: Sampler, stage: nn.Module, hidden: Any) -> bool:
        with seeded(self.device, "trial"):
            before = random_state(self.device)
            try:
                with restoring(stage), sampler.randomised(stage) as draw:
                    draw(_copied(hidden[:1] if isinstance(hidden, Tensor) else hidden))
            except Exception:  # Sampling will meet the same fault, and report it.
                return True
            return not all(map(torch.equal, before, random_state(self.device)))

    def _sample(self, part: str, tails: Mapping[str, tuple[int, Any]], stage: Any) -> Part:
        sampler = self.samplers[part]
        if part not in self._prepared:
            return Skip(f"{sampler.name} needs a train or a probe split")
        if part not in tails:
            return Skip(f"the model has no active {sampler.name}")
        start, hidden = tails[part]
        rest = nn.Sequential(*self._stages[start:])
        with seeded(self.device, *stage, part), restoring(rest), sampler.randomised(rest) as draw:
            draws = [self.task.primary(draw(_copied(hidden))) for _ in range(sampler.passes)]
        # A tail that is most of the network costs as much as whole passes.
        tail = 2 * start >= len(self._stages)
        return {part: torch.stack(draws, dim=1).float(), "passes": sampler.passes, "tail": tail}

    def _features(self, tap: Tap, output: Tensor) -> Part:
        named = self.network.feature_layer is not None and _has_rows(tap, output)
        if tap.features is not None and (named or _head(self.network, self.task, tap, output)):
            return {FEATURES: tap.features.float(), "layer": tap.layer}
        return Skip("the model does not end in a linear layer; name one in model.feature_layer")


class Primary(nn.Module):
    """A network that returns the task's first field, whatever its module wraps that in."""

    def __init__(self, network: Network, task: Task) -> None:
        super().__init__()
        self.network, self.task = network, task

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the network."""
        with self.network.tapped() as tap:
            output = self.network(inputs)
        return next(iter(_reduced(self.network, self.task, output, tap).values()))


def _in_form[T](faster: FasterForms | None, work: Callable[[], T]) -> T:
    """Do `work` in the faster form, or as it is written if that takes a turn that fails in it."""
    if faster:
        with suppress(Exception), faster:
            return work()
    return work()


def _reduced(network: Network, task: Task, output: Any, tap: Tap) -> dict[str, Tensor]:
    fields = {k: v.float() if v.is_floating_point() else v for k, v in task.reduce(output).items()}
    head = _head(network, task, tap, next(iter(fields.values())))
    return fields if head is None else task.with_head(fields, lambda: head(tap.features).float())


def _head(network: Network, task: Task, tap: Tap, output: Tensor) -> nn.Linear | None:
    """Return the last linear layer that ran, if it is as wide as the output."""
    if network.feature_layer is not None or not _has_rows(tap, output):
        return None
    layer: Any = network.module.get_submodule(tap.layer)
    head = task.linear_head(layer)
    return head if head.out_features == output[0].numel() else None


def _has_rows(tap: Tap, output: Tensor) -> bool:
    return tap.features is not None and tap.features.shape[:-1] == output.shape[:1]


def _joined(pieces: list[Part]) -> Part:
    whole = [piece for piece in pieces if isinstance(piece, dict)]
    if len(pieces) == 1 or len(whole) < len(pieces):
        return next((piece for piece in pieces if isinstance(piece, Exception)), pieces[0])
    joined = {
        name: torch.cat([piece[name] for piece in whole]) if isinstance(value, Tensor) else value
        for name, value in whole[0].items()
    }
    if SAMPLING in joined:
        joined[SAMPLING] = sum(piece[SAMPLING] for piece in whole)
    return joined


def _once_done(part: Mapping[str, Any]) -> float:
    """Read the clock once the device, which may lag behind, has computed a part."""
    next(iter(part.values()))[:0].sum().cpu()
    return time.perf_counter()


def _copied(hidden: Any) -> Any:
    """Copy a stage's input, which the stage may change in place."""
    return hidden.clone() if isinstance(hidden, Tensor) else copy.deepcopy(hidden)
