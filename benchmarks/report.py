"""Time what the report adds to `uqbench evaluate` on 10,000 saved predictions."""

import subprocess
import sys
import tempfile
import time

import numpy as np

WAYS = {
    "no report": ["--no-report"],
    "the report": [],
    "the report and figures/": ["--set", "writer.html-report.figures=true"],
}


def seconds(folder, flags):
    command = [sys.executable, "-m", "uqbench", "evaluate", "rows.npz", "--out=out", "--overwrite"]
    start = time.perf_counter()
    subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(10_000, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/rows.npz", logits=logits, labels=labels)
        rounds = [[seconds(scratch, flags) for flags in WAYS.values()] for _ in range(3)]
    best = np.min(rounds, 0)
    for way, taken in zip(WAYS, best, strict=True):
        print(f"{way}: {taken:.2f} s, {taken - best[0]:+.2f} s")
