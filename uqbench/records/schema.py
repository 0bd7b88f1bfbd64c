"""What each `manifest.json` holds. A field with a default is one that some folders lack."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from uqbench.data.preprocessing import Preprocessing
from uqbench.kinds.metric import Benchmark
from uqbench.kinds.task import LossKind
from uqbench.records.folders import read_manifest, reading

Options = dict[str, Any]
Hashes = dict[str, str | None]
_STORED_SSL = "place"
"""Format 2 marks a semi-supervised run by this word in `loss_kind`."""


class Record(BaseModel):
    """Part of a manifest. It is written back with the keys that it came with, known or not."""

    model_config = ConfigDict(extra="allow", frozen=True)

    def as_dict(self) -> dict[str, Any]:
        """Return it as it is stored."""
        return self.model_dump(exclude_unset=True)

    def only(self, *keys: str) -> dict[str, Any]:
        """Return those of these keys that it has."""
        return self.model_dump(include=set(keys), exclude_unset=True)

    def updated(self, **changes: Any) -> Self:
        """Return a copy with other values."""
        return self.model_copy(update=changes)


class StoredConfig(Record):
    """The config of a run. Most keys are only passed on, so they are not listed."""

    dataset: Options | None
    model: Options
    task: Options
    training: Options
    seeds: list[int]
    scorer: dict[str, Options]
    ood: list[Any]
    bins: int
    precision: str
    plugins: list[str]
    include_private: bool = False


class PluginRecord(Record):
    """What a plugin is, where it is from, and how it is set up."""

    name: str
    version: Any
    distribution: str
    distribution_version: str
    code: str | None = None
    file: str | None = None
    description: str = ""
    citation: Any
    options: Options


class Entrant(PluginRecord):
    """What has a row in the leaderboard: a scorer, or a semi-supervised method."""

    access: str
    members: list[str]
    sampler: Any
    columns: list[Any] | None = None
    """The fingerprints of the saved columns that it reads."""
    logic: str | None = None
    """A hash of the code without its comments, docstrings and layout."""
    default_grid: Options | None = None
    """What the scorer's own grid left to the probe."""
    outside_data: bool
    unranked: bool = False
    verified: bool | None = None
    """For a submitted scorer, whether the maintainer's record lists its scores."""


class Plugins(Record):
    """The plugins of a run. There is no model where the predictions were made elsewhere."""

    task: PluginRecord
    model: PluginRecord | None
    scorers: dict[str, Entrant]
    samplers: list[PluginRecord]
    metrics: list[PluginRecord]

    def with_members(self, alias: str) -> list[str]:
        """List the scorers that one is made of, and then itself."""
        members = self.scorers[alias].members
        return [*(one for member in members for one in self.with_members(member)), alias]


class SplitRecord(Record):
    """The size and fingerprint of a split's samples, and of any predictions saved for them."""

    samples: int
    fingerprint: str | None
    saved_fingerprint: str | None


class SignatureRecord(Record):
    """Some outputs of a model on noise and, if those tell nothing, on one calibration `row`."""

    on_noise: list[float] | None = None
    row: int | None = None
    real: list[float] | None = None


class JobRecord(Record):
    """The model and the fitted scorers of one seed."""

    seed: int
    weights: str | None
    signature: SignatureRecord | None = None
    trial: Options | None = None
    scorer_options: dict[str, Options] = {}
    near_chance: bool | None = None


class Inputs(Record):
    """What the scorers were fed, so that a gate can refuse something else."""

    shape: list[int] | None
    saved: dict[str, list[int]]


class Origin(Record):
    """The working folder of a run, the predictions that it was given, and the user's code."""

    folder: str
    given: Options
    code: Hashes


class Manifest(Record):
    """The whole file."""

    kind: str
    hashes: dict[str, str] = {}

    @classmethod
    def read(cls, folder: Path, kind: str) -> Self:
        """Read the manifest of a folder of this kind."""
        with reading(folder):
            return cls.model_validate(read_manifest(folder, kind))


