"""Write a bundle: the splits and the weights of a run, for scoring on another machine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uqbench.base.errors import InputError
from uqbench.base.progress import progress_bar
from uqbench.base.user_code import code_files, with_absolute_files, with_files
from uqbench.bundles.reading import split_files, weights_file
from uqbench.bundles.withholding import check_noise, source_tag, without_labels
from uqbench.cache.store import Cache
from uqbench.cache.tensor_files import write_state
from uqbench.data.dataset import Data, Split
from uqbench.kinds.registry import Registry
from uqbench.records.folders import check_out, write_manifest, writing
from uqbench.records.manifest import summary
from uqbench.records.migrations import require_enough_for
from uqbench.records.privacy import shared_title, without_checkpoints
from uqbench.records.replay import (
    adopting,
    base_network,
    portable_settings,
    real_image,
    recalled_plan,
    recorded_signature,
    reloaded,
    require_same_outputs,
    where_it_ran,
)
from uqbench.records.runs import Run
from uqbench.records.schema import (
    Basis,
    BundleManifest,
    BundleSettings,
    RunManifest,
    SignatureRecord,
)
from uqbench.scoring.inference import Inference
from uqbench.scoring.job import uncached_source
from uqbench.scoring.signature import record_signature

_OF_RANKING = ("baseline", "headline", "bins", "rank_by", "ood_rank_by")
_OF_JOBS = ("seeds", "batch_size", "names")
_OF_DATA = ("dataset", "public", "classes", "class_map", "ood_groups")
_OF_MODEL = ("public_model", "supplied", "preprocessing", "outputs", "model_code")
_BATCH = 64


def write_bundle(
    run: Run,
    out: Path,
    settings: Mapping[str, Any],
    model: object,
    plugins: Sequence[object],
    *,
    withhold: bool,
    overwrite: bool,
) -> None:
    """Load the run's data again, check it against the manifest, and store it with the weights."""
    check_out(out, "bundle", ("splits", "weights"), overwrite=overwrite)
    old, out, registry = run.manifest, out.absolute(), adopting(plugins)
    if old.bundle:
        raise InputError(f"{run.folder} is a run on a bundle already; pass that bundle on")
    require_enough_for("bundle", run.folder, old)
    model = with_absolute_files(model)
    with where_it_ran(run):
        plan = recalled_plan(run, settings, model, registry)
        setup, seeds = reloaded(run, plan), old.config.seeds if plan.model else ()
        data = setup.data
        if withhold:
            check_noise(data, plan.config.split_seed)
            data = without_labels(data, old)
        signatures = {str(seed): recorded_signature(run, seed) for seed in seeds}
        with writing(out, "bundle", overwrite=overwrite) as new:
            for role, split in data.splits.items():
                _write_split(split, *split_files(new, role))
            for seed in seeds:
                network = base_network(run, seed, plan)
                inference = Inference(network, plan.task, {}, plan.device, "float32", None, seed)
                require_same_outputs(run, seed, inference, real_image(run, seed, setup))
                if withhold and signatures[str(seed)].row is not None:
                    # It names a row of calibration, which now has another order.
                    found = record_signature(uncached_source(plan, data, network, seed))
                    signatures[str(seed)] = SignatureRecord(**found)
                weights_file(new, seed).parent.mkdir(exist_ok=True)
                seen = setup.trained_on(supplied=old.supplied)
                network.stored().trained_on(seen).write(weights_file(new, seed))
            manifest = BundleManifest(
                kind="bundle",
                model=shared_title(old, private=settings.get("include_private", False)),
                settings=_settings(old, registry),
                has_model=old.plugins.model is not None,
                has_dataset=old.config.dataset is not None,
                roles=list(setup.data.splits),
                signatures=signatures,
                withheld=withhold,
                basis=_basis(old, data),
                **old.only(*_OF_DATA, *_OF_MODEL),
            )
            write_manifest(new, manifest.as_dict())


def _basis(old: RunManifest, data: Data) -> Basis:
    return Basis(
        source=source_tag(old),
        splits={role: summary(split, Cache(None)) for role, split in data.splits.items()},
        weights={str(job.seed): job.weights for job in old.jobs},
        precision=old.config.precision,
    )


def _settings(old: RunManifest, registry: Registry) -> BundleSettings:
    """Keep the settings that travel, and no path to the data."""
    config = old.config
    local = {alias for alias, one in old.plugins.scorers.items() if not one.distribution_version}
    # A scorer that needs a checkpoint of its own cannot run elsewhere either.
    local |= {alias for alias, own in config.scorer.items() if own != without_checkpoints(own)}
    return BundleSettings(
        # Whoever runs the bundle must name any code.
        model=with_files(without_checkpoints(config.model), lambda spec: Path(spec).name),
        scorers=[alias for alias in old.ranked if alias not in local],
        scorer={k: v for k, v in config.scorer.items() if k not in local and not code_files(v)},
        **portable_settings(old, registry) | config.only(*_OF_RANKING, *_OF_JOBS),
    )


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
