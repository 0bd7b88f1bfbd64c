"""Hand each scorer the fields that it declared, and nothing else."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from uqbench.data.fields import OF_LAYERS, Batch, Fields
from uqbench.data.scores import Scores
from uqbench.planning.default_grids import points_to_try
from uqbench.planning.scorer_specs import Entry
from uqbench.scoring.inference import Primary
from uqbench.scoring.outputs import OutputSource, SplitOutputs

_MODULES = {"head", "model"}
_OF_DATA = {"inputs", "labels"}


class ScorerInputs:
    """The outputs of one model and seed, as the scorers in `entries` need them."""

    def __init__(self, entries: Collection[Entry], source: OutputSource) -> None:
        self._source = source
        self._entries = entries
        self._outputs: dict[str, SplitOutputs] = {}
        self._on_probe: set[str] = set()
        self._modules: dict[tuple[str, str], nn.Module] = {}

    def score_on_probe(self, entries: Iterable[Entry]) -> None:
        """Say ahead of the pass over probe that these scorers will score it."""
        self._on_probe |= {entry.alias for entry in entries}

    def has_read(self, role: str) -> bool:
        """Tell whether any scorer has asked for the outputs on a split."""
        return role in self._outputs

    def fit_role(self, entry: Entry) -> str:
        """Return the split that a scorer is fitted on."""
        role, stacks = entry.scorer.fit_split, "members" in entry.scorer.fit_needs
        return role if role in self._source.data.splits and not stacks else "probe"

    def train_role(self, entry: Entry) -> str | None:
        """Return the split that `data.train` comes from, for a scorer that learns on both."""
        if not (entry.scorer.fits and entry.scorer.train_needs):
            return None
        if "train" in self._source.data.splits:
            return "train"
        return "probe" if entry.scorer.needs_train else None

    def to_learn_on(self, role: str, needs: Collection[str]) -> SplitOutputs:
        """Spare the model its pass over train for a scorer that reads only images and labels."""
        if role == "train" and set(needs) <= _OF_DATA:
            return SplitOutputs(replace(self._source, inference=None, settled=True), role, ())
        return self.to_fit_on(role)

    def to_fit_on(self, role: str) -> SplitOutputs:
        """Return the outputs on train or probe, set up so that one pass serves every scorer."""
        if role not in self._outputs:
            wanted: set[str] = set()
            for entry in _variants(self._entries):
                if entry.scorer.fits and self.fit_role(entry) == role:
                    wanted |= entry.fields({*entry.scorer.needs, *entry.scorer.fit_needs})
                if self.train_role(entry) == role:
                    wanted |= entry.fields(entry.scorer.train_needs)
                tuned = entry.grid or entry.scorer.default_grid or entry.alias in self._on_probe
                if role == "probe" and (tuned or "members" in entry.scorer.fit_needs):
                    scored = _variants(entry.with_members())
                    wanted.update(*(one.fields(one.scorer.needs) for one in scored))
            self._outputs[role] = SplitOutputs(self._source, role, wanted)
        return self._outputs[role]

    def release(self) -> None:
        """Free the memory of those outputs."""
        self._outputs.clear()

    def batch(
        self, entry: Entry, needs: Collection[str], fields: Fields, members: Mapping[str, Scores]
    ) -> Batch:
        """Show `needs` to a scorer, or raise the reason why one of them is missing."""
        fields.require(entry.fields(needs) - (_MODULES if self._source.inference else set()))
        self._source.task.require_fields(needs, fields)

        def fetch(need: str) -> Any:
            if need == "members":
                return {alias: scores.map(self._to_device) for alias, scores in members.items()}
            if need in OF_LAYERS:
                return {layer: fields[f"{need}:{layer}"].clone() for layer in entry.layers}
            if need in _MODULES:
                return self._module(entry, need)
            return self._source.task.for_scorers(need, fields[entry.field(need)])

        had = (want for want in entry.scorer.wants if want in fields)
        return Batch(len(fields), {*needs, *had, *(["members"] if members else [])}, fetch)

    def _to_device(self, values: torch.Tensor) -> torch.Tensor:
        device = self._source.device
        return values.to("cpu" if device.type == "mps" else device, copy=True)

    @cached_property
    def _head(self) -> nn.Module:
        inference, images = self._source.inference, self._source.data.splits["test"].images
        assert inference
        assert images
        return inference.head(next(images.batches(torch.arange(1), 1, inference.device)))

    def _module(self, entry: Entry, need: str) -> nn.Module:
        """Copy the model or its head, so that what one scorer does to it reaches no other."""
        inference = self._source.inference
        assert inference
        if (entry.alias, need) not in self._modules:
            module = self._head if need == "head" else Primary(inference.network, self._source.task)
            own = self._source.task.for_scorers(need, copy.deepcopy(module))
            self._modules[entry.alias, need] = own
        return self._modules[entry.alias, need]


def _variants(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield each entry as it is, and at each point of a grid that may choose other layers."""
    for entry in entries:
        yield entry
        with suppress(Exception):  # A faulty grid fails its own scorer, later.
            for point in points_to_try(entry) if entry.layers else ():
                yield replace(entry, scorer=entry.scorer.with_options(**point))
