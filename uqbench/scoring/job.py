"""One dataset, one model and one seed, from the base model to the tables of scores."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from uqbench.base.crashes import running
from uqbench.base.devices import hardware, images_per_batch
from uqbench.base.errors import DataError, explain
from uqbench.base.heap import reusing_memory
from uqbench.base.seeding import seeded
from uqbench.cache.store import Cache
from uqbench.cache.tensor_files import State, separate
from uqbench.data.dataset import Data, Split
from uqbench.data.images import Images
from uqbench.data.preprocessing import Preprocessing
from uqbench.kinds.model import Training
from uqbench.nets.network import Network
from uqbench.nets.trainer import Trainer
from uqbench.planning.plan import Plan
from uqbench.scoring.inference import Inference
from uqbench.scoring.loading import Setup
from uqbench.scoring.normalisation import require_normalisation
from uqbench.scoring.outputs import OutputSource
from uqbench.scoring.probe_scores import fit_and_score_probe
from uqbench.scoring.score_table import ScoreTable, score_split
from uqbench.scoring.set_runner import SetRunner
from uqbench.scoring.signature import agrees, is_opaque, record_signature, signed
from uqbench.scoring.thumbnails import make_thumbnails
from uqbench.scoring.trial import has_users_code, record_trial

_VALUES_PER_BATCH = 1 << 19
_MOST_PIXELS = 1 << 20


@dataclass(frozen=True)
class Job:
    """What one seed produced."""

    seed: int
    samples: dict[str, ScoreTable]
    states: dict[str, State]
    """Each fitted scorer's."""
    record: dict[str, Any]
    problems: list[str]
    weights: State | None = None
    """The base model's, likewise, unless it was supplied."""
    thumbnails: dict[int, bytes] = field(default_factory=dict)
    probe: pd.DataFrame | None = None
    """Held-out scores on the probe split, which only a gate reads."""


@reusing_memory()
def fit_network(
    plan: Plan, setup: Setup, seed: int, cache: Cache, kind: type[Trainer] = Trainer
) -> Network:
    """Fit, load or restore the base model of one seed."""
    assert plan.model
    assert setup.preprocessing
    if seed in setup.weights:
        return plan.model.restore(setup.weights[seed], plan.task)
    data = setup.data
    train = replace(data, splits={k: v for k, v in data.splits.items() if k == "train"})
    trainer = kind(plan.device, cache, f"base model, seed {seed}")
    with seeded(plan.device, "supplied" if plan.model.supplied else seed, "base model"):
        return plan.model.fit(
            Training(train, plan.task, plan.config.training, setup.preprocessing, trainer)
        )


def make_source(
    plan: Plan, setup: Setup, seed: int, cache: Cache, kind: type[Trainer] = Trainer
) -> OutputSource:
    """Make the base model, if there is one, ready to run."""
    network = fit_network(plan, setup, seed, cache, kind) if plan.model else None
    return source_of(plan, setup, network, seed, cache)


def source_of(
    plan: Plan, setup: Setup, network: Network | None, seed: int, cache: Cache
) -> OutputSource:
    """Make a fitted network the source of the outputs, which the cache keeps."""
    test = setup.data.splits["test"]
    # On fewer images, a mobile network spends as long between its layers as in them.
    size = batch_size(plan, test, setup.preprocessing, 1 if plan.task.large_outputs else 16)
    source = uncached_source(plan, setup.data, network, seed, test.images)
    parts = (type(plan.task), plan.task.options), plan.config.precision, size, hardware(plan.device)
    key = cache.key(network, *parts) if network else None
    settled = "bundle" in setup.inherited
    source = replace(source, batch_size=size, cache=cache, fingerprint=key, settled=settled)
    # Such a model may read a file or a variable, and only its outputs show that this has changed.
    if network and key and (is_opaque(network) or has_users_code(plan.model, plan.registry)):
        return signed(source)
    return source


