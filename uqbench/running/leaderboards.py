"""Merge result folders, and publish the outcome: the Python twin of `uqbench leaderboard`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from uqbench.base.crashes import watching
from uqbench.base.errors import InputError
from uqbench.base.helper_modules import drop_aliases
from uqbench.base.paths import cache_folder
from uqbench.base.progress import showing_progress
from uqbench.board.merging import merge_folders
from uqbench.board.presenters import Presenters
from uqbench.board.result import Result
from uqbench.kinds.registry import Registry
from uqbench.planning.config import load_config
from uqbench.planning.idle_settings import require_taken
from uqbench.records.folders import Out, check_results
from uqbench.records.ownership import MANIFEST
from uqbench.records.runs import RUNS

OF_SEVERAL = ("systems", "overall")
"""The tables that only a merge or a matrix has."""


def leaderboard(
    folders: str | Path | Iterable[str | Path],
    *overrides: Mapping[str, Any],
    out: Out = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Merge result folders, and rank their scorers again from the stored samples.

    The keywords are config keys of measuring, such as `rank_by`, `metrics`, `seeds` or `bins`.
    """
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
        presenters = Presenters().add_installed(config, registry, OF_SEVERAL)
        check_results(out, [RUNS, *presenters.files], overwrite=overwrite, inputs=kept)
        result = merge_folders(paths, config, registry, settings, *overrides)
    result = replace(result, inputs=kept, presenters=presenters)
    if out is not None:
        result.save(out, overwrite=overwrite)
    drop_aliases()
    return result
