"""Resolve a config into plugins, so that a mistake shows before any long work starts."""

from dataclasses import dataclass, field, replace

import torch

from uqbench.base.devices import find_device
from uqbench.base.errors import InputError
from uqbench.cache.tensor_files import task_options
from uqbench.kinds.learner import Learner
from uqbench.kinds.metric import Metric
from uqbench.kinds.model import Model
from uqbench.kinds.registry import Registry
from uqbench.kinds.sampler import Sampler
from uqbench.kinds.shift import Shift
from uqbench.kinds.task import Task
from uqbench.planning.config import Config, load_config
from uqbench.planning.metric_specs import choose_metrics
from uqbench.planning.ood_and_shifts import OodSet, parse_ood, plan_shifts
from uqbench.planning.scorer_specs import Entry, by_alias, involved, line_up
from uqbench.planning.set_specs import line_up_sets


@dataclass(frozen=True)
class Plan:
    """The plugins of a run. There is no model where the predictions were made elsewhere."""

    config: Config
    registry: Registry
    device: torch.device
    task: Task
    model: Model | None
    entries: list[Entry]
    samplers: dict[str, Sampler]
    metrics: list[Metric]
    ood: list[OodSet]
    shifts: dict[str, tuple[Shift, int]]
    learners: dict[str, Learner] = field(default_factory=dict)
    """The methods of a semi-supervised run, by alias."""
    sets: list[Entry] = field(default_factory=list)
    """The set methods."""

    @property
    def supplied(self) -> bool:
        """Whether the base model was trained outside this run."""
        return self.model is None or self.model.supplied

    def sampler_of(self, entry: Entry) -> Sampler | None:
        """Return the sampler that a scorer draws from, if it does."""
        return self.samplers.get(entry.sampler) if "samples" in entry.scorer.needs else None

    def find_model(self, spec: object) -> Model:
        """Look up another model, such as a meta-model."""
        return self.registry.create(Model, spec)


def make_plan(config: Config, registry: Registry | None = None) -> Plan:
    """Look up and configure every plugin but the dataset."""
    # A job of Slurm's looks its device up on its own node.
    device = find_device("cpu" if config.slurm is not None else config.device)
    registry = registry or Registry(config.plugins, config.block)
    task = registry.create(Task, config.task)
    model = registry.create(Model, config.model) if config.predictions is None else None
    if model and model.weights:
        learnt = task_options(model.weights).items()
        kept = {*task.loss_options} - {*task.label_options, *config.task.options}
        usable = {key: value for key, value in learnt if key in kept}
        task = task.with_options(**usable)
    if model and config.score_columns:
        raise InputError("score_columns are read from saved predictions, and this run has none")
    sampler = "" if model is None or model.sampled else config.default_sampler
    entries = line_up(config, registry, sampler, task.name)
    sets = line_up_sets(config, registry, sampler, task.name, entries)
    sampled = {e.sampler for e in involved([*entries, *sets]) if "samples" in e.scorer.needs}
    samplers = {
        name: registry.create(Sampler, name, config.sampler.get(name))
        for name in sorted((sampled | config.sampler.keys()) - {""})
    }
    metrics = choose_metrics(
        config, registry, [task.loss_kind], ood=bool(config.ood), sets=bool(sets), task=task.name
    )
    ood = list(map(parse_ood, config.ood))
    shifts = plan_shifts(config.shifts, registry, in_place=task.whole_images)
    if shifts and model is None:
        raise InputError("a shift changes the images, so it needs a model that can be run on them")
    return Plan(
        config, registry, device, task, model, entries, samplers, metrics, ood, shifts, sets=sets
    )


def make_ssl_plan(config: Config, registry: Registry | None = None) -> Plan:
    """Look up the methods, and the scorers that they ask for. Only `train` and `test` are used."""
    registry, settings = registry or Registry(config.plugins, config.block), config.ssl
    if config.ood or config.shifts or config.predictions is not None:
        raise InputError("ssl takes no ood, shifts or predictions")
    if config.training.epochs or config.training.steps:
        raise InputError("ssl sets the length of training by ssl.steps, not by training.epochs")
    wanted, learners = by_alias(settings.methods), {}
    for alias in (*wanted, *settings.method):
        options = dict(settings.method.get(alias, {}))
        learners[alias] = registry.create(
            Learner, options.pop("use", wanted.get(alias, alias)), options
        )
    learners = {alias: learners[alias] for alias in wanted}
    scorers = [alias for learner in learners.values() for alias in learner.scorers]
    splits = config.splits.model_copy(update={"probe": 0, "calibration": 0})
    usual = {"scorers": scorers or [config.baseline], "splits": splits, "metrics": [], "sets": []}
    plan = make_plan(
        config.model_copy(update=usual | {"rank_by": load_config(None).rank_by}), registry
    )
    if plan.task.loss_kind != "binary":
        raise InputError(f"ssl needs one class for each image, and this is {plan.task.name}")
    if plan.supplied:
        raise InputError("ssl trains its model, so it takes no weights; set model.train if needed")
    ranking = {"rank_by": settings.rank_by, "baseline": settings.baseline, "splits": splits}
    config = config.model_copy(update=ranking)
    metrics = choose_metrics(config, registry, [plan.task.loss_kind], ood=False, benchmark="ssl")
    return replace(plan, config=config, metrics=metrics, learners=learners)
