"""The gate: fit it on a run, save it, load it anywhere, and let it accept or defer."""

import html
import io
import logging
from collections.abc import Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Self

import pandas as pd
from torch import Tensor

from uqbench.base.user_code import with_absolute_files
from uqbench.board.presenters import Presenters
from uqbench.cache.tensor_files import read_state, write_state
from uqbench.gate.building import build_scoring, gate_plan, not_the_model, own_network, state_file
from uqbench.gate.cautions import cautions
from uqbench.gate.deciding import Decider
from uqbench.gate.fitting import (
    choose_job,
    choose_scorer,
    describe,
    make_promise,
    require_calibration,
    require_sets,
    trial_image,
)
from uqbench.gate.inputs import Reader
from uqbench.gate.promise import promise_in_words
from uqbench.gate.scoring import Scoring
from uqbench.gate.tables import confusion_matrix
from uqbench.gate.terms import ByClass, Terms
from uqbench.kinds.gate_method import Thresholds
from uqbench.kinds.writer import Writer
from uqbench.planning.locations import data_folders
from uqbench.records.folders import reading, write_csv, write_manifest, writing
from uqbench.records.migrations import require_enough_for
from uqbench.records.privacy import without_checkpoints
from uqbench.records.replay import (
    adopting,
    base_network,
    computes,
    is_code,
    require_same_outputs,
    where_it_ran,
)
from uqbench.records.runs import one_run, unedited
from uqbench.records.schema import GateManifest, SignatureRecord
from uqbench.scoring.signature import signature

log = logging.getLogger(__name__)
WEIGHTS = "weights.safetensors"
TRIAL = "trial.safetensors"


