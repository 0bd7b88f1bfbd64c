"""A matrix on the one-node Slurm that tests/with_slurm.sh starts."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.programs

MATRIX = """
datasets = ["digits"]
models = [{ name = "small-cnn", width = 8, with = { training = { epochs = 150 } } }, "pool-cnn"]
seeds = [0, 1]
scorers = ["sr", "mc-dropout", "ddu"]
threads = 1
report = false
training = { epochs = 2 }
"""


def start(name, *flags):
    Path("matrix.toml").write_text(MATRIX)
    command = [sys.executable, "-m", "uqbench", "run", "matrix.toml", "--out", name, *flags]
    return subprocess.Popen([*command, "--set", f"cache_dir=cache-{name}", "--verbose"])


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def queue(state):
    command = ["squeue", "--noheader", "--array", "--format=%i", f"--states={state}"]
    return subprocess.check_output(command, text=True).split()


def test_a_matrix_is_the_same_everywhere_and_a_requeued_job_resumes():
    assert start("here").wait() == start("workers", "--workers", "2").wait() == 0
    process = start("slurm", "--slurm")
    wait_for(lambda: list(Path("cache-slurm").glob("*.safetensors")))
    job = min(queue("running"))
    subprocess.run(["scontrol", "requeue", job], check=True)
    wait_for(lambda: job in queue("pending"))
    # Slurm holds a requeued job back for two minutes.
    subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"], check=True)
    assert process.wait() == 0
    here, workers, slurm = (
        Path(n, "results.csv").read_bytes() for n in ("here", "workers", "slurm")
    )
    assert here == workers == slurm
    (log,) = Path("cache-slurm/slurm").rglob(f"{job}_*.err")
    assert "Resuming a training after epoch" in log.read_text()
