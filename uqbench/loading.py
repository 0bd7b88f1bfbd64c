"""From a plan to data in which every split has its role."""

from collections.abc import Mapping
from dataclasses import replace

from uqbench.data import ROLES, Data, Dataset, Split, unlabelled
from uqbench.errors import InputError
from uqbench.plan import Plan
from uqbench.saved import join_predictions, read_predictions, title_of
from uqbench.splits import assign_roles, leaks
from uqbench.stress import OodSet, hold_out, ood_roles


def load_dataset(plan: Plan) -> tuple[Data, str]:
    """Load the config's dataset and its OOD sets. Also return its title."""
    config, model, task = plan.config, plan.model, plan.task
    if config.dataset is None:
        raise InputError("the config names no dataset")
    dataset = plan.registry.create(Dataset, config.dataset)
    others = {
        id(one): plan.registry.create(Dataset, one.source, one.options)
        for one in plan.ood
        if not one.classes
    }
    titles = [
        "classes " + " ".join(o.classes) if o.classes else others[id(o)].title for o in plan.ood
    ]
    sets = ood_roles(plan.ood, titles)

    data = task.enrich(dataset.load(config.data_root))
    ood: dict[str, Split] = {}
    if held := {role: one for role, one in sets.items() if one.classes}:
        data, ood = hold_out(data, held)
    ood |= {
        role: others[id(one)].load_unlabelled(config.data_root)
        for role, one in sets.items()
        if not one.classes
    }
    data = task.prepare(data, model)
    if model is None:
        data = join_predictions(data, config.predictions, task, config.score_columns)
    data = assign_roles(data, config.splits, config.split_seed, supplied=plan.supplied)
    splits = {**data.splits, **{role: unlabelled(ood[role].ids, ood[role].images) for role in sets}}
    return _finished(replace(data, splits=splits), sets), dataset.title


def load_predictions(plan: Plan, given: Mapping[str, object]) -> Data:
    """Read saved predictions for the roles that are `given`, and for the OOD sets."""
    if any(one.classes for one in plan.ood):
        raise InputError(
            "classes cannot be held out of a model that is already trained; give a file"
        )
    sets = ood_roles(plan.ood, [title_of(one.source) for one in plan.ood])
    sources = {role: given[role] for role in ROLES if given.get(role) is not None}
    sources |= {role: one.source for role, one in sets.items()}
    data = read_predictions(sources, plan.task, plan.config.score_columns)
    return _finished(plan.task.enrich(data), sets)


def _finished(data: Data, sets: Mapping[str, OodSet]) -> Data:
    groups = {role: one.group for role, one in sets.items() if one.group}
    return replace(data, ood_groups=groups, notes=[*data.notes, *leaks(data.splits)])
