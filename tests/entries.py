"""A maintainer's benchmark, and the ways of entering it honestly or not."""

import json
import shutil
from pathlib import Path

import pandas as pd

import uqbench
from uqbench.records.folders import write_manifest

FAST = {"resamples": 0, "device": "cpu"}


_KEPT = {}


def once(write):
    """Fill the working folder by `write`, or with a copy of what it wrote for an earlier test."""
    here = Path.cwd()
    if write in _KEPT:
        shutil.copytree(_KEPT[write], here, dirs_exist_ok=True)
    else:
        write()
        _KEPT[write] = shutil.copytree(here, here.with_name(f"{here.name}-kept"))


def enter(out, scorers="margin", bundle="bundle", **settings):
    return uqbench.run(bundle, scorers=scorers, out=out, **FAST | {"metrics": "aurc"} | settings)


def merge(*submissions, own="base", bundles="bundle", **settings):
    usual = {"resamples": 0, "metrics": ["accuracy", "aurc"]}
    return uqbench.leaderboard(own, submissions=submissions, bundles=bundles, **usual | settings)


def rows(result):
    return result.leaderboard.query("split == 'test'").set_index("scorer")


def forge(folder, table=None, manifest=None):
    """Change a folder in place, and put its hashes right as a careful forger would."""
    for path in Path(folder).glob("samples/*/test.parquet") if table else ():
        found = pd.read_parquet(path)
        table(found)
        found.to_parquet(path, index=False)
    file = Path(folder, "manifest.json")
    stored = json.loads(file.read_text())
    file.unlink()
    if manifest:
        manifest(stored)
    write_manifest(Path(folder), stored)


def errors_last(alias):
    """Keep a scorer's values, and deal them out so that the errors get the lowest."""

    def change(table):
        order = (-table["loss"]).argsort(kind="stable")
        table.loc[order, f"score:{alias}"] = table[f"score:{alias}"].sort_values().to_numpy()

    return change
