"""Compare `stack` with `sr` in the results of a reference suite, beside a two-member ensemble.

Usage: python benchmarks/second_opinion.py RESULTS DATA

DATA is the suite's data root (docs/suites.md), from which the ensembles' members are run again.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import uqbench
from uqbench.planning.config import load_config
from uqbench.planning.plan import make_plan
from uqbench.scoring.loading import load_dataset
from uqbench.stats.resampling import resamples

RESULTS, DATA = sys.argv[1], Path(sys.argv[2])
SCORERS = ["tta", "second-opinion", "stack", "second-opinion-dinov2", "stack-dinov2", "ensemble"]
PARTNERS = {
    "resnet20": "resnet32",
    "resnet32": "resnet20",
    "resnet44": "resnet56",
    "resnet56": "resnet44",
}


@cache
@torch.no_grad()
def probabilities(name, ids):
    """Run a published ResNet on the test images with these IDs."""
    model = {"name": f"{name}-cifar", "weights": next(DATA.glob(f"cifar-resnets/{name}-*"))}
    settings = {"dataset": str(DATA / "cifar-10"), "model": model, "seeds": 0}
    plan = make_plan(load_config(None, settings, {"splits": {"probe": 0, "calibration": 0}}))
    test = load_dataset(plan).data.splits["test"]
    rows = torch.tensor(pd.Series(range(len(test)), test.ids)[list(ids)].to_numpy())
    network = plan.model.network(plan.model.preprocessing(test.images.shape), 10).eval()
    batches = test.images.batches(rows, 100, torch.device("cpu"))
    return torch.cat([network(batch) for batch in batches]).double().softmax(1)


def ensemble(name, table):
    """Score a ResNet's predictions by their mean probability under it and its partner."""
    own, other = (probabilities(one, tuple(table["id"])) for one in (name, PARTNERS[name]))
    assert np.mean(own.argmax(1).numpy() == table["predictions"]) > 0.999
    return uqbench.log_odds((own + other).log(), own.argmax(1)).numpy()


def compare(metric, parts, against):
    """Tell how each scorer stands `against` `sr`, with a paired 95% interval."""
    table = pd.concat(parts, join="inner")
    strata = {str(number): np.arange(len(part)) for number, part in enumerate(parts)}
    counts = [np.ones((1, len(table)), np.int32), *resamples(strata, 1000)]
    unknown = np.arange(len(table)) >= len(parts[0])
    known = {"ood": unknown} if unknown.any() else {"loss": table["loss"]}
    draws = {}
    for name in ("sr", *SCORERS):
        if f"score:{name}" in table:
            outcomes = uqbench.Outcomes(score=table[f"score:{name}"], **known)
            draws[name] = np.concatenate([metric.weighted(outcomes, part) for part in counts])
    cells = {"sr": f"{draws['sr'][0]:.4f}"}
    for name in SCORERS:
        if name in draws:
            found, *drawn = against(draws[name], draws["sr"])
            low, high = np.quantile(drawn, (0.025, 0.975))
            cells[name] = f"{found:.2f} ({low:.2f} to {high:.2f})"
    return cells


result, rows = uqbench.leaderboard(RESULTS, resamples=0, report=False, progress=False), {}
for cell in result.cells:
    tables = {name: split.table for name, split in cell.seeds[0].items()}
    if "score:stack" not in (test := tables["test"]):
        continue
    if cell.model in PARTNERS:
        tables["test"] = test.assign(**{"score:ensemble": ensemble(cell.model, test)})
    for split, table in tables.items():
        if split.startswith("ood:"):
            for name in ("ood_auroc", "ood_accepted@95id"):
                cells = compare(result.metrics[name], [test, table], np.subtract)
                rows[name, split, cell.dataset, cell.model] = cells
        elif split != "calibration":
            cells = compare(result.metrics["eaurc"], [table], np.divide)
            rows["eaurc", split, cell.dataset, cell.model] = cells
print(pd.DataFrame(rows).T.sort_index().to_string())
