"""Write a bundle: the splits and the weights of a run, for scoring on another machine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.cache import Cache
from uqbench.config import load_config
from uqbench.data import Split
from uqbench.errors import InputError
from uqbench.loading import Setup, load_dataset, load_predictions
from uqbench.plan import Plan, make_plan
from uqbench.progress import progress_bar
from uqbench.stored.bundles import file_hash, split_files, weights_file
from uqbench.stored.folders import check_out, writing
from uqbench.stored.manifest import summary
from uqbench.stored.recall import (
    PORTABLE,
    adopting,
    base_network,
    model_setting,
    portable_task,
    require_plain,
    where_it_ran,
)
from uqbench.stored.runs import Run
from uqbench.tensor_files import write_state
from uqbench.user_code import code_files, require_known_code, with_absolute_files

_OF_DATA = ("dataset", "predictions", "splits", "split_seed", "ood", "shifts", "data_root", "task")
_OF_RANKING = (
    "baseline",
    "headline",
    "seeds",
    "bins",
    "rank_by",
    "ood_rank_by",
    "batch_size",
    "names",
)
_INHERITED = (
    "dataset",
    "model",
    "public_model",
    "supplied",
    "public",
    "preprocessing",
    "outputs",
    "model_code",
)
_BATCH = 64


def write_bundle(
    run: Run,
    out: Path,
    settings: Mapping[str, Any],
    model: object,
    plugins: Sequence[object],
    *,
    overwrite: bool,
) -> None:
    """Load the run's data again, check it against the manifest, and store it with the weights."""
    check_out(out, "bundle", ("splits", "weights"), overwrite=overwrite)
    old, out, registry = run.manifest, out.absolute(), adopting(plugins)
    config, model = old["config"], with_absolute_files(model)
    if "bundle" in old:
        raise InputError(f"{run.folder} is a run on a bundle already; pass that bundle on")
    manifest = {key: old[key] for key in _INHERITED if key in old} | {"kind": "bundle"}
    with where_it_ran(run):
        recalled = {key: config[key] for key in (*_OF_DATA, *PORTABLE) if key not in settings}
        require_plain([recalled, old["origin"]["given"]], "some of the data", "dataset= or ood=")
        for plugin in () if plugins else config["plugins"]:
            require_known_code(plugin, old["origin"]["code"], run.folder)
            registry.adopt(plugin)
        if old["plugins"]["model"]:
            hashes = old["origin"]["code"]
            recalled["model"] = model_setting(config["model"], model, hashes, run.folder)
            recalled["model"] |= settings.get("model", {})
        require_known_code([recalled.get(key) for key in _OF_DATA], {}, run.folder)
        plan = make_plan(load_config(None, settings, recalled, {"device": "cpu"}), registry)
        setup = _reload(run, plan)
        with writing(out, manifest, overwrite=overwrite) as new:
            for role, split in setup.data.splits.items():
                _write_split(split, *split_files(new, role))
            for seed in config["seeds"] if plan.model else ():
                weights_file(new, seed).parent.mkdir(exist_ok=True)
                base_network(run, seed, plan).stored().write(weights_file(new, seed))
            manifest |= _description(old, setup, new)


def _reload(run: Run, plan: Plan) -> Setup:
    given = run.manifest["origin"]["given"] or {"test": plan.config.predictions}
    setup = load_dataset(plan) if plan.config.dataset else load_predictions(plan, given)
    for role, then in run.manifest["splits"].items():
        now = summary(setup.data.splits[role], Cache(None)) if role in setup.data.splits else {}
        saved = run.manifest["format_version"] > 1
        if any(now.get(key) != then[key] for key in then if saved or key != "saved_fingerprint"):
            raise InputError(f"the {role} split is no longer what {run.folder} was run on")
    return setup


def _description(old: Mapping[str, Any], setup: Setup, folder: Path) -> dict[str, Any]:
    """Keep the settings that travel, and no path to the data."""
    config, scorers = old["config"], old["plugins"]["scorers"]
    settings = {key: config[key] for key in (*PORTABLE, *_OF_RANKING, "model") if key in config}
    settings["task"] = portable_task(old)
    settings["model"] = _without_paths(config["model"])
    local = {label for label, one in scorers.items() if not one["distribution_version"]}
    settings["scorers"] = [label for label in old["ranked"] if label not in local]
    settings["scorer"] = {
        k: v for k, v in config["scorer"].items() if k not in local and not code_files(v)
    }
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {
        "settings": settings,
        "has_model": old["plugins"]["model"] is not None,
        "has_dataset": config["dataset"] is not None,
        "roles": list(setup.data.splits),
        "classes": old["classes"],
        "class_map": old["class_map"],
        "ood_groups": old["ood_groups"],
        "hashes": {path.relative_to(folder).as_posix(): file_hash(path) for path in files},
    }


def _without_paths(model: Any) -> Any:
    """The bundle has the weights, and whoever runs it must name any code."""
    if isinstance(model, Mapping):
        return {
            k: _without_paths(v) for k, v in model.items() if k not in {"weights", "checkpoints"}
        }
    return Path(model).name if isinstance(model, str) and code_files(model) else model


def _write_split(split: Split, table: Path, pixels: Path) -> None:
    table.parent.mkdir(exist_ok=True)
    state: dict[str, Any] = {"labels": split.labels, "ids": list(map(str, split.ids))}
    state["groups"] = None if split.groups is None else np.asarray(split.groups).tolist()
    state |= {f"saved:{name}": values for name, values in split.saved.items()}
    if images := split.images:
        # A file's digest is that of its bytes, which its pixels alone would not give back.
        state["digests"] = [digest.hex() for digest in images.digests]
        with pixels.open("wb") as file, progress_bar(f"Freezing {table.stem}", len(split)) as step:
            for number, batch in enumerate(images.read(split.rows(), _BATCH)):
                array = batch.contiguous().numpy()
                if not number:
                    header = np.lib.format.header_data_from_array_1_0(array)
                    header["shape"] = (len(split), *array.shape[1:])
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(array.data)
                step(len(batch))
    write_state(table, state)