def uncached_source(
    plan: Plan, data: Data, network: Network | None, seed: int, examples: Images | None = None
) -> OutputSource:
    """Make a source that takes one input at a time, and stores nothing."""
    seen, inference = data.splits.get("train") or data.splits.get("probe"), None
    if network:
        images, precision = seen.images if seen else None, plan.config.precision
        inference = Inference(
            network, plan.task, plan.samplers, plan.device, precision, images, seed, examples
        )
    return OutputSource(data, plan.task, plan.device, inference, seed, 1, Cache(None))


@reusing_memory()
def run_job(plan: Plan, setup: Setup, source: OutputSource) -> Job:
    """Fit the scorers, and score every split that is not for fitting."""
    runner = SetRunner(plan.entries, plan.sets, source, plan.find_model)
    # Without labels there can be no gate, which alone reads probe scores and fitted states.
    probe, withheld = None, setup.inherited.get("scores_only", False)
    if withheld:
        runner.fit()
    else:
        probe = fit_and_score_probe(runner, all_scorers=plan.config.score_probe)
    scored = [role for role in source.data.splits if role not in {"train", "probe"}]
    scored.sort(key=lambda role: role != "calibration")  # Sets are calibrated on the way.
    tables = {
        role: score_split(runner, role, plan.metrics, plan.config.bins, withheld=withheld)
        for role in scored
    }
    if plan.model and not withheld:
        require_normalisation(source, plan.model, tables["test"].table["loss"].to_numpy())

    scorers, states, problems = runner.scorers(), dict[str, State](), []
    for alias, scorer in (scorers | runner.methods()).items():
        try:
            if not (withheld or alias in tables["test"].unscored()):
                with running(f"the scorer {alias}", scorer):
                    state = scorer.state_dict()
                states |= {alias: separate(state, scorer.version)} if state else {}
        except Exception as error:
            problems.append(f"{alias} failed: its state cannot be saved: {explain(error)}")
    network = source.inference and source.inference.network
    record = {
        "seed": source.seed,
        "weights": network and network.fingerprint(),
        "signature": network and _signature(setup, source),
        "trial": record_trial(plan, runner),
        "batch_size": source.batch_size,
        "scorer_options": {alias: one.options for alias, one in scorers.items() if one.options},
        "near_chance": source.near_chance.get("test", False),
    }
    meaning = {key: plan.task.options[key] for key in plan.task.loss_options}
    weights = None
    if network and not (plan.supplied or setup.weights):
        weights = network.stored(meaning).trained_on(setup.trained_on(supplied=False))
    config, images, thumbnails = plan.config, source.data.splits["test"].images, {}
    shown = (setup.public or config.include_private) and not withheld
    if images and shown and source.seed == min(config.seeds):
        thumbnails = make_thumbnails(source, tables["test"].table, scorers)
    return Job(source.seed, tables, states, record, problems, weights, thumbnails, probe)


def _signature(setup: Setup, source: OutputSource) -> dict[str, Any]:
    """Record what the model computes, which must be what it did when a bundle was made."""
    now = record_signature(source)
    then = setup.inherited.get("signatures", {}).get(str(source.seed)) or {}
    if not all(agrees(then.get(inputs), now.get(inputs)) for inputs in ("on_noise", "real")):
        raise DataError(
            f"this is not the model that the bundle was made with, {setup.model}: its code, or a "
            "file that it reads, computes something else"
        )
    return now


def batch_size(
    plan: Plan, test: Split, preprocessing: Preprocessing | None, wanted: int = 1
) -> int:
    """Pick a batch that fits a CPU's cache, or fills a GPU. It never depends on the scorers.

    It has the `wanted` number of images at least, unless they are large.
    """
    if plan.config.batch_size:
        return plan.config.batch_size
    if test.images is None:
        width = sum(values[0].numel() for values in test.saved.values())
        return max(1, _VALUES_PER_BATCH // max(1, width))
    shapes = [test.images.shape, *([preprocessing.shape] if preprocessing else [])]
    size = max((shape[1:] for shape in shapes), key=math.prod)
    fewest = min(wanted, _MOST_PIXELS // math.prod(size))
    return max(images_per_batch(size, plan.device), fewest)
