"""What a command costs before and after its work."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from support import saved

EVALUATE = """
import gc, sys, uqbench
from uqbench.cli.main import main

assert not uqbench.Registry().problems
assert not {"scipy", "sklearn", "netcal", "fontTools"} & set(sys.modules)
before = gc.get_threshold()
uqbench.evaluate("test.npz", report=False, resamples=0, scorers="sr")
assert gc.get_threshold() == before and not gc.get_freeze_count()
try:
    main()
finally:
    assert gc.isenabled() and gc.get_freeze_count() and gc.get_threshold()[0] <= 10_000
    print(*sys.modules)
"""


@pytest.mark.slow
def test_evaluate_imports_only_what_it_uses_and_only_the_command_tunes_its_process():
    np.savez("test.npz", **saved(60))
    np.savez("probe.npz", **saved(60, seed=1))
    command = [sys.executable, "-c", EVALUATE, "evaluate", "test.npz", "--probe", "probe.npz"]
    command += ["--scorer", "sr", "--scorer", "stack", "--out", "out"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    modules = set(done.stdout.splitlines()[-1].split())
    assert pd.read_csv("out/leaderboard.csv")["aurc"].count() == 2
    assert {"netcal.metrics", "uqbench.report.page"} <= modules
    unused = "torchvision torch._dynamo sympy pyro gpytorch tensorboard matplotlib.pyplot timm"
    assert not modules & {*unused.split(), "transformers", "pytorch_ood", "openpyxl", "vl_convert"}
