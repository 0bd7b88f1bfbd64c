"""The gate: fit it on a run, save it, load it anywhere, and let it accept or defer."""

import io
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from uqbench.data import Split
from uqbench.errors import DataError, InputError
from uqbench.gate.building import build_scoring, gate_plan, own_network, state_name
from uqbench.gate.fitting import choose_job, describe, set_threshold
from uqbench.gate.inputs import Reader
from uqbench.gate.promise import EVERY_CLASS, class_name
from uqbench.gate.scoring import Scoring
from uqbench.progress import progress_bar
from uqbench.stored.folders import read_manifest, reading, write_csv, writing
from uqbench.stored.recall import adopting, base_network, is_code, where_it_ran
from uqbench.stored.runs import one_run
from uqbench.tensor_files import write_state
from uqbench.user_code import with_absolute_files

WEIGHTS = "weights.safetensors"
COLUMNS = ["id", "prediction", "score", "probability", "decision", "reason"]


class Gate:
    """Accepts inputs such that, with high probability, few of the accepted ones are errors."""

    def __init__(
        self, manifest: dict[str, Any], scoring: Scoring, states: Mapping[str, Mapping[str, Any]]
    ) -> None:
        self.manifest = manifest
        self.threshold = float(manifest["threshold"])
        """The lowest score that is accepted."""
        self.by_split, self.by_class = (
            pd.read_json(io.StringIO(manifest[name]), dtype=False)
            for name in ("by_split", "by_class")
        )
        self._scoring, self._states = scoring, states
        self._reader = Reader(scoring.plan, manifest)
        # Seeding and hooks are global, so calls from several threads take turns.
        self._turn = threading.Lock()

    @classmethod
    def fit(
        cls,
        folder: str | Path,
        scorer: str,
        risk: float = 0.05,
        *,
        confidence: float = 0.95,
        class_risk: Mapping[str, float] | float | None = None,
        tolerance: float | None = None,
        seed: int | None = None,
        dataset: str | None = None,
        model: object = None,
        weights: str | Path | None = None,
        plugins: Sequence[object] = (),
        device: str = "auto",
    ) -> Self:
        """Set the threshold on the calibration split of the results in `folder`.

        `dataset`, `model` and `seed` say which model is meant where there are several. `model`
        and `plugins` also hand over again what the run was given as Python objects.
        """
        code = with_absolute_files(model) if is_code(model) else None
        run = one_run(Path(folder).expanduser(), dataset, None if code else model)
        job, registry = choose_job(run, seed), adopting(plugins)
        every = {} if class_risk is None else {EVERY_CLASS: class_risk}
        limits: Any = class_risk if isinstance(class_risk, Mapping) else every
        manifest = set_threshold(run, job, scorer, risk, confidence, limits, tolerance)
        weights = weights and Path(weights).expanduser().absolute()
        with where_it_ran(run):
            manifest |= describe(run, job, scorer)
            plan = gate_plan(manifest, run.folder, registry, code, device, weights)
            network = base_network(run, job.seed, plan) if plan.model else None
            files = {label: run.state_file(job.seed, label) for label in manifest["versions"]}
            scoring, states = build_scoring(manifest, plan, network, files)
        manifest["signature"] = network and scoring.signature().flatten()[:1000].tolist()
        return cls(manifest, scoring, states)

    @classmethod
    def load(
        cls,
        path: str | Path,
        *,
        model: object = None,
        weights: str | Path | None = None,
        plugins: Sequence[object] = (),
        device: str = "auto",
    ) -> Self:
        """Open a saved gate. A `model` or `weights` that are not the gate's own are refused."""
        folder = Path(path).expanduser()
        manifest = read_manifest(folder, "gate")
        with reading(folder):
            plan = gate_plan(manifest, folder, adopting(plugins), model, device, weights)
            given = weights is not None or (model is not None and manifest["own_weights"])
            network = own_network(manifest, plan, folder / WEIGHTS, given=given)
            files = {label: folder / state_name(label) for label in manifest["versions"]}
            scoring, states = build_scoring(manifest, plan, network, files)
            if network:
                then, now = torch.tensor(manifest["signature"]), scoring.signature().flatten()
                if (now[: len(then)] - then).abs().max() > 2e-3 * then.abs().max() + 1e-5:
                    raise InputError(
                        f"this is another model than the gate's {manifest['model']}: "
                        "the weights are the same, but its code computes something else"
                    )
            return cls(manifest, scoring, states)

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the gate into a folder, with its tables and a report."""
        from uqbench.report.page import write_gate_report

        with writing(Path(out).expanduser(), self.manifest, overwrite=overwrite) as new:
            for label, state in self._states.items():
                write_state(new / state_name(label), state)
            if network := self._scoring.network:
                network.stored().write(new / WEIGHTS)
            write_csv(self.by_split, new / "splits.csv")
            write_csv(self.by_class, new / "classes.csv")
            write_gate_report(self, new)

    def apply(self, inputs: object, predictions: object = None) -> pd.DataFrame:
        """Return a row for each image or saved prediction, with its `decision` and `reason`.

        A gate on a black box takes that model's `predictions` beside the images.
        """
        (ids, split, refused), classes, shown = self._reader.read(inputs, predictions)
        rows = [_deferred(name, reason) for name, reason in refused.items()]
        if split is not None:
            with self._turn, progress_bar("Deciding", len(split)) as advance:
                for chosen in split.rows().split(self._scoring.batch_size(split)):
                    rows += self._decide(split.take(chosen), classes)
                    advance(len(chosen))
        by_id = {row[0]: row for row in rows}
        table = pd.DataFrame([by_id[name] for name in ids], columns=COLUMNS)
        return table.assign(id=shown or ids).astype({"score": float, "probability": float})

    def _decide(self, batch: Split, classes: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        try:
            scores, predictions = self._scoring(self._reader.decoded(batch), self.threshold)
        except DataError as error:
            if len(batch) == 1:
                yield _deferred(batch.ids[0], str(error))
            for half in batch.rows().tensor_split(2) if len(batch) > 1 else ():
                yield from self._decide(batch.take(half), classes)
            return
        chances = [None] * len(batch) if scores.probability is None else scores.probability.tolist()
        for name, found, score, chance in zip(
            batch.ids, predictions, scores.score.tolist(), chances, strict=True
        ):
            prediction = class_name(classes, found) if isinstance(found, int) else found
            decision, how = (
                ("accept", "reaches") if score >= self.threshold else ("defer", "is below")
            )
            yield name, prediction, score, chance, decision, f"the score {how} the threshold"


def _deferred(name: str, reason: str) -> tuple[Any, ...]:
    return name, None, None, None, "defer", reason
