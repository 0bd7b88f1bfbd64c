"""A model's fields on one split: computed in one pass, then read from memory or the cache."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from uqbench.base.clock import Clock
from uqbench.base.errors import DataError, Skip
from uqbench.base.progress import progress_bar
from uqbench.cache.store import Cache
from uqbench.data.dataset import GATE_INPUTS, SHIFT, Data, Split, is_labelled
from uqbench.data.fields import MAPS, POOLED, SAMPLES, Fields, Rule
from uqbench.data.misreading import (
    Excerpt,
    Verdict,
    near_chance,
    refuse_misreading,
    require_one_convention,
)
from uqbench.kinds.task import Task
from uqbench.scoring.inference import FEATURES, OUTPUT, SAMPLING, Inference, Part
from uqbench.stats.risk_coverage import Floats

STORED_BYTES = 2 << 30
"""A part larger than this on one split is handed over batch by batch and dropped."""
_FITTED_ON = ("train", "probe")
_WHOLE_LOSS = Rule("meta_labels", ("loss",), lambda loss: loss[:, None])


@dataclass(frozen=True)
class OutputSource:
    """Where the outputs of one model and seed come from. Saved predictions have no inference."""

    data: Data
    task: Task
    device: torch.device
    inference: Inference | None
    seed: int
    batch_size: int
    cache: Cache
    fingerprint: str | None = None
    """What the outputs are cached under. With none, they are not."""
    signature: dict[str, Any] | None = None
    """What the model computes, if this was found out for the fingerprint."""
    clock: Clock = field(default_factory=Clock)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    near_chance: dict[str, bool] = field(default_factory=dict)
    settled: bool = False
    """Whether the reading of outputs and labels has been tested already, as a bundle's has."""


