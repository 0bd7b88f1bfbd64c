"""Tune, calibrate and run the set methods of one model and seed, beside its scorers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from uqbench.base.crashes import running
from uqbench.base.errors import released
from uqbench.base.seeding import seeded
from uqbench.data.dataset import is_labelled
from uqbench.data.fields import Batch, Fields
from uqbench.data.scores import Scores, per_sample
from uqbench.kinds.model import Model
from uqbench.kinds.scorer import FALLBACK, Scorer
from uqbench.kinds.set_method import Calibration, SetMethod
from uqbench.planning.scorer_specs import Entry
from uqbench.scoring.outputs import OutputSource
from uqbench.scoring.scorer_runner import ScorerRunner, _of_member
from uqbench.stats.risk_coverage import Floats

SET_LOSS = "set_loss:"
"""Before a set method's name: the column of the share of each truth that its set misses."""
SET_SIZE = "set_size:"
"""Likewise for the size of each set."""

Scored = Mapping[str, Scores | Exception]


class SetRunner(ScorerRunner):
    """Set methods are fitted with the scorers, so that one pass over each split serves both."""

    def __init__(
        self,
        entries: Sequence[Entry],
        sets: Sequence[Entry],
        source: OutputSource,
        find_model: Callable[[Any], Model],
    ) -> None:
        super().__init__([*entries, *sets], source, find_model)
        self.sets = {entry.alias: entry for entry in sets}
        self._to_fit = self.entries
        self.entries = [entry for entry in self.entries if entry.alias not in self.sets]
        self._nonconformity: dict[str, list[Floats]] = defaultdict(list)

    def fit(self, *, keep_outputs: bool = False) -> None:
        """Fit the scorers, and tune the set methods."""
        scorers, self.entries = self.entries, self._to_fit
        super().fit(keep_outputs=keep_outputs)
        self.entries = scorers

    def methods(self) -> dict[str, SetMethod]:
        """Return the set methods by alias, without those that failed or were skipped."""
        return {alias: one for alias, one in self._fitted.items() if isinstance(one, SetMethod)}

    def needs(self) -> set[str]:
        """Return the fields that the scorers and the set methods read."""
        own = (self.sets[alias].fields(one.needs) for alias, one in self.methods().items())
        return super().needs().union(*own)

    def columns(
        self, fields: Fields, scores: Scored, role: str, start: int
    ) -> dict[str, Tensor | Exception]:
        """Judge the sets of a batch that has these scores. The calibration split comes first."""
        if role == "calibration":
            self._observe(fields, scores, role, start)
            if start + len(fields) == len(self.source.data.splits[role]):
                self._calibrate()
        columns: dict[str, Tensor | Exception] = {}
        for alias in self.sets if is_labelled(role) and role != "calibration" else ():
            try:
                judged = fields.extended(sets=self.predict(alias, fields, scores, role, start))
                judged.require(["set_loss", "set_size"])
                # NaN stands for a sample with nothing to cover, such as an image without labels.
                loss = per_sample(judged["set_loss"].nan_to_num(), len(fields))
                columns[SET_LOSS + alias] = loss.where(~judged["set_loss"].isnan().cpu(), torch.nan)
                columns[SET_SIZE + alias] = per_sample(judged["set_size"], len(fields))
            except Exception as error:
                columns[SET_LOSS + alias] = error
        return columns

    def predict(self, alias: str, fields: Fields, scores: Scored, *stage: object) -> Tensor:
        """Return one method's sets for a batch that has these scores, or raise why it cannot."""
        method = self._fitted[alias]
        if isinstance(method, Exception):
            raise method
        assert isinstance(method, SetMethod)
        for name in filter(fields.reads_answers, (*method.needs, *method.wants)):
            raise ValueError(f"{name} comes from the labels, so it can be in fit_needs only")
        return self._call(alias, method.predict, method.needs, fields, scores, *stage)

    def _observe(self, fields: Fields, scores: Scored, *stage: object) -> None:
        for alias, method in self.methods().items():
            with self._blaming(alias):
                needs = {*method.needs, *method.fit_needs} - {"members"}
                found = self._call(alias, method.nonconformity, needs, fields, scores, *stage)
                if found.ndim == 1 and found.isnan().any():
                    raise ValueError("its nonconformity is NaN")
                self._nonconformity[alias].append(found.cpu().numpy().reshape(len(fields), -1))

    def _calibrate(self) -> None:
        data = self.source.data
        split = data.splits["calibration"]
        labels = split.labels.numpy() if split.labels.ndim == 1 else None
        for alias, method in self.methods().items():
            with self._blaming(alias), self._running(alias, "calibrate"):
                scores, notes = _padded(self._nonconformity.pop(alias)), self._accounts[alias].notes
                method.calibrate(Calibration(scores, labels, split.groups, data.classes, notes))

    def _call(
        self,
        alias: str,
        function: Callable[[Batch], Tensor],
        needs: Collection[str],
        fields: Fields,
        scores: Scored,
        *stage: object,
    ) -> Tensor:
        entry = self.sets[alias]
        members = {one.alias: _of_member(one, scores) for one in self._members(entry)}
        batch = self.inputs.batch(entry, needs, fields, members)
        with self._running(alias, *stage), torch.no_grad():
            found = torch.as_tensor(function(batch))
        if found.shape[:1] != (len(fields),):
            raise ValueError(f"it returned shape {tuple(found.shape)} for {len(fields)} samples")
        return found

    @contextmanager
    def _running(self, alias: str, *stage: object) -> Iterator[None]:
        method, source = self.sets[alias].scorer, self.source
        with (
            running(f"the set method {alias}", method),
            seeded(source.device, source.seed, "sets", method.name, *stage),
        ):
            yield

    @contextmanager
    def _blaming(self, alias: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fitted[alias] = released(error)

    def _untuned(self, entry: Entry) -> bool:
        return entry.alias in self.sets and "probe" not in self.source.data.splits

    def fits_on_probe(self, entry: Entry) -> bool:
        """A set method does without the probe if there is none."""
        return not self._untuned(entry) and super().fits_on_probe(entry)

    def _fit(
        self, entry: Entry, choice: Mapping[str, Any], rows: Tensor | None, notes: list[str]
    ) -> Scorer:
        if entry.scorer.fits and self._untuned(entry):
            notes.append(f"{FALLBACK}not tuned, since there is no probe split")
            return entry.scorer.with_options()
        return super()._fit(entry, choice, rows, notes)


def _padded(pieces: Sequence[Floats]) -> Floats:
    """Join batches whose samples have different numbers of parts."""
    joined = np.full((sum(map(len, pieces)), max(piece.shape[1] for piece in pieces)), np.nan)
    start = 0
    for piece in pieces:
        joined[start : start + len(piece), : piece.shape[1]] = piece
        start += len(piece)
    return joined