class Gate:
    """Accepts inputs such that, with high probability, few of the accepted ones are errors."""

    def __init__(
        self,
        manifest: GateManifest,
        scoring: Scoring,
        trial: Tensor | None,
        data: Sequence[Path] = (),
    ) -> None:
        self.record = manifest
        self.manifest = manifest.as_dict()
        """What `manifest.json` holds."""
        own = list(map(float, manifest.class_thresholds))
        thresholds = Thresholds(float(manifest.threshold), dict(enumerate(own)))
        self.threshold = None if own else thresholds.rest
        """The lowest score that is accepted, if that is the same for every prediction."""
        self.thresholds = dict(zip(manifest.classes, own or repeat(self.threshold), strict=False))
        """The lowest score that is accepted, for each predicted class."""
        self.by_split, self.by_class, self.by_limit = map(
            _table, (manifest.by_split, manifest.by_class, manifest.by_limit)
        )
        self.registry = scoring.plan.registry
        self._scoring, self._trial, self._data = scoring, trial, data
        self._decide = Decider(Reader(scoring.plan, manifest), scoring, thresholds)

    @property
    def confusion(self) -> pd.DataFrame:
        """On test, how many of each true class were accepted under each label, or `deferred`."""
        return confusion_matrix(_table(self.record.confusion), self.record.classes)

    @property
    def cautions(self) -> list[str]:
        """A sentence for each limit that the test split breaks."""
        return list(cautions(self.record, self.by_limit, self.by_class))

    @classmethod
    def fit(
        cls,
        folder: str | Path,
        scorer: str,
        risk: float | None = None,
        *,
        confidence: float = 0.95,
        miss_rate: ByClass = None,
        class_risk: ByClass = None,
        cost: Mapping[str, float] | None = None,
        method: object = None,
        sets: str | None = None,
        tolerance: float | None = None,
        seed: int | None = None,
        dataset: str | None = None,
        model: object = None,
        weights: str | Path | None = None,
        plugins: Sequence[object] = (),
        device: str = "auto",
    ) -> Self:
        """Set the thresholds on the calibration split of the results in `folder`.

        `scorer` may be `best`, which is chosen on probe. `risk` is 0.05 unless a `miss_rate` or a
        `cost` is given. A limit per class is a dict by the classes' names, or one number for each.
        `sets` names one of the run's set methods, whose sets `apply` then returns too.
        `dataset`, `model` and `seed` say which model is meant where there are several. `model`
        and `plugins` also hand over again what the run was given as Python objects.
        """
        terms = Terms.of(risk, confidence, class_risk, miss_rate, cost, tolerance)
        code = with_absolute_files(model) if is_code(model) else None
        run = one_run(Path(folder).expanduser(), dataset, model, data_may_move=False)
        require_enough_for("gate", run.folder, run.manifest)
        job, registry = choose_job(run, seed), adopting(plugins)
        require_calibration(run, job, terms)
        if sets is not None:
            require_sets(run, job, sets)
        alias, others = choose_scorer(run, job, scorer, terms, registry)
        promise = make_promise(run, job, alias, terms, method, registry).updated(chosen_from=others)
        weights = weights and Path(weights).expanduser().absolute()
        with where_it_ran(run):
            manifest = describe(run, job.seed, promise, sets, registry)
            plan = gate_plan(manifest, run.folder, registry, code, device, weights)
            network = base_network(run, job.seed, plan) if plan.model else None
            files = {alias: run.state_file(job.seed, alias) for alias in manifest.versions}
            scoring = build_scoring(manifest, plan, network, files)
            trial = trial_image(run, job.seed, code, weights, registry)
            if inference := scoring.inference:
                require_same_outputs(run, job.seed, inference, trial)
                # Gates are made to be copied, and the image is the user's.
                trial = trial if run.manifest.config.include_private else None
                real = None if trial is None else signature(inference, trial)
                manifest = manifest.updated(signature=signature(inference), trial_signature=real)
            scoring.require_same_scores(manifest.scorer_trial)
            data = data_folders(registry, run.manifest.config.dataset, run.manifest.config.ood)
        # The gate holds the weights themselves.
        manifest = manifest.updated(
            **without_checkpoints(manifest.only("settings", "model_setting"))
        )
        return cls(manifest, scoring, trial, data)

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
        manifest = GateManifest.read(folder, "gate")
        with reading(folder):
            plan = gate_plan(manifest, folder, adopting(plugins), model, device, weights)
            given = weights is not None or (model is not None and manifest.own_weights)
            network = own_network(manifest, plan, folder / WEIGHTS, given=given)
            files = {alias: state_file(folder, alias) for alias in manifest.versions}
            files = {alias: unedited(file, folder, manifest) for alias, file in files.items()}
            scoring = build_scoring(manifest, plan, network, files)
            then = SignatureRecord(on_noise=manifest.signature, real=manifest.trial_signature)
            trial = read_state(folder / TRIAL)["image"] if then.real else None
            if scoring.inference and not computes(scoring.inference, then, trial):
                how = "its code, or a file that it reads, computes something else"
                raise not_the_model(manifest, f"the weights are the same, but {how}")
            scoring.require_same_scores(manifest.scorer_trial)
            return cls(manifest, scoring, trial)

    def save(self, out: str | Path, *, overwrite: bool = False) -> None:
        """Write the gate into a folder, with its tables and a report."""
        out = Path(out).expanduser()
        with writing(out, "gate", overwrite=overwrite, inputs=self._data) as new:
            for alias, state in self._scoring.states.items():
                write_state(state_file(new, alias), state)
            if network := self._scoring.network:
                network.stored().write(new / WEIGHTS)
            if self._trial is not None:
                write_state(new / TRIAL, {"image": self._trial})
            write_csv(self.by_split, new / "splits.csv")
            write_csv(self.by_class, new / "classes.csv")
            write_csv(self.by_limit, new / "limits.csv")
            if not (matrix := self.confusion).empty:
                write_csv(matrix.reset_index(allow_duplicates=True), new / "confusion.csv")
            if self.threshold is None:
                listed = pd.DataFrame(self.thresholds.items(), columns=["prediction", "threshold"])
                write_csv(listed, new / "thresholds.csv")
            presenters = Presenters()
            for writer in self.registry.installed(Writer):
                if writer.of_gates:
                    presenters.write(writer(), self, new)
            for failure in presenters.failures.values():
                log.warning("%s", failure)
            write_manifest(new, self.manifest)

    def _repr_html_(self) -> str:
        table = self.by_split.to_html(index=False, na_rep="")
        return f"<p>{html.escape(promise_in_words(self.record))}</p>{table}"

    def apply(
        self, inputs: object, predictions: object = None, *, annotations: str | Path | None = None
    ) -> pd.DataFrame:
        """Return a row for each image or saved prediction, with its `decision` and `reason`.

        A gate on a black box takes that model's `predictions` beside the images. Saved detections
        need the `annotations` that list every image, since some have no detection.
        """
        return self._decide(inputs, predictions, annotations)


def _table(stored: str) -> pd.DataFrame:
    return pd.read_json(io.StringIO(stored), dtype=False, precise_float=True)