class SplitOutputs:
    """The fields of one split. Its first pass gets everything in `wanted` at once."""

    def __init__(self, source: OutputSource, role: str, wanted: Collection[str]) -> None:
        self.source = source
        self.role = role
        self.split: Split = source.data.splits[role]
        self._wanted = self._parts_for(wanted)
        self._keys = {part: self._key(part) for part in self._wanted}
        self._kept: dict[str, Part] = {}
        self._passed = False
        self._reviewed = source.settled
        self.draws: dict[str, dict[str, Any]] = {}
        """How many passes each sampler made, and whether they were of the tail alone."""
        self._sampling: dict[str, float] = defaultdict(float)
        for part, key in self._keys.items():
            if (entry := source.cache.load(key)) is not None:
                self._kept[part] = Skip(entry["skip"]) if "skip" in entry else entry
                self._sampling[part] = entry.get(SAMPLING, 0.0)
        if isinstance(output := self._kept.get(OUTPUT), dict):
            # The labels are no part of the key, so they may have changed.
            source.task.check_outputs(
                {k: v[: source.batch_size] for k, v in output.items()}, source.data
            )

    @property
    def complete(self) -> bool:
        """Whether all that is wanted is there without running the model."""
        return self._wanted <= self._kept.keys()

    def batches(self, needs: Collection[str], rows: Tensor | None = None) -> Iterator[Fields]:
        """Yield the fields of `rows`, by default all. `needs` must be among those wanted."""
        batches = self._batches(needs, rows)
        batches = batches if self._reviewed or rows is not None else self._reviewing(batches)
        while True:
            with self.source.clock.paused():
                fields = next(batches, None)
            if fields is None:
                return
            yield fields

    def sampling_seconds(self, fields: Collection[str]) -> float:
        """Return how long it took to draw the samples among these fields, even if now cached."""
        return sum(self._sampling.get(name, 0.0) for name in fields)

    def losses(self) -> Floats:
        """Return every row's loss."""
        return torch.cat([fields["loss"].cpu() for fields in self.batches(())]).double().numpy()

    def _reviewing(self, batches: Iterator[Fields]) -> Iterator[Fields]:
        """Test the reading of the split on the way through it, which costs no further pass."""
        source, task, labelled = self.source, self.source.task, is_labelled(self.role)
        # A model's outputs mean the same on every split, but each saved file has its own faults.
        if self.role.startswith(SHIFT) or not (labelled or self.split.saved):
            yield from batches
            return
        step, start = math.ceil(len(self.split) / (task.excerpt_rows or len(self.split))), 0
        pieces: dict[str, list[Tensor]] = defaultdict(list)
        for fields in batches:
            if (first := -start % step) < len(fields):
                some = fields.take(slice(first, len(fields), step)) if step > 1 else fields
                for name, values in task.excerpt(some, labelled=labelled).items():
                    _append(pieces[name], values.to("cpu", copy=True))
            start += len(fields)
            yield fields
        if pieces:
            excerpt = Excerpt({k: torch.cat(v) for k, v in pieces.items()}, source.data, labelled)
            where = "the inputs" if self.role == GATE_INPUTS else f"the {self.role} split"
            overruled = refuse_misreading(task.misreadings(excerpt), task.options, where)
            losses = task.against_chance(excerpt) if labelled else None
            source.near_chance[self.role] = losses is not None and near_chance(*losses)
            source.verdicts[self.role] = Verdict(
                overruled, len(self.split), losses[0] if losses else None
            )
            require_one_convention(source.verdicts)
        self._reviewed = True

    def _batches(self, needs: Collection[str], rows: Tensor | None) -> Iterator[Fields]:
        source, split, size = self.source, self.split, self.source.batch_size
        parts = self._parts_for(needs)
        if not (self._passed or parts <= self._kept.keys()):
            first_pass = self._first_pass()
            if rows is None:
                yield from first_pass
                return
            for _ in first_pass:
                pass
        chosen = split.rows() if rows is None else rows
        missing = parts - self._kept.keys()
        inputs: Iterator[Tensor | None] = repeat(None)
        if split.images is not None and (missing or "inputs" in needs):
            inputs = split.images.batches(chosen, size, source.device)
        for start, images in zip(range(0, len(chosen), size), inputs, strict=False):
            where = slice(start, start + size) if rows is None else rows[start : start + size]
            yield self._fields(where, images, self._compute(images, missing, int(chosen[start])))

    def _first_pass(self) -> Iterator[Fields]:
        source, split, size = self.source, self.split, self.source.batch_size
        assert split.images is not None
        missing = self._wanted - self._kept.keys()
        # Only the splits that scorers are fitted on are read more than once.
        worth_keeping = {p for p in missing if self.role in _FITTED_ON or not p.startswith(MAPS)}
        stores: dict[str, Part] = {}
        with progress_bar(f"Running the model on {self.role}", len(split)) as advance:
            batches = split.images.batches(split.rows(), size, source.device)
            for start, images in zip(range(0, len(split), size), batches, strict=True):
                where = slice(start, start + size)
                fresh = self._compute(images, missing, start)
                self._check(fresh[OUTPUT], start)
                for part in missing:
                    if isinstance(drawn := fresh[part], dict):
                        self._sampling[part] += drawn.get(SAMPLING, 0.0)
                for part in () if source.task.large_outputs else worth_keeping:
                    _store(stores, part, fresh[part], where, len(split))
                yield self._fields(where, images, fresh)
                advance(len(images))
        self._passed = True
        self._kept |= stores
        for part, content in stores.items():
            if isinstance(content, dict | Skip):
                entry = {"skip": str(content)} if isinstance(content, Skip) else content
                timed = {SAMPLING: self._sampling[part]} if SAMPLING in entry else {}
                source.cache.store(self._keys[part], entry | timed)

    def _compute(
        self, images: Tensor | None, parts: Collection[str], start: int
    ) -> dict[str, Part]:
        if not parts or images is None or self.source.inference is None:
            return {}
        return self.source.inference(images, parts, self.source.seed, self.role, start)

    def _check(self, output: Part, start: int) -> None:
        assert isinstance(output, dict)
        for name, values in output.items():
            finite = values.isfinite().reshape(len(values), -1).all(1)
            if not finite.all():
                first = self.split.ids[start + int(finite.int().argmin())]
                raise DataError(f"the model's {name} for {first} are not finite")
        # A gate's model was checked in its run, and a few inputs would prove nothing.
        if start == 0 and self.role != GATE_INPUTS:
            self.source.task.check_outputs(output, self.source.data)

    def _fields(
        self, where: slice | Tensor, images: Tensor | None, fresh: Mapping[str, Part]
    ) -> Fields:
        values: dict[str, Any] = {"labels": self.split.labels[where]}
        values |= {name: saved[where] for name, saved in self.split.saved.items()}
        if images is not None:
            values["inputs"] = images
        for part, content in {**fresh, **self._kept}.items():
            if isinstance(content, Exception):
                values[part] = content
                continue
            for name, value in content.items():
                if isinstance(value, Tensor):
                    values[name] = value[where] if part in self._kept else value
            if "passes" in content:
                self.draws[part] = {key: content[key] for key in ("passes", "tail")}
        return Fields(values, (*self.source.task.rules, _WHOLE_LOSS), self.source.device)

    def _parts_for(self, needs: Collection[str]) -> set[str]:
        if self.source.inference is None:
            return set()
        return {OUTPUT} | {
            n for n in needs if n == FEATURES or n.startswith((SAMPLES, POOLED, MAPS))
        }

    def _key(self, part: str) -> str | None:
        source, images = self.source, self.split.images
        if source.fingerprint is None or source.inference is None or images is None:
            return None
        if part.startswith(MAPS):  # They would fill the disk.
            return None
        sampler = source.inference.samplers.get(part)
        seen = source.inference.fit_images if sampler and sampler.prepares else None
        randomness = sampler and (
            type(sampler),
            sampler.options,
            source.seed,
            self.role,
            seen and seen.identity(),
        )
        return source.cache.key(source.fingerprint, images.identity(), part, randomness)


def _append(pieces: list[Tensor], piece: Tensor) -> None:
    """Keep only a few pieces, since many small ones between large batches fragment the heap."""
    while pieces and len(pieces[-1]) <= len(piece):
        piece = torch.cat([pieces.pop(), piece])
    pieces.append(piece)


def _store(stores: dict[str, Part], part: str, batch: Part, where: slice, total: int) -> None:
    """Copy a batch into the split's tensors, unless the part is too large to keep."""
    if isinstance(batch, Exception):
        stores[part] = batch
        return
    tensors = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
    if where.start == 0 and sum(t[0].nbytes for t in tensors.values()) * total <= STORED_BYTES:
        stores[part] = batch | {
            name: torch.empty((total, *value.shape[1:]), dtype=value.dtype)
            for name, value in tensors.items()
        }
    if isinstance(store := stores.get(part), dict):
        for name, value in tensors.items():
            store[name][where] = value
