"""Run a gate's model and scorer on new inputs."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from uqbench.base.devices import exact_arithmetic
from uqbench.base.errors import InputError, explain
from uqbench.data.dataset import GATE_INPUTS, Data, Split, numbered
from uqbench.data.fields import Fields
from uqbench.data.images import ArrayImages
from uqbench.data.scores import Scores
from uqbench.kinds.scorer import Scorer
from uqbench.nets.network import Network
from uqbench.planning.plan import Plan
from uqbench.planning.scorer_specs import Entry
from uqbench.planning.set_specs import method_of
from uqbench.scoring.job import batch_size, uncached_source
from uqbench.scoring.outputs import SplitOutputs
from uqbench.scoring.set_runner import SetRunner
from uqbench.scoring.signature import noise
from uqbench.scoring.trial import scores_as_before


class Scored(NamedTuple):
    """What a gate makes of one batch."""

    scores: Scores
    predictions: list[Any]
    sets: list[Any] | None


class Scoring:
    """A restored scorer with its members, and any base model and set method of the gate."""

    def __init__(
        self,
        plan: Plan,
        entry: Entry,
        network: Network | None,
        states: Mapping[str, Mapping[str, Any]],
        *,
        reviews: bool,
        sets: Entry | None = None,
    ) -> None:
        self.plan, self.network, self.entry, self.states = plan, network, entry, states
        splits = {}
        if network:
            splits["test"] = Split.unlabelled(numbered("trial", 2), ArrayImages(noise(network)))
        self._source = replace(uncached_source(plan, Data(splits), network, 0), settled=not reviews)
        self.inference = self._source.inference
        self.sets, held = sets, [sets] if sets else []
        self._runner = SetRunner([entry], held, self._source, plan.find_model)
        for one in (*self._runner.entries, *held):
            if (sampler := plan.sampler_of(one)) and sampler.prepares:
                raise InputError(f"{sampler.name} needs training images, which no gate holds")
            self._runner.adopt({one.alias: _restored(one, states.get(one.alias), plan.device)})

    def require_same_scores(self, trial: Mapping[str, Any] | None) -> None:
        """Refuse a scorer that no longer gives the scores that its run recorded."""
        if not scores_as_before(self._runner, self.entry, trial):
            raise InputError(
                f"{self.entry.alias} no longer gives the scores of its run: its code, the model's, "
                "or a file that they read has changed, or its state_dict leaves something out. "
                "Restore that, or run again and fit a new gate"
            )

    def batch_size(self, split: Split) -> int:
        """Return how many of these inputs to take at once."""
        preprocessing = self.network.preprocess.settings if self.network else None
        return batch_size(self.plan, split, preprocessing)

    def __call__(self, split: Split, threshold: float, classes: Sequence[str]) -> Scored:
        """Score one batch, and predict. With an `input` scorer, only what may be accepted."""
        # A set's coverage is over all inputs, so the deferred ones need theirs too.
        lazy = self.network is not None and self.entry.access == "input" and not self.sets
        with exact_arithmetic():
            fields, stage = self._fields(split, self._runner.needs(), run_model=not lazy)
            found = self._runner.score(fields, stage)
            scores, sets = found[self.entry.alias], None
            if isinstance(scores, Exception):
                raise InputError(f"{self.entry.alias} cannot score these inputs: {explain(scores)}")
            if self.sets:
                made = self._runner.predict(self.sets.alias, fields, found, stage)
                sets = method_of(self.sets).as_lists(made, classes)
            rows = split.rows()[scores.score >= threshold] if lazy else split.rows()
            if lazy and len(rows):
                fields, _ = self._fields(split.take(rows), (), run_model=True)
            predictions = np.full(len(split), None)
            if len(rows) and "predictions" in fields:
                for row, value in zip(rows.tolist(), fields["predictions"].tolist(), strict=True):
                    predictions[row] = value
        return Scored(scores, list(predictions), sets)

    def _fields(self, split: Split, needs: Any, *, run_model: bool) -> tuple[Fields, int]:
        # A fixed seed would give every request of a service the same dropout masks.
        content = hashlib.sha256(b"".join(split.images.digests) if split.images else b"")
        for values in split.saved.values():
            content.update(values.contiguous().numpy().tobytes())
        stage = int.from_bytes(content.digest()[:8])
        source = replace(
            self._source,
            data=Data({GATE_INPUTS: split}),
            inference=self.inference if run_model else None,
            seed=stage,
            batch_size=len(split),
        )
        (fields,) = SplitOutputs(source, GATE_INPUTS, needs).batches(needs)
        return fields, stage


def _restored(entry: Entry, state: Mapping[str, Any] | None, device: torch.device) -> Scorer:
    alias, scorer = entry.alias, entry.scorer.with_options()
    if state is not None:
        scorer.load_state_dict({name: _on(device, value) for name, value in state.items()})
    elif scorer.fits:
        raise InputError(
            f"{alias} is fitted but has no state_dict, which a gate needs"
            if type(scorer).state_dict is Scorer.state_dict
            else f"the fitted state of {alias} is not in this folder; use that of its own run"
        )
    return scorer


def _on(device: torch.device, value: Any) -> Any:
    stays = not isinstance(value, Tensor) or (device.type == "mps" and value.dtype == torch.float64)
    return value if stays else value.to(device)
