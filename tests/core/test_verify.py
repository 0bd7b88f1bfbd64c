"""`verify`, `rescore` and the record. The examples of the manual run them in real children."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import uqbench
from entries import FAST, enter, errors_last, forge, merge, once, rows
from support import cli, saved
from uqbench import InputError
from uqbench.base.errors import JobError
from uqbench.running import rerun, verifying
from uqbench.running.limits import Limits
from uqbench.stats.agreement import beyond_rounding, beyond_sampling

PLUGIN = """
import torch
from uqbench import Scorer, hookimpl

class Mine(Scorer):
    name = "mine"
    needs = frozenset({"logits"})
    power: float = 2

    def score(self, batch):
        return batch.logits.softmax(1).pow(self.power).sum(1)

@hookimpl
def uqbench_scorers():
    return [Mine]
"""


def write_benchmark():
    np.savez("test", **saved(300))
    uqbench.evaluate("test.npz", scorers="sr", metrics="aurc", out="base", **FAST)
    uqbench.freeze("base", "bundle")
    Path("mine.py").write_text(PLUGIN)
    enter("margin")


@pytest.fixture
def benchmark(isolated):
    once(write_benchmark)


@pytest.fixture
def in_process(benchmark, monkeypatch):
    def serve(self, command, folder, environment):
        rerun.serve(folder)

    monkeypatch.setattr(Limits, "run", serve)
    monkeypatch.setattr(verifying, "DRAWS", 8)


def detail(folder, bundle="bundle", **settings):
    (row,) = uqbench.verify(folder, bundle, **settings).table.to_dict("records")
    return row["verified"], row["detail"]


def test_an_honest_scorer_verifies_with_its_options(in_process):
    enter("entry", ["mine"], plugins="mine.py", scorer={"mine": {"power": 3}})
    flags = ["--bundle", "bundle", "--plugin", "mine.py", "--record", "verified.txt"]
    done = cli("verify", "entry", *flags)
    assert done.exit_code == 0, done.output
    assert "no sandbox" in done.output
    assert "holds the test labels" in done.output
    assert rows(merge("entry", verified="verified.txt")).loc["mine", "verified"]


def test_edited_scores_fail_and_lose_their_mark(in_process):
    enter("entry", ["margin", "entropy"])
    assert uqbench.verify("entry", "bundle", record="verified.txt").passed
    shutil.copytree("entry", "a-forgery")
    forge("a-forgery", errors_last("margin"))
    done = cli("verify", "a-forgery", "--bundle", "bundle", "--record", "verified.txt")
    assert done.exit_code == 3
    assert "NOT verified  a-forgery, margin" in done.output
    assert len(Path("verified.txt").read_text().splitlines()) == 2

    board = rows(merge("a-forgery", verified="verified.txt"))
    assert board["verified"].to_dict() == {"margin": False, "entropy": True, "sr": True}
    assert (
        "margin" not in rows(merge("a-forgery", verified="verified.txt", only_verified=True)).index
    )
    forge("a-forgery", lambda table: table.insert(0, "probability:margin", 1 - table["loss"]))
    result = merge("a-forgery", "entry", verified="verified.txt")
    both = rows(result)
    assert "probability:margin" not in result.samples
    assert both["verified"].all()
    assert both.loc["margin", "aurc"] > board.loc["margin", "aurc"]


def test_false_claims_and_broken_files_fail(in_process):
    shutil.move("margin", "entry")
    assert detail("entry", record="verified.txt")[0]
    forge("entry", manifest=lambda m: m["plugins"]["scorers"]["margin"].update(access="input"))
    assert detail("entry") == (
        False,
        "it gives the access of margin as 'input', but here it is 'output'",
    )
    assert not rows(merge("entry", verified="verified.txt")).loc["margin", "verified"]
    table = pd.read_parquet("entry/samples/seed-0/test.parquet")
    table.assign(**{"score:margin": 1.0}).to_parquet("entry/samples/seed-0/test.parquet")
    assert "does not match its hash" in detail("entry")[1]
    assert cli("verify", "nowhere", "--bundle", "bundle").exit_code == 2


def test_nothing_is_installed_or_imported_on_a_submissions_word(in_process):
    enter("entry", "mine", plugins="mine.py")
    Path("mine.py").write_text("open('ran', 'w')")
    with pytest.raises(InputError, match="no scorer 'mine'.*named with --plugin"):
        uqbench.verify("entry", "bundle")
    file = str(Path("mine.py").absolute())
    forge("entry", manifest=lambda m: m["config"]["scorer"].update(mine={"model": f"{file}:f"}))
    with pytest.raises(InputError, match="never runs unasked"):
        uqbench.verify("entry", "bundle")
    assert not Path("ran").exists()


@pytest.mark.slow
def test_a_random_scorer_may_differ_only_by_chance(in_process, monkeypatch):
    monkeypatch.setattr(verifying, "DRAWS", 15)

    def redrawn(table):
        table["score:random"] = np.random.default_rng(0).random(len(table))

    def like_the_baseline(table):
        table["score:random"] = table["score:sr"].rank(pct=True)

    uqbench.freeze("base", "hidden", withhold_labels=True)
    enter("entry", "random")
    forge("entry", redrawn)
    assert detail("entry") == (True, "it is random, and within its sampling error")
    forge("entry", errors_last("random"))
    assert "how they rank the errors" in detail("entry")[1]
    enter("blind", ["random", "sr"], "hidden")
    forge("blind", like_the_baseline)
    assert "how closely they follow sr" in detail("blind", "hidden", scorers="random")[1]


@pytest.mark.slow
def test_rescore_runs_each_entry_with_its_options(in_process):
    enter("entries/a", ["sr", "mine"], plugins="mine.py", scorer={"mine": {"power": 5}})
    enter("entries/b", "margin")
    shutil.copytree("entries/b", "entries/b-again")
    np.savez("new", **saved(300, seed=1, classes=5))
    uqbench.evaluate("new.npz", scorers="sr", metrics="aurc", out="new-base", **FAST)
    uqbench.freeze("new-base", "new-bundle", withhold_labels=True)
    flags = ["--bundle", "new-bundle", "--out", "entries/new", "--record", "verified.txt"]
    done = cli("rescore", "entries", *flags)
    assert done.exit_code == 1
    assert "failed   mine: no scorer 'mine'" in done.output
    assert "already holds results" in cli("rescore", "entries", *flags).output
    assert cli("rescore", "entries", *flags, "--plugin", "mine.py", "--overwrite").exit_code == 0

    result = merge("entries/new", own="new-base", bundles="new-bundle", verified="verified.txt")
    assert rows(result)["verified"].to_dict() == {"sr": True, "mine": True, "margin": True}
    expected = torch.tensor(saved(300, seed=1, classes=5)["logits"]).softmax(1).pow(5).sum(1)
    np.testing.assert_allclose(result.samples["score:mine"], expected, rtol=1e-5)


def test_rescore_takes_every_outside_scorer_if_no_submission_is_named(in_process):
    table = uqbench.rescore(bundle="bundle", out="all", plugins=["mine.py"])
    assert table[["scorer", "status"]].to_numpy().tolist() == [["mine", "scored"]]


@pytest.mark.parametrize(
    ("code", "limits", "reason"),
    [
        ("time.sleep(60)", {"seconds": 0.5}, "--time-limit of 0.5 seconds"),
        ("held = b'x' * 60_000_000; time.sleep(60)", {"gigabytes": 0.04}, "--memory-limit"),
    ],
)
def test_the_limits_end_a_process_with_its_children(code, limits, reason, tmp_path):
    inner = f"import os, time; print(os.getpid(), flush=True); {code}"
    outer = f"import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', {inner!r}])"
    with pytest.raises(JobError, match=reason):
        Limits(**limits).run([sys.executable, "-S", "-c", outer], tmp_path, os.environ)
    for pid in map(int, Path("output.txt").read_text().split()):
        left = [one for one in psutil.process_iter() if one.pid == pid]
        _, alive = psutil.wait_procs(left, timeout=1)
        assert all(one.status() == psutil.STATUS_ZOMBIE for one in alive)


def test_a_child_that_fails_or_is_ended_verifies_nothing(benchmark, tmp_path):
    with pytest.raises(JobError, match="status 1: gave up"):
        Limits().run([sys.executable, "-S", "-c", "raise SystemExit('gave up')"], tmp_path, {})
    assert detail("margin", time_limit=0.01) == (
        False,
        "it ran past the --time-limit of 0.01 seconds",
    )


def test_rounding_passes_but_one_edit_or_a_broken_tie_does_not():
    rng = np.random.default_rng(0)
    scores = np.append(rng.normal(size=999), np.inf)
    assert not beyond_rounding(scores * (1 + 1e-5 * rng.normal(size=1000)), scores)
    assert beyond_rounding(np.append(-9, scores[1:]), scores) == 1
    assert beyond_rounding(1 + 1e-9 * rng.random(1000), np.ones(1000))


def test_honest_draws_pass_and_biased_or_averaged_ones_do_not():
    rng, refused = np.random.default_rng(0), []
    for _ in range(100):
        signal = rng.normal(size=300)
        loss = (signal + rng.normal(size=300) < -1).astype(float)
        draws = signal + 0.3 * rng.normal(size=(16, 300))
        claims = draws[0], draws[0] - loss, signal + 0.03 * rng.normal(size=300)
        columns = [np.vstack([claim, draws[1:]]) for claim in claims]
        refused.append([bool(beyond_sampling([one], [{"errors": loss}])) for one in columns])
    honest, biased, averaged = np.mean(refused, 0)
    assert honest <= 0.01
    assert min(biased, averaged) >= 0.99
