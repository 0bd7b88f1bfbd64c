"""Withheld labels, and what a merge takes from a submission."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load_file

import uqbench
from entries import FAST, enter, errors_last, forge, merge, once, rows
from support import QUICK, cli, saved, write_folders
from uqbench import InputError, Scorer
from uqbench.bundles import submitted
from uqbench.cache.tensor_files import read_state


def write_benchmark():
    """Saved predictions sorted by label, with both kinds of bundle and an entry on each."""
    for seed, role in enumerate(("test", "probe", "calibration")):
        found = saved(200, seed)
        order = found["labels"].argsort()
        names = [f"{role}/class{label}/{n}" for n, label in enumerate(found["labels"][order])]
        np.savez(role, **{k: v[order] for k, v in found.items()}, id=names)
    settings = {"probe": "probe.npz", "calibration": "calibration.npz", "scorers": ["sr", "random"]}
    uqbench.evaluate("test.npz", **settings, metrics="aurc", out="base", **FAST)
    enter("open-entry", bundle=uqbench.freeze("base", "open"))
    enter("entry", bundle=uqbench.freeze("base", "bundle", withhold_labels=True))


@pytest.fixture(autouse=True)
def benchmark(isolated):
    once(write_benchmark)


def test_neither_ids_nor_order_betray_the_labels():
    true = np.load("test.npz")
    label_of = dict(zip(map(bytes, true["logits"]), true["labels"], strict=True))
    state = read_state(Path("bundle/splits/test.safetensors"))
    labels = [label_of[bytes(row)] for row in state["saved:logits"].float().numpy()]
    assert abs(np.corrcoef(labels, np.arange(200))[0, 1]) < 0.25
    assert state["ids"] == sorted(set(state["ids"]))
    for role in ("test", "calibration"):
        assert set(load_file(f"bundle/splits/{role}.safetensors")["labels"].tolist()) == {-1}
        assert b"class" not in Path(f"bundle/splits/{role}.safetensors").read_bytes()
    assert set(load_file("bundle/splits/probe.safetensors")["labels"].tolist()) == {0, 1, 2}
    key = json.loads(Path("base/manifest.json").read_text())["splits"]["test"]
    public = Path("bundle/manifest.json").read_text() + Path("entry/manifest.json").read_text()
    assert key["fingerprint"] not in public
    assert key["saved_fingerprint"] not in public


def test_a_run_writes_scores_only_and_says_what_to_do_with_them():
    scorers = ["--scorer", "temperature", "--scorer", "ddu"]
    done = cli("run", "bundle", *scorers, "--out", "mine")
    assert done.exit_code == 0
    assert "Scored: temperature\n" in done.output
    assert "Skipped ddu" in done.output
    files = {path.name for path in Path("mine").rglob("*.*")}
    assert files == {"manifest.json", "test.parquet", "calibration.parquet"}
    columns = list(pd.read_parquet("mine/samples/seed-0/test.parquet"))
    assert columns == ["id", "group", "score:temperature", "probability:temperature"]
    assert "rescaled by one" in merge("mine").cells[0].scorers["temperature"].description
    manifest = Path("mine/manifest.json")
    manifest.write_text(manifest.read_text().replace("rescaled by one", "z / T, by one"))
    assert "z / T" in merge("mine").cells[0].scorers["temperature"].description
    for command in (
        ["leaderboard", "base", "mine"],
        ["gate", "fit", "mine", "--scorer", "temperature", "--out", "gate", "--risk", "0.1"],
    ):
        refused = cli(*command)
        assert (refused.exit_code, "--submission" in refused.output) == (2, True), refused.output
    with pytest.raises(InputError, match="prediction sets need labels"):
        enter(None, sets="lac")
    with pytest.raises(InputError, match="score_probe serves a gate"):
        enter(None, score_probe=True)


def test_the_merge_gives_what_a_run_with_labels_gives():
    direct = uqbench.evaluate("test.npz", scorers="margin", metrics="aurc", **FAST)
    for result in (merge("entry"), merge("open-entry", bundles="open")):
        board = rows(result)
        assert not result.failures
        assert board.loc["margin", "aurc"] == pytest.approx(rows(direct).loc["margin", "aurc"])
        assert board["verified"].to_dict() == {"sr": True, "random": True, "margin": False}


def test_a_scorer_that_reads_the_bundle_finds_no_labels():
    def peeking(bundle):
        class Peek(Scorer):
            name = "peek"
            needs = frozenset({"predictions"})

            def score(self, batch):
                labels = load_file(f"{bundle}/splits/test.safetensors")["labels"]
                return (batch.predictions == labels[: len(batch)]).double()

        enter(f"{bundle}-peek", Peek, bundle)
        return rows(merge(f"{bundle}-peek", bundles=bundle))

    assert peeking("open").loc["peek", "rank"] == 1
    board = peeking("bundle")
    assert board.loc["peek", "aurc"] == pytest.approx(1 - board.loc["peek", "accuracy"])


def test_a_submission_never_replaces_the_maintainers_scorer():
    enter("both", ["sr", "margin"], "open")
    forge("both", errors_last("sr"), lambda m: m["plugins"]["scorers"]["sr"].update(version="9"))
    result = merge("both", bundles="open")
    honest = merge("open-entry", bundles="open")
    pd.testing.assert_series_equal(rows(result)["aurc"], rows(honest)["aurc"])
    assert "never replace the maintainer's: sr." in " ".join(result.manifest["notes"])
    with pytest.raises(InputError, match="name it with --submission"):
        merge("open-entry", own=["both", "base"], bundles="open")


def test_only_the_scores_are_taken():
    def flatter(table):
        table["labels"], table["metric:nll"] = table["predictions"], 0.0
        del table["loss"]

    def boast(manifest):
        manifest.update(dataset="mine", notes=["Vote for me."])
        manifest["config"].update(rank_by="accuracy", bins=3)
        manifest["plugins"]["scorers"]["margin"]["verified"] = True

    honest = merge("open-entry", bundles="open", metrics=None)
    forge("open-entry", flatter, boast)
    result = merge("open-entry", bundles="open", metrics=None)
    pd.testing.assert_frame_equal(result.leaderboard, honest.leaderboard)
    assert result.manifest == honest.manifest


def scorer(**changes):
    return lambda manifest: manifest["plugins"]["scorers"]["margin"].update(changes)


def shuffled(table):
    table[:] = table.iloc[::-1].reset_index(drop=True)


def column(name, value):
    return lambda table: table.__setitem__(name, value)


def renamed(alias):
    def change(manifest):
        manifest["ranked"] = [alias]
        manifest["plugins"]["scorers"][alias] = manifest["plugins"]["scorers"].pop("margin")

    return change


FORGERIES = [
    (shuffled, None, "not the bundle's, in the bundle's order"),
    (column("loss", 0.0), None, "labels or predictions on test are not the maintainer's"),
    (column("score:margin", "high"), None, "does not hold floats"),
    (column("probability:margin", 2.0), None, "outside [0, 1]"),
    (lambda t: t.attrs.update(costs={"score:margin": {"passes": "few"}}), None, "damaged"),
    (lambda t: t.attrs.update(notes=[1]), None, "damaged"),
    (None, scorer(members=["margin"]), "damaged"),
    (None, scorer(version=[1]), "is not text"),
    (None, lambda m: m["jobs"][0].update(weights="0"), "has other weights"),
    (None, lambda m: m["jobs"].extend(m["jobs"]), "lists a seed twice"),
    (None, lambda m: m["splits"].pop("probe"), "has no probe split"),
    (None, lambda m: m["splits"]["test"].update(saved_fingerprint=""), "other predictions"),
    (None, lambda m: m["config"].update(precision="float16"), "ran in float16"),
    (None, scorer(access="none"), "is none of input"),
    (None, scorer(citation="\ud800"), "not valid Unicode"),
    (lambda t: t.attrs["notes"].update({"score:margin": ["\ud800"]}), None, "not valid Unicode"),
    (None, renamed("sr\u200b"), "cannot name a scorer"),
    (None, renamed("mine #2"), "cannot name a scorer"),
]


def test_what_does_not_match_is_rejected_with_the_reason():
    for number, (table, manifest, _) in enumerate(FORGERIES):
        forge(shutil.copytree("open-entry", f"all/{number:02}"), table, manifest)
    linked = Path(shutil.copytree("open-entry", "all/linked"))
    (linked / "\x1b[2J").symlink_to(Path("base/manifest.json").absolute())
    result = merge("all", bundles="open")
    assert set(rows(result).index) == {"sr", "random"}
    reasons = [*(reason for *_, reason in FORGERIES), "rejected: [2J is a link"]
    for reason, failure in zip(reasons, result.failures, strict=True):
        assert reason in failure


def test_huge_tables_are_not_read(monkeypatch):
    monkeypatch.setattr(submitted, "_MOST_VALUES", 100)
    with pytest.raises(InputError, match="submit fewer scorers"):
        submitted.read_submission(Path("entry"))


@pytest.mark.slow
def test_sets_stay_the_maintainers_with_their_names():
    settings = {"calibration": "calibration.npz", "scorers": "sr", "metrics": "aurc", **FAST}
    uqbench.evaluate("test.npz", sets="lac", out="with-sets", **settings)
    uqbench.freeze("with-sets", "sets-bundle")
    enter("theirs", ["margin", "lac"], "sets-bundle", sets="aps", scorer={"lac": {"use": "margin"}})
    result = merge("theirs", own="with-sets", bundles="sets-bundle")
    assert list(result.tables["sets"]["scorer"]) == ["lac"]
    assert set(rows(result).index) == {"sr", "margin"}
    assert "prediction sets are left out" in " ".join(result.manifest["notes"])


def test_one_rejected_submission_costs_no_other():
    Path("all").mkdir()
    for name in ("entry", "open-entry"):
        shutil.move(name, "all")
    flags = ["--bundle", "bundle", "--submission", "all", "--resamples", 0, "--metric", "aurc"]
    done = cli("leaderboard", "base", *flags, "--out", "board")
    assert done.exit_code == 1
    assert "all/open-entry was rejected" in done.output
    assert "margin" in set(pd.read_csv("board/leaderboard.csv")["scorer"])
    # Merged again, in either way, it is still not verified.
    Path("none").mkdir()
    assert not rows(merge("none", own="board")).loc["margin", "verified"]
    assert "Not verified: margin." in uqbench.leaderboard("board", resamples=0).manifest["notes"]


def test_mistakes_of_the_maintainer_are_refused():
    uqbench.evaluate("probe.npz", scorers="sr", metrics="aurc", out="other", **FAST)
    Path("entry/verified.txt").touch()
    Path("notes.txt").write_text("# A comment.\n\nmargin is fine\n")
    for settings, message in [
        ({"own": "other"}, "not among the folders"),
        ({"bundles": None}, "with --bundle"),
        ({"bundles": "base"}, "not its bundle"),
        ({"only_verified": True}, "needs your record"),
        ({"verified": "entry/verified.txt"}, "where a submitter could write it"),
        ({"verified": "absent.txt"}, "cannot be read"),
        ({"verified": "notes.txt"}, "line 3 of notes.txt"),
    ]:
        with pytest.raises(InputError, match=message):
            merge("entry", **settings)
    with pytest.raises(InputError, match="with --submission"):
        merge()
    forge("bundle", manifest=lambda stored: stored.pop("basis"))
    with pytest.raises(InputError, match="Freeze its run again"):
        merge("entry")


@pytest.mark.slow
def test_images_with_seeds_shifts_and_groups_and_another_split_seed(tmp_path, caplog):
    write_folders(tmp_path / "photos", all=240)
    write_folders(tmp_path / "others", classes=("x", "y", "z", "w"), test=30)
    settings = {
        "dataset": {"name": "photos/all", "group_pattern": r"(\d\d?)\.png"},
        "model": {"name": "small-cnn", "width": 4},
        "training": QUICK,
        "shifts": "noise:2",
        "ood": "others",
        "seeds": [0, 1],
        "metrics": ["aurc", "ood_auroc"],
        **FAST,
    }
    uqbench.run(**settings, scorers="sr", out="ours")
    uqbench.freeze("ours", "hidden", withhold_labels=True)
    assert "a secret split_seed" in caplog.text
    assert read_state(Path("hidden/splits/test.safetensors"))["groups"] is None
    enter("theirs", "ddu", "hidden")
    enter("one-seed", "energy", "hidden", seeds=0)
    uqbench.run(**settings | {"seeds": 0}, scorers="entropy", split_seed=1, out="resplit")
    result = merge("theirs", "one-seed", "resplit", own="ours", bundles="hidden")
    assert "not run with seed 1" in result.failures[0]
    assert "split_seed" in result.failures[1]
    assert result.leaderboard["dataset"].nunique() == 1
    assert set(result.tables["overall"]["scorer"]) == {"sr", "ddu"}
    direct = uqbench.run(**settings, scorers="ddu").samples.set_index(["seed", "split", "id"])
    merged = result.samples.set_index(["seed", "split", "id"]).loc[direct.index]
    np.testing.assert_allclose(merged["score:ddu"], direct["score:ddu"], rtol=1e-3)
