"""One dataset, one model and one seed, from the base model to the scored samples."""

from dataclasses import dataclass, replace
from typing import Any

from uqbench.cache import Cache
from uqbench.data import Data
from uqbench.devices import hardware
from uqbench.errors import explain
from uqbench.inference import Inference
from uqbench.model import Training
from uqbench.outputs import Source
from uqbench.panel import Panel
from uqbench.plan import Plan
from uqbench.preprocessing import Preprocessing
from uqbench.samples import Samples, score_split
from uqbench.scorer import Scorer
from uqbench.seeding import seeded
from uqbench.tensor_files import encode_state
from uqbench.training import Trainer

_VALUES_PER_BATCH = 1 << 19


@dataclass(frozen=True)
class Job:
    """What one seed produced."""

    seed: int
    samples: dict[str, Samples]
    states: dict[str, bytes]
    """Each fitted scorer's state, as the content of a safetensors file."""
    record: dict[str, Any]
    problems: list[str]


def make_source(
    plan: Plan, data: Data, preprocessing: Preprocessing | None, seed: int, cache: Cache
) -> Source:
    """Fit or load the base model, if there is one, and make it ready to run."""
    config, device = plan.config, plan.device
    batch_size = config.batch_size or _batch_size(data, preprocessing, on_cpu=device.type == "cpu")
    inference = fingerprint = None
    if plan.model is not None and preprocessing is not None:
        train = replace(data, splits={k: v for k, v in data.splits.items() if k == "train"})
        trainer = Trainer(device, cache, f"base model, seed {seed}")
        with seeded(device, "supplied" if plan.model.supplied else seed, "base model"):
            network = plan.model.fit(
                Training(train, plan.task, config.training, preprocessing, trainer)
            )
        seen = data.splits.get("train") or data.splits.get("probe")
        inference = Inference(
            network,
            plan.task,
            plan.samplers,
            device,
            config.precision,
            seen.images if seen else None,
            seed,
        )
        task = (type(plan.task), plan.task.options)
        fingerprint = cache.key(network, task, config.precision, batch_size, hardware(device))
    return Source(data, plan.task, inference, fingerprint, seed, batch_size, device, cache)


def run_job(plan: Plan, source: Source) -> Job:
    """Fit the scorers, and score every split that is not for fitting."""
    panel = Panel(plan.entries, source, plan.find_model)
    panel.fit()
    scored = [role for role in source.data.splits if role not in {"train", "probe"}]
    samples = {role: score_split(panel, role, plan.metrics, plan.config.bins) for role in scored}

    states, problems = {}, []
    for label, scorer in panel.fitted.items():
        try:
            if isinstance(scorer, Scorer) and (state := scorer.state_dict()):
                states[label] = encode_state(state, version=scorer.version)
        except Exception as error:
            problems.append(f"{label} failed: its state cannot be saved: {explain(error)}")
    options = {k: v.options for k, v in panel.fitted.items() if isinstance(v, Scorer) and v.options}
    record = {
        "seed": source.seed,
        "weights": source.inference
        and source.cache.fingerprint(source.inference.network.state_dict()),
        "batch_size": source.batch_size,
        "scorer_options": options,
    }
    return Job(source.seed, samples, states, record, problems)


def _batch_size(data: Data, preprocessing: Preprocessing | None, *, on_cpu: bool) -> int:
    """Pick a batch that fits a CPU's cache, or fills a GPU. It never depends on the scorers."""
    test = data.splits["test"]
    if test.images is None:
        return max(1, _VALUES_PER_BATCH // sum(values[0].numel() for values in test.saved.values()))
    shapes = [test.images.shape, *([preprocessing.shape] if preprocessing else [])]
    pixels = max(shape.height * shape.width for shape in shapes)
    return min(max((1 << 18 if on_cpu else 1 << 22) // pixels, 4), 1024)
