"""Real processes that are killed, or that race for one cache."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.programs

RUN = [sys.executable, "-m", "uqbench", "run", "--seed", "0", "--overwrite", "--resamples", "100"]
RUN += ["--set", "model.width=16", "--set", "scorer.metaerr.model.width=16"]


def start(name, cache=None):
    environment = os.environ | {"UQBENCH_CACHE": f"cache-{cache or name}"}
    return subprocess.Popen([*RUN, "--out", name], env=environment, stdout=subprocess.DEVNULL)


def results(name):
    return Path(name, "results.csv").read_bytes()


def test_a_run_killed_at_any_moment_resumes_to_the_same_results():
    began = time.monotonic()
    assert start("whole").wait() == 0
    duration, rng, kills, resumed = time.monotonic() - began, random.Random(0), 0, 0
    while kills < 20:
        process = start(name := f"killed-{rng.random()}")
        time.sleep(rng.uniform(0.15, 1) * duration)
        process.kill()
        kills += process.wait() == -signal.SIGKILL
        entries = Path(f"cache-{name}").glob("*.safetensors")
        resumed += any(b"checkpoints" in entry.read_bytes()[:20_000] for entry in entries)
        assert start(name).wait() == 0
        assert results(name) == results("whole")
    print(f"{resumed} of {kills} kills left a training to resume")
    assert resumed


def test_runs_at_once_share_a_cache():
    processes = [start(name, "shared") for name in "abc"]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert start("alone").wait() == 0
    assert results("a") == results("b") == results("c") == results("alone")
