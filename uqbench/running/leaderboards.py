"""Merge result folders, and publish the outcome: the Python twin of `uqbench leaderboard`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqbench.base.crashes import watching
from uqbench.base.errors import InputError
from uqbench.base.helper_modules import drop_aliases
from uqbench.base.paths import cache_folder
from uqbench.base.progress import showing_progress
from uqbench.board.presenters import Presenters
from uqbench.board.result import Result
from uqbench.bundles.admitting import Intake
from uqbench.bundles.matching import Folders
from uqbench.kinds.metric import Metric
from uqbench.kinds.registry import Registry
from uqbench.kinds.writer import Writer
from uqbench.planning.config import Config, load_config
from uqbench.planning.idle_settings import given_keys, require_taken
from uqbench.records.folders import Out, check_results
from uqbench.records.ownership import MANIFEST
from uqbench.records.runs import RUNS
from uqbench.report.paper import Latex, Markdown, PaperFigures, PaperWriter
from uqbench.report.site import Site

OF_SEVERAL = ("systems", "overall")
"""The tables that only a merge or a matrix has."""


def leaderboard(
    folders: str | Path | Iterable[str | Path],
    *overrides: Mapping[str, Any],
    submissions: Folders | None = None,
    bundles: Folders | None = None,
    verified: str | Path | None = None,
    only_verified: bool | None = None,
    splits: str | Sequence[str] | None = None,
    display_names: Mapping[str, str] | None = None,
    label: str | None = None,
    column_width: float | str | None = None,
    site: bool | None = None,
    out: Out = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Merge result folders, and rank their scorers again from the stored samples.

    The keywords are config keys of measuring, such as `rank_by`, `metrics`, `seeds` or `bins`.

    The `folders` are trusted. Of `submissions`, only the scores are taken, and only if they match
    one of the `bundles`. Those in the record `verified` are marked, or with `only_verified` kept.

    `metrics`, `scorers`, `splits`, `display_names` and `baseline` choose what the table for a paper
    shows, and `label` is its label in LaTeX. A `column_width` such as `"8.9cm"` adds figures of
    that width. `site` says whether to write the site, which by default several datasets get.
    """
    intake = Intake(bundles, submissions, verified, only_verified)
    listed = [folders] if isinstance(folders, str | Path) else folders
    paths = [Path(folder).expanduser() for folder in listed]
    require_taken("leaderboard", settings, *overrides)
    if not paths:
        raise InputError("name at least one folder of results")
    # A merge may replace an earlier one, but it keeps neither weights nor fitted states.
    kept = [path.resolve() / MANIFEST for path in paths if (path / "samples").is_dir()]
    kept += [file.resolve() for path in paths for file in path.rglob("*.safetensors")]
    config = load_config(None, settings, *overrides)
    with showing_progress(enabled=progress), watching(cache_folder()):
        registry = Registry(config.plugins, config.block)
        shown = _shown(config, registry, set(given_keys([settings, *overrides])))
        shown |= {"splits": [splits] if isinstance(splits, str) else splits, "names": display_names}
        options = {
            Markdown: shown,
            Latex: shown | {"label": label, "column_width": column_width},
            PaperFigures: shown | {"column_width": column_width},
            Site: {"wanted": site},
        }
        presenters = Presenters().add_installed(
            _with(options, config, registry), registry, OF_SEVERAL
        )
        check_results(out, [RUNS, *presenters.files], overwrite=overwrite, inputs=kept)
        if shown.get("scorers"):
            overrides = (*overrides, {"scorers": shown["scorers"]})
            config = load_config(None, settings, *overrides)
        result = intake.merge(paths, config, registry, settings, *overrides)
    for writer in presenters.writers:
        if isinstance(writer, PaperWriter):
            writer.choices.check(result)
    result = replace(result, inputs=kept, presenters=presenters)
    if out is not None:
        result.save(out, overwrite=overwrite)
    drop_aliases()
    return result


def _shown(config: Config, registry: Registry, given: Collection[str]) -> dict[str, Any]:
    """Read what the `given` settings choose for a table. A baseline is among its scorers."""
    shown: dict[str, Any] = {"baseline": config.baseline} if "baseline" in given else {}
    if "scorers" in given:
        names = list(map(str, config.scorers))
        shown["scorers"] = [name for name in shown.values() if name not in names] + names
    if "metrics" in given:
        specs = (one for spec in config.metrics for one in registry.expand(Metric, spec))
        shown["metrics"] = list(dict.fromkeys(registry.create(Metric, one).name for one in specs))
    return shown


def _with(
    options: Mapping[type[Writer], Mapping[str, Any]], config: Config, registry: Registry
) -> Config:
    """Set the options of those writers that are not blocked. The config's own ones win."""
    tables = {
        writer.name: {key: value for key, value in own.items() if value is not None}
        | config.writer.get(writer.name, {})
        for writer, own in options.items()
        if writer in registry.installed(Writer)
    }
    return config.model_copy(update={"writer": config.writer | tables})
