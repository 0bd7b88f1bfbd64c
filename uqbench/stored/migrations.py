"""Bring result folders of earlier formats up to today's, in memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from uqbench.costs import COSTS
from uqbench.errors import Skip
from uqbench.job import Job
from uqbench.stored.folders import inert
from uqbench.stored.manifest import public_title


def upgrade(folder: Path, manifest: dict[str, Any], jobs: Sequence[Job]) -> None:
    """Fill in what the folder's format did not store."""
    if manifest["format_version"] == 1:
        _from_format_1(folder, manifest, jobs)


def _from_format_1(folder: Path, manifest: dict[str, Any], jobs: Sequence[Job]) -> None:
    """Format 1 kept reasons, notes, costs and sums over batches in its CSV files alone."""
    options: dict[str, Any] = {"dtype": str, "keep_default_na": False}
    results = pd.read_csv(folder / "results.csv", **options)
    results["value"] = results["value"].map(lambda cell: float(cell or "nan"))
    board = pd.read_csv(folder / "leaderboard.csv", **options).query("split == 'test'")
    costs = board.set_index("scorer")[list(COSTS)].apply(pd.to_numeric).astype(float)
    scorers = manifest["plugins"]["scorers"]
    ranked = [label for label in scorers if inert(label) in costs.index]
    for job in jobs:
        for role, samples in job.samples.items():
            split = role.replace("calibration", "test")
            rows = results[(results["seed"] == str(job.seed)) & (results["split"] == split)]
            for row in rows[rows["scorer"] == ""].to_dict("records"):
                if pd.isna(row["value"]):
                    samples.problems[f"metric:{row['metric']}"] = Skip(row["note"])
                elif f"metric:{row['metric']}" not in samples.table:
                    samples.settled[row["metric"]] = row["value"]
            for label in ranked:
                column, own = f"score:{label}", rows[rows["scorer"] == inert(label)]
                if column in samples.table:
                    notes = own.dropna(subset="value")["note"][:1]
                    samples.notes[column] = list(filter(None, notes))
                    samples.costs[column] = dict(costs.loc[str(inert(label))].items())
                else:
                    reason = next(iter(own["note"]), "it was skipped")
                    samples.problems[column] = Skip(reason.replace("failed:", "it failed:", 1))
    given = (manifest["plugins"]["model"] or {"options": {"train": False}})["options"]
    ready = given.get("train") is False and given.get("pretrained") is not False
    losses = jobs[0].samples["test"].table["loss"]
    manifest |= {
        "ranked": ranked,
        "supplied": bool(ready or given.get("weights") or given.get("checkpoints")),
        "loss_kind": "binary" if losses.isin([0, 1]).all() else "unbounded",
        "public": False,
        "public_model": public_title(manifest["model"], given.get("weights")),
        "outputs": max(2, len(manifest["classes"])),
        "inputs": None,
        "origin": {"folder": ".", "code": {}, "given": {}},
    }
    for described in scorers.values():
        described |= {
            "members": None,
            "code": None,
            "outside_data": _pretrained(described["options"]),
        }


def _pretrained(options: object) -> bool:
    if not isinstance(options, dict):
        return False
    return bool(options.get("pretrained")) or any(map(_pretrained, options.values()))
