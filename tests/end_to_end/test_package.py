"""Real installs, into the environment that `tox -e package` makes for the purpose."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = [
    pytest.mark.package,
    pytest.mark.skipif(os.environ.get("TOX_ENV_NAME") != "package", reason="use tox -e package"),
]

CHECKOUT = Path(__file__).parents[2]


def python(*arguments):
    command = [sys.executable, "-I", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def uqbench(*arguments):
    command = [Path(sys.executable).with_name("uqbench"), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def install(source):
    python("-m", "pip", "install", "--quiet", "--no-deps", "--force-reinstall", source)


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_an_install_runs_outside_the_checkout(source, tmp_path):
    if source == "wheel":
        python("-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
        install(next(tmp_path.glob("*.whl")))
    else:
        install(f"git+{CHECKOUT.as_uri()}")
    assert "site-packages" in python("-c", "import uqbench; print(uqbench.__file__)")
    uqbench("run")
    assert Path("results/digits/report.html").is_file()
    assert pd.read_csv("results/digits/leaderboard.csv")["rank"].notna().sum() == 8


def test_third_party_plugins_reach_the_leaderboard():
    uqbench("plugin", "new", "my-idea")
    install("./my-idea")
    install(CHECKOUT / "examples/plugin")
    try:
        assert "failed" not in uqbench("plugin", "check", "centroid")
        assert "uqbench-example 1.0.0" in uqbench("list")
        uqbench("run", "--dataset", "bars", "--add-scorer", "my-idea", "--add-scorer", "centroid")
    finally:
        python("-m", "pip", "uninstall", "--yes", "uqbench-my-idea", "uqbench-example")
    board = pd.read_csv("results/bars/leaderboard.csv", index_col="scorer")
    assert len(board) == board["safe_coverage"].count() == 10
    assert (board.loc[["my-idea", "centroid"], "aurc"] < board.loc["random", "aurc"]).all()
    assert "Agreement between" in Path("results/bars/report.html").read_text("utf-8")
    assert len(pd.read_csv("results/bars/hardest.csv")) == 20
    scorers = json.loads(Path("results/bars/manifest.json").read_text())["plugins"]["scorers"]
    assert scorers["my-idea"]["distribution"] == "uqbench-my-idea"


def test_an_honest_submission_from_a_clean_environment_verifies_and_merges(monkeypatch):
    uqbench("run", "--scorer", "sr", "--scorer", "random", "--out", "original")
    uqbench("freeze", "original", "--withhold-labels", "--out", "bundle")
    monkeypatch.setenv("UQBENCH_CACHE", "another-cache")
    install(CHECKOUT / "examples/plugin")
    try:
        monkeypatch.setenv("OMP_NUM_THREADS", "3")
        uqbench("run", "bundle", "--scorer", "centroid", "--out", "theirs")
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        uqbench("verify", "theirs", "--bundle", "bundle", "--record", "verified.txt")
        assert "scored   centroid" in uqbench("rescore", "--bundle", "bundle", "--out", "again")
    finally:
        python("-m", "pip", "uninstall", "--yes", "uqbench-example")
    with pytest.raises(subprocess.CalledProcessError, match="exit status 2"):
        uqbench("verify", "theirs", "--bundle", "bundle")
    taken = ["--bundle", "bundle", "--submission", "theirs", "--verified", "verified.txt"]
    uqbench("leaderboard", "original", *taken, "--out", "merged")
    board = pd.read_csv("merged/leaderboard.csv", index_col="scorer")
    assert sorted(board["rank"]) == [1, 2, 3]
    assert board.loc["centroid", "aurc"] < board.loc["random", "aurc"]
    shown = board.loc["centroid", ["verified", "distribution", "distribution_version"]]
    assert list(shown) == [True, "uqbench-example", "1.0.0"]
