"""Time `uqbench evaluate` on large logits, at one size and at ten times the rows.

python benchmarks/saved_predictions.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

ROWS, CLASSES = 50_000, 1000


def write(path: Path, rows: int) -> None:
    """Write logits of about 75% accuracy, in the format that the suffix names."""
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=rows)
    logits = rng.standard_normal((rows, CLASSES), np.float32)
    logits[np.arange(rows), labels] += 4
    if path.suffix == ".npz":
        np.savez(path, logits=logits, labels=labels)
        return
    table = pa.table({"label": labels} | {f"logit_{c}": logits[:, c] for c in range(CLASSES)})
    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)


def measure(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak GB of one Python process."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    first = None
    print("file                    seconds  peak GB  time ratio  memory ratio")
    for rows, suffix in ((ROWS, "npz"), (10 * ROWS, "npz"), (ROWS, "parquet"), (ROWS, "csv")):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"logits.{suffix}")
            # In a process of its own, because a child inherits its parent's peak memory.
            measure(__file__, path, rows)
            seconds, peak = measure("-m", "uqbench", "evaluate", path, "--out", Path(folder, "out"))
        first = first or (seconds, peak)
        ratios = f"{seconds / first[0]:11.2f} {peak / first[1]:13.2f}"
        print(f"{rows:7,} x {CLASSES} {suffix:8} {seconds:7.1f} {peak:8.2f} {ratios}")


if __name__ == "__main__":
    write(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else main()
