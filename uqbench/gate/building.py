"""Turn a gate's manifest and files back into a model and a scorer, and refuse other ones."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from uqbench.base.errors import InputError
from uqbench.base.user_code import code_files, logic_hash, logic_of_file, same_code
from uqbench.cache.tensor_files import read_state
from uqbench.gate.scoring import Scoring
from uqbench.kinds.registry import Registry
from uqbench.kinds.scorer import Scorer
from uqbench.nets.network import Network
from uqbench.planning.plan import Plan
from uqbench.planning.predictions import column_scorers
from uqbench.records.folders import named_file
from uqbench.records.replay import adopt_stored, rebuilt, replay, stored_model
from uqbench.records.schema import GateManifest, Hashes, Options


def state_file(folder: Path, alias: str) -> Path:
    """Locate a scorer's fitted state in a gate."""
    return named_file(folder, alias, ".safetensors", "scorer-")


def gate_plan(
    manifest: GateManifest,
    folder: Path,
    registry: Registry,
    model: object,
    device: str,
    weights: str | Path | None = None,
) -> Plan:
    """Look the gate's plugins up. A file that the user did not name must be the one that ran."""
    if not manifest.model_setting and (model is not None or weights is not None):
        raise InputError("this gate was fitted on saved predictions, so it takes no model")
    hashes = despite_comments(manifest.plugin_files, manifest.logic, manifest.code)
    adopt_plugins(registry, manifest.plugin_files, hashes, folder)
    columns = manifest.settings["score_columns"]
    named = zip(columns, column_scorers(columns, registry.names(Scorer)), strict=True)
    own: Options = {
        "score_columns": [name for name, one in named if one.name in manifest.versions],
        "predictions": None if manifest.model_setting else manifest.model,
        "device": device,
    }
    stored = manifest.settings | {"model": manifest.model_setting}
    if manifest.model_setting and weights is not None:
        # These weights are the result, and not a start.
        trains = {"train": False} if manifest.model_setting.get("train") else {}
        own["model"] = {"weights": weights} | trains
    plan = replay(folder, stored, own, model=model, hashes=hashes, registry=registry)
    return replace(plan, task=plan.task.as_of(manifest.task_version))


def despite_comments(files: dict[str, str], logic: Hashes, hashes: Hashes) -> Hashes:
    """Renew the hashes of scorers' files in which only comments, docstrings or layout changed."""
    for name, file in files.items():
        if hashes.get(file) and logic.get(name) and logic_of_file(Path(file)) == logic[name]:
            hashes = hashes | code_files(file)
    return hashes


def adopt_plugins(registry: Registry, files: dict[str, str], hashes: Hashes, folder: Path) -> None:
    """Add the file of each plugin that the user has not handed over."""
    missing = (file for name, file in files.items() if name not in registry.adopted)
    adopt_stored(registry, missing, hashes, folder)


def not_the_model(manifest: GateManifest, how: str) -> InputError:
    """Refuse another model than the gate's."""
    return InputError(
        f"this is not the model that the gate was fitted on ({manifest.model}): {how}"
    )


def own_network(manifest: GateManifest, plan: Plan, file: Path, *, given: bool) -> Network | None:
    """Restore the gate's model, or check that the `given` one has its weights."""
    if plan.model is None:
        return None
    stored = None if given else stored_model(file, manifest)
    network = rebuilt(plan, manifest, stored) if stored or plan.supplied else None
    if network is None or network.fingerprint() != manifest.weights:
        how = "the weights differ. A threshold holds only for the model that it was set on"
        raise not_the_model(manifest, how)
    return network


def build_scoring(
    manifest: GateManifest, plan: Plan, network: Network | None, files: Mapping[str, Path]
) -> Scoring:
    """Restore the scorer and any set method from the `files` of them and their members."""
    scorer = next(entry for entry in plan.entries if entry.alias == manifest.scorer)
    own, *sets = (
        one.without({entry.alias for entry in one.with_members()} - manifest.versions.keys())
        for one in (scorer, *plan.sets)
    )
    involved = [entry for one in (own, *sets) for entry in one.with_members()]
    for entry in involved:
        version, code = manifest.versions[entry.alias]
        if str(entry.scorer.version) != str(version):
            raise InputError(
                f"the threshold was set with version {version} of {entry.alias}, "
                f"but this is version {entry.scorer.version}"
            )
        logic, kind = manifest.logic.get(entry.scorer.name), type(entry.scorer)
        if not (same_code(code, kind) or (logic and logic == logic_hash(kind))):
            raise InputError(
                f"the code of {entry.alias} has changed since its scores were made; "
                "restore it, or run again"
            )
    states = {e.alias: read_state(files[e.alias]) for e in involved if files[e.alias].is_file()}
    # Inputs are held to the test of the reading only if the calibration rows passed it.
    return Scoring(
        plan, own, network, states, reviews=manifest.reviewed, sets=next(iter(sets), None)
    )
