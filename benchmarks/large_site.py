"""Time a site of 40 scorers on 20 boards: python benchmarks/large_site.py FOLDER [FLAG ...].

The runs are made once, and kept in FOLDER. The flags go to `uqbench leaderboard`.
"""

import resource
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

import uqbench

SCORERS = ["random", "sr", "entropy", "energy", "margin", "doctor", "gen", "temperature"]
SAMPLES, CLASSES, DATASETS, MODELS = 10_000, 10, 5, 4


def make_run(out, dataset, model):
    """Score a model of about 90% accuracy, with 32 noisy margins as further scorers."""
    labels = np.random.default_rng(dataset).integers(CLASSES, size=SAMPLES)
    rng = np.random.default_rng([dataset, model])
    logits = rng.normal(size=(SAMPLES, CLASSES))
    logits[np.arange(SAMPLES), labels] += 2.7 + 0.2 * model
    margin = np.diff(np.sort(logits)[:, -2:])[:, 0]
    columns = {f"entry{n}": margin + rng.normal(0, n / 40, SAMPLES) for n in range(1, 33)}
    uqbench.evaluate(
        {"logits": 3 * logits, "labels": labels, **columns},
        scorers=SCORERS,
        score_columns=list(columns),
        names={"dataset": f"dataset-{dataset}", "model": f"model-{model}"},
        resamples=0,
        report=False,
        progress=False,
        out=out,
    )


def main(folder, *flags):
    runs = {Path(folder, f"{d}-{m}"): (d, m) for d, m in product(range(DATASETS), range(MODELS))}
    for out, board in runs.items():
        if not out.exists():
            make_run(out, *board)
    out, start = Path(folder, "merged"), time.perf_counter()
    command = [sys.executable, "-m", "uqbench", "leaderboard", *runs, "--out", out, "--overwrite"]
    subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)
    seconds, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    sizes = [page.stat().st_size for page in out.glob("site/**/*.html")]
    print(f"{seconds:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU time")
    print(f"{len(sizes)} pages, the largest of {max(sizes, default=0) / 1e6:.2f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