class Subject(Record):
    """The dataset and the model that a run is about. Its bundles and gates repeat them."""

    dataset: str
    model: str
    public_model: str
    classes: list[Any]
    preprocessing: Options | None
    outputs: int

    def parsed_preprocessing(self) -> Preprocessing | None:
        """Return how images reach the network, if there is one."""
        return Preprocessing(**self.preprocessing) if self.preprocessing else None


class Results(Manifest):
    """What the manifests of a run and of a merge share."""

    config: StoredConfig
    notes: list[str] = []
    skipped: dict[str, str] = {}
    failures: list[str] = []


class MergeManifest(Results):
    """Several runs by their titles. Each has a folder and a manifest of its own."""

    runs: list[str]


class SampleIndex(Manifest):
    """What `samples/` holds, which every format lists in the same way."""

    splits: dict[str, SplitRecord]
    jobs: list[JobRecord]


class RunManifest(SampleIndex, Results, Subject):
    """What was run, on what, and with which code."""

    benchmark: Benchmark = "scorers"
    plugins: Plugins
    ranked: list[str]
    sets: list[str] = []
    """The set methods. They are described among the scorers."""
    supplied: bool
    public: bool
    loss_kind: LossKind
    loss_options: Options = {}
    loss_definition: Options = {}
    inputs: Inputs
    class_map: Options
    ood_groups: dict[str, str]
    origin: Origin
    model_code: list[str | None] = []
    bundle: str | None = None
    """The hash of the manifest of the bundle that it ran on."""
    scores_only: bool = False
    """Whether that bundle withholds the labels."""
    migrated_from_format_1: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_stored(cls, stored: Options) -> Options:
        is_ssl = stored.get("loss_kind") == _STORED_SSL
        return stored | {"benchmark": "ssl", "loss_kind": "binary"} if is_ssl else stored

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | ({"loss_kind": _STORED_SSL} if self.benchmark == "ssl" else {})


class BundleSettings(Record):
    """The config keys that travel with a bundle."""

    model: Options
    seeds: list[int]
    scorers: list[str]
    scorer: dict[str, Options]


class Basis(Record):
    """What a submission must have run on, and a tag of the run that was frozen."""

    source: str
    splits: dict[str, SplitRecord]
    weights: Hashes
    precision: str


class BundleManifest(Manifest, Subject):
    """A run's splits by their `roles`, and the settings to score them with."""

    settings: BundleSettings
    public: bool
    has_model: bool
    has_dataset: bool
    roles: list[str]
    signatures: dict[str, SignatureRecord] = {}
    withheld: bool = False
    basis: Basis | None = None
    class_map: Options
    ood_groups: dict[str, str]


class Promise(Record):
    """A gate's limits, its threshold, and what that does on each split and class."""

    scorer: str
    chosen_from: list[str] = []
    """The scorers that were compared on probe, if the user left the choice open."""
    method: str = ""
    risk: float | None
    class_risks: dict[str, float]
    miss_rates: dict[str, float] = {}
    costs: dict[str, float] = {}
    confidence: float
    tolerance: float | None
    threshold: str
    """As text, since JSON has no infinity."""
    class_thresholds: list[str] = []
    """Those of the predicted classes, in their order, if they have their own."""
    threshold_in_words: str = ""
    grouped: bool = False
    by_split: str
    by_class: str
    by_limit: str = "[]"
    confusion: str = "[]"


class GateManifest(Manifest, Subject, Promise):
    """A promise, and all that rebuilds and recognises the model and scorer that it holds for."""

    seed: int
    inputs: Inputs
    settings: Options
    model_setting: Options | None
    weights: str | None
    own_weights: bool
    """Whether the model's code brings its weights along."""
    versions: dict[str, list[Any]]
    """The version and the hash of the code of the scorer, and of each of its members."""
    logic: Hashes = {}
    """By the scorers' names, the hashes of their code without comments, docstrings and layout."""
    sets: Options | None = None
    """What rebuilds the set method that it holds, if it holds one."""
    task_version: Any = "1"
    plugin_files: dict[str, str]
    code: Hashes
    reviewed: bool = False
    """Whether the calibration rows passed the test of the reading."""
    signature: list[float] | None = None
    trial_signature: list[float] | None = None
    scorer_trial: Options | None = None
