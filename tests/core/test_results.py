import json

import numpy as np
import pandas as pd
import pytest

from support import run
from uqbench import InputError, Scorer, Skip


def test_the_leaderboard_is_the_mean_and_spread_of_the_results():
    result = run(seeds=[0, 1, 2])
    board = result.leaderboard.set_index("scorer")
    for scorer, rows in result.results.query("metric == 'aurc'").groupby("scorer"):
        assert board.loc[scorer, "aurc"] == pytest.approx(np.mean(rows["value"]))
        assert board.loc[scorer, "aurc_std"] == pytest.approx(np.std(rows["value"], ddof=1))
    assert board["aurc"].is_monotonic_increasing
    assert list(board["rank"]) == list(range(1, 9))
    adr = result.tables["adr"].set_index("scorer")
    assert adr["adr@30"].to_numpy() == pytest.approx(100 * board["adr@30"], abs=0.005)


def test_ranking_follows_the_metrics_direction():
    board = run(rank_by="failure_auroc", metrics=["adr"]).leaderboard
    assert board["failure_auroc"].is_monotonic_decreasing
    assert list(board.filter(regex=r"^adr@\d+$")) == [f"adr@{d}" for d in range(10, 101, 10)]


def test_a_scorer_that_misses_a_seed_has_no_mean_and_no_rank():
    fits = []

    class Fickle(Scorer):
        name, needs = "fickle", frozenset({"log_odds"})

        def fit(self, data):
            fits.append(data.seed)
            if len(fits) == 2:
                raise Skip("not today")

        def score(self, batch):
            return batch.log_odds

    last = run(scorers=[Fickle, "random"], seeds=[0, 1]).leaderboard.iloc[-1]
    assert pd.isna(last["aurc"])
    assert pd.isna(last["rank"])
    assert "not today" in last["note"]


def test_every_empty_value_has_a_reason():
    results = run().results
    assert results["value"].isna().any()
    assert (results.loc[results["value"].isna(), "note"] != "").all()


def test_earlier_results_are_replaced_only_on_request(tmp_path):
    run(scorers=["sr", "ddu"], out="out")
    (tmp_path / "out/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds results"):
        run(scorers=["energy"], out="out")
    run(scorers=["energy"], metrics=["aurc"], out="out", overwrite=True)
    files = {path.name for path in (tmp_path / "out").rglob("*.*")}
    assert files == {
        *("results.csv", "leaderboard.csv", "manifest.json", "notes.txt"),
        *("leaderboard.md", "leaderboard.tex"),
        *("test.parquet", "calibration.parquet", "weights.safetensors"),
    }


@pytest.mark.parametrize("name", ["samples", "results.csv", "manifest.json", "adr.csv"])
def test_a_users_own_file_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="not uqbench's to replace"):
        run(out=".", overwrite=True)
    assert (tmp_path / name).read_text() == "mine"


def test_a_failed_write_leaves_the_earlier_results(tmp_path, monkeypatch):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}

    def full(*_, **__):
        raise OSError("No space left on device")

    run(scorers=["sr"], out="out")
    before = contents()
    monkeypatch.setattr(pd.DataFrame, "to_parquet", full)
    with pytest.raises(OSError, match="No space"):
        run(scorers=["energy"], out="out", overwrite=True)
    assert contents() == before


def test_a_name_stays_text_in_files_and_paths(tmp_path):
    labels = {"=1+1": {"use": "sr"}, "../../up": {"use": "ddu"}}
    run(scorers=list(labels), scorer=labels, out="out")
    assert set(pd.read_csv(tmp_path / "out/leaderboard.csv")["scorer"]) == {"'=1+1", "../../up"}
    assert len(list(tmp_path.glob("out/samples/seed-0/*.safetensors"))) == 1


def test_the_manifest_and_samples_describe_the_run(tmp_path):
    result = run(out="out", seeds=[3])
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert manifest["format_version"] == 2
    assert manifest["config"]["training"]["epochs"] == 3
    assert manifest["preprocessing"]["mean"] == [0.5]
    assert manifest["plugins"]["scorers"]["sr"]["distribution"] == "uqbench"
    assert (
        len(manifest["jobs"][0]["weights"]) == len(manifest["splits"]["test"]["fingerprint"]) == 64
    )
    samples = pd.read_parquet(tmp_path / "out/samples/seed-3/test.parquet")
    assert list(samples["id"][:2]) == ["test/0", "test/1"]
    assert 1 - samples["loss"].mean() == pytest.approx(result.leaderboard["accuracy"][0])


def test_a_users_file_among_the_samples_is_never_deleted(tmp_path):
    result = run(scorers=["sr"], out="out")
    (tmp_path / "out/samples/mine.txt").write_text("mine")
    with pytest.raises(InputError, match="mine.txt is not uqbench's to replace"):
        result.save("out", overwrite=True)
