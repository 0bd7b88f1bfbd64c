"""Read a bundle, so that a run scores the very samples and weights that another one did."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from uqbench.base.errors import InputError
from uqbench.base.user_code import require_known_code
from uqbench.cache.tensor_files import read_state
from uqbench.data.dataset import OOD, Data, Split
from uqbench.data.images import Images
from uqbench.data.overlap import drop_overlap
from uqbench.data.preprocessing import Shape
from uqbench.kinds.registry import Registry
from uqbench.kinds.scorer import Scorer
from uqbench.planning.plan import Plan
from uqbench.records.folders import named_file, reading
from uqbench.records.ownership import MANIFEST, file_hash
from uqbench.records.replay import is_code, replay, stored_model
from uqbench.records.schema import BundleManifest
from uqbench.scoring.loading import Setup

_OF_DATA = ("dataset", "datasets", "splits", "split_seed", "ood", "shifts")
_OF_MODEL = ("models", "predictions", "training", "precision", "task")
_INHERITED = ("supplied", "outputs", "model_code", "public_model", "signatures")


def split_files(folder: Path, role: str) -> tuple[Path, Path]:
    """Locate a split's table and its pixels."""
    table = named_file(folder / "splits", role, ".safetensors")
    return table, table.with_suffix(".npy")


def weights_file(folder: Path, seed: int) -> Path:
    """Locate the base model of one seed."""
    return folder / "weights" / f"seed-{seed}.safetensors"


def plan_bundle(
    folder: Path, *overrides: Mapping[str, Any], registry: Registry | None = None
) -> Plan:
    """Resolve the bundle's settings under the user's. Code runs only if the user names it."""
    manifest = BundleManifest.read(folder, "bundle")
    tables = [{k: v for k, v in table.items() if v is not None} for table in overrides]
    models = [table.pop("model") for table in tables if "model" in table]
    fixed = [key for key in (*_OF_DATA, *_OF_MODEL) if any(table.get(key) for table in tables)]
    fixed += ["model" for model in models if isinstance(model, Mapping) or not is_code(model)]
    if fixed:
        raise InputError(f"a bundle fixes the {fixed[0]} setting; leave it out")
    settings = manifest.settings
    require_known_code(settings.scorer, {}, folder)
    named = next((t["scorers"] for t in tables[::-1] if "scorers" in t), settings.scorers)
    stored = settings.updated(
        scorer=_usable(settings.scorer, named if isinstance(named, list) else [named]),
        model=settings.model if manifest.has_model else {},
    )
    # The splits are stored, so these only say what kind of data there is.
    data = {
        "predictions": None if manifest.has_model else manifest.model,
        "ood": [role for role in manifest.roles if role.startswith(OOD)],
        "dataset": manifest.dataset if manifest.has_dataset else None,
    }
    code = models[-1] if models else None
    plan = replay(folder, stored.as_dict(), data, *tables, model=code, hashes={}, registry=registry)
    if manifest.has_model and not set(plan.config.seeds) <= set(settings.seeds):
        raise InputError(f"{folder} holds models only for the seeds {settings.seeds}")
    if manifest.withheld and plan.sets:
        raise InputError(f"prediction sets need labels, which {folder} withholds; leave them out")
    if manifest.withheld and plan.config.score_probe:
        raise InputError(
            f"score_probe serves a gate, which needs labels that {folder} withholds; leave it out"
        )
    return plan


def load_bundle(folder: Path, plan: Plan) -> Setup:
    """Check every file against its hash, and read the splits and weights."""
    manifest = BundleManifest.read(folder, "bundle")
    with reading(folder):

        def checked(path: Path) -> Path:
            if file_hash(path) != manifest.hashes[path.relative_to(folder).as_posix()]:
                raise ValueError(f"{path.name} does not match its hash")
            return path

        splits = {}
        for role in manifest.roles:
            table, pixels = split_files(folder, role)
            state, images = read_state(checked(table)), None
            if "digests" in state:
                digests = list(map(bytes.fromhex, state["digests"]))
                array = np.load(checked(pixels), mmap_mode="r")
                content = manifest.hashes[f"splits/{pixels.name}"]
                images = _BundledImages(array, np.arange(len(array)), digests, content)
            splits[role] = _split(state, images)
        seeds = plan.config.seeds if plan.model else ()
        weights = {s: stored_model(checked(weights_file(folder, s)), manifest) for s in seeds}
        data = Data(splits, **manifest.only("classes", "class_map", "ood_groups"))
        # An earlier version kept rows in probe and calibration that are evaluated too.
        data = data if manifest.withheld else drop_overlap(data, plan.task.rules)
        own = {"bundle": file_hash(folder / MANIFEST), "scores_only": manifest.withheld}
        return Setup(
            data,
            manifest.parsed_preprocessing(),
            manifest.dataset,
            manifest.model,
            manifest.public,
            weights=weights,
            inherited=manifest.only(*_INHERITED) | own,
        )


def _usable(options: Mapping[str, Any], named: Sequence[Any]) -> dict[str, Any]:
    """Drop the options of scorers that are neither asked for nor installed here."""
    registry, kept = Registry(), {}
    for alias, own in options.items():
        plain = {key: value for key, value in own.items() if key not in {"use", "grid"}}
        with suppress(InputError):
            if alias not in named:
                registry.create(Scorer, own.get("use", alias), plain)
            kept[alias] = own
    return kept


def _split(state: Mapping[str, Any], images: Images | None) -> Split:
    groups = None if state["groups"] is None else np.array(state["groups"], object)
    saved = {k.removeprefix("saved:"): v for k, v in state.items() if k.startswith("saved:")}
    return Split(np.array(state["ids"], object), state["labels"], images, groups, saved)


@dataclass(frozen=True)
class _BundledImages(Images):
    """Some `rows` of pixels that stay on disk. `content` is the hash of their file."""

    pixels: NDArray[Any]
    rows: NDArray[np.int64]
    hashes: list[bytes]
    content: str

    @property
    def shape(self) -> Shape:
        return Shape(*self.pixels.shape[1:])

    @property
    def digests(self) -> list[bytes]:
        return [self.hashes[row] for row in self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def identity(self) -> object:
        return self.content, self.rows

    def take(self, rows: torch.Tensor) -> "_BundledImages":
        return replace(self, rows=self.rows[rows.numpy()])

    def read(self, rows: torch.Tensor, batch_size: int) -> Iterator[torch.Tensor]:
        for chosen in rows.split(batch_size):
            yield torch.from_numpy(np.array(self.pixels[self.rows[chosen.numpy()]]))
