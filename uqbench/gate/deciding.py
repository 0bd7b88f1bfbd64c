"""Accept or defer each input, so that one that cannot be scored spoils no other."""

import threading
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import pandas as pd

from uqbench.base.errors import DataError, InputError
from uqbench.base.progress import progress_bar
from uqbench.data.dataset import Split
from uqbench.data.misreading import MisreadError
from uqbench.gate.inputs import Reader, as_gate_error
from uqbench.gate.scoring import Scoring
from uqbench.kinds.gate_method import Thresholds

COLUMNS = ["id", "prediction", "score", "probability", "decision", "reason"]
SET = "set"


class Decider:
    """Reads inputs, scores them, and holds the scores against the thresholds."""

    def __init__(self, reader: Reader, scoring: Scoring, thresholds: Thresholds) -> None:
        self._reader, self._scoring, self._thresholds = reader, scoring, thresholds
        # Seeding and hooks are global, so calls from several threads take turns.
        self._turn = threading.Lock()

    def __call__(self, inputs: object, predictions: object, annotations: object) -> pd.DataFrame:
        """Return a row for each input, in their order."""
        read = self._reader.read(inputs, predictions, annotations)
        rows = [_deferred(name, reason) for name, reason in read.refused.items()]
        total = sum(len(split) for split, _ in read.parts)
        with self._turn, progress_bar("Deciding", total) as advance:
            for split, classes in read.parts:
                for chosen in split.rows().split(self._scoring.batch_size(split)):
                    rows += self._decide(split.take(chosen), classes)
                    advance(len(chosen))
        by_id = {row[0]: row for row in rows}
        table = pd.DataFrame([by_id[name] for name in read.ids], columns=[*COLUMNS, SET])
        table = table if self._scoring.sets else table.drop(columns=SET)
        return table.assign(id=read.shown or read.ids).astype(
            {"score": float, "probability": float}
        )

    def _decide(self, batch: Split, classes: Sequence[str]) -> list[tuple[Any, ...]]:
        """Halve a batch that fails, until the samples to blame stand alone."""
        try:
            usable, suspect = self._reader.decoded(batch)
            rows = list(self._scored(usable, classes)) if len(usable) else []
        except MisreadError as error:
            raise as_gate_error(error) from None
        except DataError as error:
            if len(batch) == 1:
                return [_deferred(batch.ids[0], str(error))]
            halves = batch.rows().tensor_split(2)
            return [row for half in halves for row in self._decide(batch.take(half), classes)]
        return rows + [_deferred(name, reason) for name, reason in suspect.items()]

    def _scored(self, batch: Split, classes: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        thresholds, task = self._thresholds, self._scoring.plan.task
        scores, predictions, sets = self._scoring(batch, thresholds.lowest, classes)
        chances = [None] * len(batch) if scores.probability is None else scores.probability.tolist()
        if thresholds.by_class and not self._scoring.network and None in predictions:
            raise InputError("this gate has a threshold for each class, so it needs predictions")
        accepted = thresholds.accepts(scores.score.numpy(), predictions)
        which = "the threshold" + " of its class" * bool(thresholds.by_class)
        for name, found, score, chance, accept, own in zip(
            batch.ids,
            predictions,
            scores.score.tolist(),
            chances,
            accepted,
            sets or repeat(None),
            strict=False,
        ):
            prediction = None if found is None else task.name_prediction(found, classes)
            decision, how = ("accept", "reaches") if accept else ("defer", "is below")
            yield name, prediction, score, chance, decision, f"the score {how} {which}", own


def _deferred(name: str, reason: str) -> tuple[Any, ...]:
    return name, None, None, None, "defer", reason, None
