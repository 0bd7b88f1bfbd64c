"""Run a submission's scorers on a bundle, in a child process that has a cache of its own."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uqbench.base.errors import InputError, explain
from uqbench.base.progress import progress_bar
from uqbench.base.seeding import derive_seed
from uqbench.base.user_code import require_known_code, with_absolute_files
from uqbench.bundles.matching import Bundle
from uqbench.bundles.reading import load_bundle, plan_bundle
from uqbench.bundles.submitted import read_submission
from uqbench.kinds.registry import Registry
from uqbench.kinds.scorer import Scorer
from uqbench.planning.plan import Plan
from uqbench.records.replay import adopting
from uqbench.records.runs import Run
from uqbench.running.limits import Limits
from uqbench.running.pipeline import run_pipeline
from uqbench.running.seeds import Work
from uqbench.scoring.loading import Setup

_REQUEST, _REFUSAL = "request.json", "refusal.txt"


def settings_of(run: Run, aliases: Sequence[str]) -> dict[str, Any]:
    """Return how a submission set these scorers up. None of its other settings is used."""
    config, plugins = run.manifest.config, run.manifest.plugins
    involved = {member for alias in aliases for member in plugins.with_members(alias)}
    options = {alias: own for alias, own in config.scorer.items() if alias in involved}
    # A scorer that was given as a Python object has its options in the list of scorers.
    for listed in config.only("scorers", "add_scorers").values():
        for one in listed if isinstance(listed, list) else ():
            if isinstance(one, dict) and (name := str(one.get("name"))) in involved:
                options[name] = {k: v for k, v in one.items() if k != "name"} | options.get(
                    name, {}
                )
    settings = {"scorers": list(aliases), "scorer": options}
    settings |= config.only("sampler", "default_sampler")
    require_known_code(settings, {}, run.folder)
    return settings


@dataclass(frozen=True)
class Rerun:
    """What the maintainer chooses about such runs: only they name code, or a device."""

    limits: Limits
    model: str | None
    plugins: Sequence[str | Path]
    device: str | None

    def __call__(
        self, bundle: Bundle, settings: dict[str, Any], draws: int = 0, out: Path | None = None
    ) -> list[Run]:
        """Run once with the bundle's seeds, into any `out`; or up to `draws` times with others.

        If the `settings` name no scorers, those of all installed packages but uqbench run.
        """
        with tempfile.TemporaryDirectory(prefix="uqbench-") as name:
            scratch = Path(name)
            folders = [out.absolute()] if out else [scratch / str(n) for n in range(draws or 1)]
            own = {"model": with_absolute_files(self.model), "device": self.device, "resamples": 0}
            request = {
                "bundle": bundle.folder.absolute(),
                "settings": settings | own | {"cache_dir": scratch / "cache"},
                "plugins": [Path(file).expanduser().absolute() for file in self.plugins],
                "folders": folders,
                "other_seeds": bool(draws),
            }
            (scratch / _REQUEST).write_text(json.dumps(request, default=str), encoding="utf-8")
            environment = os.environ | {"UQBENCH_CACHE": str(scratch / "cache")}
            command = [sys.executable, "-c", f"import {__name__} as own; own.serve('.')"]
            with progress_bar(f"Running the scorers on {bundle.title}", 1):
                self.limits.run(command, scratch, environment)
            if (scratch / _REFUSAL).exists():
                raise InputError((scratch / _REFUSAL).read_text(encoding="utf-8"))
            written = [folders[0], *filter(Path.exists, folders[1:])]
            return [run for folder in written for run in read_submission(folder)]


def serve(scratch: str | Path) -> None:
    """Be the child: carry out the request in a folder."""
    request = json.loads(Path(scratch, _REQUEST).read_bytes())
    try:
        bundle, registry = Path(request["bundle"]), adopting(request["plugins"])
        settings = request["settings"]
        settings["scorers"] = settings.get("scorers") or _outside_scorers(registry)
        plan = plan_bundle(bundle, settings, registry=registry)
        # Only the scores are used, and a run needs no metrics but those that rank.
        ranking = {plan.config.rank_by, plan.config.ood_rank_by}
        plan = replace(plan, metrics=[one for one in plan.metrics if one.name in ranking])
        setup, earlier = load_bundle(bundle, plan), None
        for draw, folder in enumerate(request["folders"]):
            result = run_pipeline([_work(plan, setup, draw if request["other_seeds"] else None)])
            result.save(folder, overwrite=True)
            scores = result.samples.drop(columns="seed")
            if earlier is not None and scores.equals(earlier):
                break  # Nothing is random.
            earlier = scores
    except InputError as error:
        Path(scratch, _REFUSAL).write_text(explain(error), encoding="utf-8")


def _outside_scorers(registry: Registry) -> list[str]:
    installed = registry.installed(Scorer)
    if found := [one.name for one in installed if registry.origin(one).distribution != "uqbench"]:
        return found
    raise InputError("no package but uqbench has a scorer installed here")


def _work(plan: Plan, setup: Setup, draw: int | None) -> Work:
    """Give each seed's model the random streams of another seed, for a further `draw`."""
    seeds = sorted(plan.config.seeds)
    others = seeds if draw is None else [derive_seed("draw", draw) % 2**40 + s for s in seeds]
    weights = {
        new: setup.weights[old] for old, new in zip(seeds, others, strict=True) if plan.model
    }
    config = plan.config.model_copy(update={"seeds": others})
    return Work(replace(plan, config=config), lambda _: replace(setup, weights=weights))
