"""Miss rates, costs, the choice of a scorer, gate methods and sets, from a run to decisions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import uqbench
from support import Tiny, Toy, blobs, cli, matched_filter, run, saved
from uqbench import Gate, GateMethod, InputError, Scorer, Thresholds
from uqbench.gate.cautions import over_the_limit
from uqbench.report.gate_sections import confusion_grid, contents_of

CLASSES = ["ok", "scratch", "a:b"]
FAST = {"resamples": 0, "metrics": ["aurc"], "report": False}
TEST = saved(900, 0)


def evaluate(out, test=TEST, **settings):
    usual = {"calibration": saved(1500, 1), "scorers": "sr", "task": {"classes": CLASSES}}
    return uqbench.evaluate(test, out=out, **FAST | usual | settings)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits") / "run"
    more = {"probe": saved(600, 2), "ood": {"logits": saved(50, 3)["logits"] / 3}}
    evaluate(folder, scorers=["random", "sr", "temperature"], sets="lac", **more)
    return folder


def test_the_tables_of_a_saved_gate_agree_with_scikit_learn_on_its_decisions(folder):
    costs = {"defer": 1, "error": 3, "a:b": 5, "a:b:ok": 9, "*:scratch": 4}
    Gate.fit(folder, "sr", miss_rate={"scratch": 0.05}, cost=costs).save("gate")
    gate = Gate.load("gate")
    decisions = gate.apply({"logits": TEST["logits"]})
    given = decisions["prediction"].where(decisions["decision"] == "accept", "deferred")
    true = np.array(CLASSES)[TEST["labels"]]
    assert (gate.record.risk, gate.threshold) == (None, None)
    reached = decisions["score"] >= decisions["prediction"].map(gate.thresholds)
    assert list(reached) == list(given != "deferred")

    matrix = metrics.confusion_matrix(true, given, labels=[*CLASSES, "deferred"])[:3]
    assert list(gate.confusion.columns) == [*CLASSES, "deferred"]
    np.testing.assert_array_equal(pd.read_csv("gate/confusion.csv", index_col=0), matrix)
    tested = gate.by_class.query("split == 'test'")
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        true, given, labels=CLASSES, average=None
    )
    assert list(tested["precision"]) == pytest.approx(precision)
    assert list(tested["recall"]) == pytest.approx(recall)
    missed = gate.by_limit.query("split == 'test'")["observed"].item()
    assert missed == pytest.approx(matrix[1, [0, 2]].sum() / matrix[1].sum())
    prices = np.array([[0, 4, 3, 1], [3, 0, 3, 1], [9, 5, 0, 1]])
    splits = gate.by_split.set_index("split")
    assert splits.loc["test", "cost"] == pytest.approx((matrix * prices).sum() / len(true))
    assert splits["coverage"].filter(like="ood").item() < splits.loc["test", "coverage"]


def test_the_command_shows_the_limits_and_the_confusion_matrix(folder):
    limits = ["--miss-rate", "ok=0.05", "--miss-rate", "0.1", "--risk", "0.2"]
    done = cli("gate", "fit", folder, "--scorer", "best", *limits, "--out", "gate")
    shown = " ".join(done.output.split())
    assert "at most 20%; and at most 5% of class ok and 10% of each other class" in shown
    for words in ("recall precision", "true class ok scratch a:b deferred", "best scorer on probe"):
        assert words in shown
    assert Gate.load("gate").record.scorer != "random"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--miss-rate scrach=0.1", "no class 'scrach'. Did you mean 'scratch'"),
        ("--miss-rate ok=2", "a miss rate lies between 0 and 1"),
        ("--miss-rate ok=0", "No amount of data"),
        ("--miss-rate ok=2%", "takes CLASS=0.02 or 0.02, not 'ok=2%'"),
        ("--miss-rate ok=0.1 --miss-rate ok=0.2", "given twice for ok"),
        ("--miss-rate ok=0.001", "Even with no miss it takes 2,995"),
        ("--miss-rate 0.1 --method one-threshold", "one-threshold takes no --miss-rate"),
        ("--cost 5", "--cost takes defer=1"),
        ("--cost error=5", "--cost defer=1"),
        ("--cost defer=1", "no error has a cost"),
        ("--cost defer=1 --cost error=-1", "a number from 0 up"),
        ("--cost defer=1 --cost ok=5", "accepting 'scratch' as 'ok' has no cost"),
        ("--cost defer=1 --cost ok:ok=5", "a right prediction"),
        ("--cost defer=1 --cost ok:dent=5", "no class 'dent'"),
        ("--sets aps", "no set method 'aps'"),
    ],
)
def test_bad_terms_are_refused_with_their_cause(folder, flags, message):
    done = cli("gate", "fit", folder, "--scorer", "sr", *flags.split(), "--out", "gate")
    assert (done.exit_code, Path("gate").exists()) == (2, False)
    assert message in " ".join(done.output.split())


def test_the_best_scorer_is_the_best_on_probe_whatever_the_other_splits_say():
    def rows(seed, telling):
        data = saved(500, seed)
        right = 1.0 * (data["logits"].argmax(1) == data["labels"])
        noise = np.random.default_rng(seed).random(500)
        columns = {name: noise + right * (2 if name == telling else 0.8) for name in "uv"}
        return data | columns

    held = {"probe": rows(1, "u"), "calibration": rows(2, "v"), "score_columns": ["u", "v"]}
    evaluate("run", rows(0, "v"), **held)
    assert Gate.fit("run", "best", 0.1).record.scorer == "u"
    evaluate("bare", scorers=["sr", "energy"])
    with pytest.raises(InputError, match="no probe split to choose a scorer on"):
        Gate.fit("bare", "best", 0.3)


@pytest.mark.slow
def test_a_scorer_that_learnt_probe_by_heart_is_judged_out_of_fold(caplog):
    class ByHeart(Scorer):
        name, needs, fit_needs = "by-heart", frozenset({"logits"}), frozenset({"loss"})

        def fit(self, data):
            self.wrong = data.gather("logits")[data.gather("loss") > 0]

        def score(self, batch):
            return 1.0 - (batch.logits[:, None] == self.wrong).all(2).any(1).double()

        def state_dict(self):
            return {"wrong": self.wrong}

        def load_state_dict(self, state):
            self.wrong = state["wrong"]

    data = Toy(train=blobs(300, 0), calibration=blobs(300, 2))
    settings = {"dataset": data, "scorers": [ByHeart, "sr", "pytorch-ood/KNN"], "report": False}
    for everything, compared in ((False, ["sr"]), (True, ["by-heart", "sr"])):
        run(**settings, score_probe=everything, out="run", overwrite=True)
        gate = Gate.fit("run", "best", 0.6, plugins=[Tiny, ByHeart])
        assert (gate.record.scorer, gate.record.chosen_from) == ("sr", compared)
    assert caplog.text.count("did not score probe with them: by-heart.") == 1


def test_the_model_reads_probe_for_a_gate_only_on_request():
    data = Toy(train=None, probe=blobs(70, 1), calibration=blobs(300, 2))
    settings = {"dataset": data, "model": matched_filter(), "scorers": ["random", "sr"]}
    for out, asked in (("plain", False), ("asked", True)):
        run(**settings, score_probe=asked, out=out, report=False)
    with pytest.raises(InputError, match="no scores on probe.* --set score_probe=true"):
        Gate.fit("plain", "best", 0.6, model=settings["model"])
    gate = Gate.fit("asked", "best", 0.6, model=settings["model"])
    assert gate.record.chosen_from == ["random", "sr"]


def test_the_report_marks_the_classes_above_the_overall_risk(folder):
    gate = Gate.fit(folder, "sr", 0.1)
    gate.by_class["risk"] = gate.by_class["class"].map({"ok": 0.05, "scratch": 0.2, "a:b": 0.1})
    table = next(one for one in list(contents_of(gate))[-1].tables if one.title == "On test")
    column = [one.name for one in table.header].index("over the limit")
    marked = [row.entries[0].text for row in table.rows if row.entries[column].text == "yes"]
    assert marked == ["scratch"]


def test_a_third_partys_method_sets_the_thresholds_and_is_not_needed_afterwards(folder):
    class Median(GateMethod):
        name = "median"

        def fit(self, request):
            middles = request.calibration.groupby("predictions")["score"].median()
            return Thresholds(np.inf, middles.to_dict())

    Gate.fit(folder, "sr", method="median", plugins=[Median]).save("gate")
    decisions = Gate.load("gate").apply(saved(1500, 1))
    assert "rests on the gate method local:median" in Path("gate/report.html").read_text("utf-8")
    shares = (decisions["decision"] == "accept").groupby(decisions["prediction"]).mean()
    assert list(shares) == pytest.approx([0.5] * 3, abs=0.002)


def test_a_gate_with_a_set_method_gives_the_sets_of_its_run(folder):
    Gate.fit(folder, "sr", 0.2, sets="lac").save("gate")
    np.savez("new", logits=TEST["logits"])
    for flags in ([], ["--overwrite"]):
        assert cli("gate", "apply", "gate", "new.npz", "--out", "out.csv", *flags).exit_code == 0
    sets = pd.read_csv("out.csv")["set"].map(json.loads)
    stored = pd.read_parquet(folder / "samples/seed-0/test.parquet")
    assert list(sets.map(len)) == list(stored["set_size:lac"])
    missed = [CLASSES[label] not in own for label, own in zip(TEST["labels"], sets, strict=True)]
    assert missed == list(stored["set_loss:lac"] == 1)


def regressed(seed):
    mean, noise = np.random.default_rng(seed).normal(size=(2, 200))
    return {"mean": mean, "std": 1 + mean**2, "targets": mean + noise * (1 + mean**2)}


def segmented(seed):
    logits = 3 * np.random.default_rng(seed).normal(size=(60, 3, 6, 6))
    noise = np.random.default_rng(seed + 9).gumbel(size=logits.shape)
    return {"logits": logits.astype("float32"), "masks": (logits + noise).argmax(1)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "method", "terms"),
    [(regressed, "normalised-interval", {"tolerance": 3}), (segmented, "pixel-crc", {})],
)
def test_intervals_and_masks_reach_the_file_of_decisions(draw, method, terms):
    result = uqbench.evaluate(draw(0), calibration=draw(1), sets=method, out="run", **FAST)
    scorer = result.leaderboard["scorer"].iloc[0]
    Gate.fit("run", scorer, cost={"defer": 1, "error": 2}, sets=method, **terms).save("gate")
    np.savez("new", **draw(0))
    assert cli("gate", "apply", "gate", "new.npz", "--out", "out.csv").exit_code == 0
    cells, truth = pd.read_csv("out.csv")["set"], draw(0)
    if draw is regressed:
        low, high = np.array(list(map(json.loads, cells))).T
        missed = (truth["targets"] < low) | (truth["targets"] > high)
    else:
        masks = np.stack([np.load("out.sets.npz")[key] for key in cells])
        missed = 1 - np.take_along_axis(masks, truth["masks"][:, None], 1).mean((1, 2, 3))
    stored = result.samples.query("split == 'test'")[f"set_loss:{method}"]
    assert 1.0 * missed == pytest.approx(stored.to_numpy(), abs=1e-6)


def test_of_many_classes_the_worst_are_shown_and_each_row_still_adds_up():
    names = [f"c{number}" for number in range(30)]
    counts = np.random.default_rng(0).integers(9, size=(30, 31))
    matrix = pd.DataFrame(counts, pd.Index(names, name="true class"), [*names, "deferred"])
    shown = confusion_grid(matrix, names[::-1])
    assert [one.name for one in shown.header] == ["true class", "deferred", *names[10:], "(others)"]
    sums = [sum(entry.value for entry in row.entries[1:]) for row in shown.rows]
    assert sums == list(counts[10:].sum(1))


@pytest.mark.parametrize("packaged", [False, True], ids=["file", "package"])
def test_a_comment_in_a_scorer_is_no_change_and_another_formula_is(packaged, monkeypatch):
    source = (
        "from uqbench import Scorer\n"
        "class Mine(Scorer):\n"
        "    name, needs = 'mine', frozenset({'probs'})\n"
        "    def score(self, batch):\n"
        "        return batch.probs.amax(1)\n"
    )
    file, plugins = Path("commented.py"), []
    file.write_text(source)
    if packaged:
        monkeypatch.syspath_prepend(Path.cwd())
        plugins = [__import__("commented").Mine]
    evaluate("run", scorers=plugins or str(file))
    file.write_text(f"# A comment.\n{source}")
    Gate.fit("run", "mine", 0.2, plugins=plugins).save("gate")
    file.write_text(f'"""A docstring."""\n\n{source}')
    assert len(Gate.load("gate", plugins=plugins).apply(TEST)) == 900
    file.write_text(source.replace("amax(1)", "amax(1).clamp(max=0.999)"))
    with pytest.raises(InputError, match="has changed"):
        Gate.fit("run", "mine", 0.2, plugins=plugins)


# Of 100 samples at a rate of 5%, 11 or more are wrong with probability 0.0115, and 12 with 0.0043.
@pytest.mark.parametrize(
    ("errors", "more", "words"),
    [
        (11, {}, "11%, above the limit of 5%. That may be chance"),
        (12, {}, "12%, above the limit of 5%. That is too much for chance"),
        (12, {"limits": 3}, "That may be chance"),
        (12, {"grouped": True}, "That may be chance"),
    ],
)
def test_a_broken_limit_is_told_from_chance(errors, more, words):
    row = {"limit": "risk", "class": "", "at_most": 0.05, "errors": errors, "out_of": 100}
    assert words in over_the_limit(pd.Series(row | {"observed": errors / 100}), **more)


def test_a_test_split_that_differs_gets_a_caution(folder):
    assert not Gate.fit(folder, "sr", miss_rate={"ok": 0.05}).cautions
    evaluate("run", saved(900, margin=1) | {"logits": 3 * saved(900, margin=1)["logits"]})
    (caution,) = Gate.fit("run", "sr", miss_rate={"ok": 0.05}).cautions
    assert "miss rate of the class 'ok'" in caution
    assert "too much for chance" in caution
