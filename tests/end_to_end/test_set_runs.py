"""Prediction sets in whole runs: their table, their files, merges, and what is refused."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import uqbench
from prediction_sets import segmenter
from support import QUICK, Tiny, Toy, Traffic, blobs, cli, run, saved, value
from uqbench import InputError, SetMethod

HELD_OUT = {"probe": saved(200, 1), "calibration": saved(299, 2)}


def evaluate(source=None, **settings):
    usual = {"scorers": ["sr"], "metrics": ["aurc"], "resamples": 0, **HELD_OUT}
    return uqbench.evaluate(source or saved(), **usual | settings)


def table(result, split="test"):
    return result.tables["sets"].query("split == @split").set_index("scorer")


def test_the_command_measures_the_sets_that_the_definition_gives():
    for name, arrays in {"test": saved(), **HELD_OUT}.items():
        np.savez(name, **arrays)
    flags = "--calibration calibration.npz --sets lac --sets raps --coverage 0.8 --scorer sr"
    done = cli("evaluate", "test.npz", *flags.split(), "--resamples", 100, "--out", "out")
    assert done.exit_code == 0, done.output

    def probs(arrays):
        return torch.tensor(arrays["logits"]).softmax(1).numpy()

    known, labels = HELD_OUT["calibration"], saved()["labels"]
    sets = probs(saved()) >= np.sort(probs(known)[range(299), known["labels"]])[-240]
    held, size = sets[range(600), labels], sets.sum(1)
    expected = {
        "set_coverage": held.mean(),
        "set_size": size.mean(),
        "set_empty": np.mean(size == 0),
        "set_single": np.mean(size == 1),
        "set_worst_class": min(held[labels == c].mean() for c in range(3)),
        "set_coverage@1": held[size == 1].mean(),
    }
    results = pd.read_csv("out/results.csv").set_index(["scorer", "metric"]).sort_index()
    board = pd.read_csv("out/sets.csv", index_col="scorer")
    for name, number in expected.items():
        assert results.loc[("lac", name), "value"] == pytest.approx(number)
        assert board.loc["lac", f"{name}_low"] <= number < board.loc["lac", f"{name}_high"]
    assert results.loc[("lac", "set_coverage@11+"), "note"] == "no set has this size"
    assert "Prediction sets with 80% coverage" in done.output
    assert list(board.index) == ["lac", "raps"]
    assert "no probe split" in board.loc["raps", "note"]
    assert list(pd.read_csv("out/leaderboard.csv")["scorer"]) == ["sr"]


@pytest.mark.slow
def test_merges_keep_the_table_and_rank_each_coverage_apart():
    first = evaluate(sets=["lac", "aps"], seeds=[0, 1], resamples=100, out="first")
    merged = uqbench.leaderboard("first", resamples=100, out="merged")
    pd.testing.assert_frame_equal(merged.tables["sets"], first.tables["sets"])
    evaluate(sets=["lac", "saps"], seeds=[0, 1], out="second")
    evaluate(sets=["lac"], seeds=[0, 1], coverage=0.95, out="third")
    evaluate(seeds=[0, 1], scorers=["entropy"], out="none")
    found = table(uqbench.leaderboard(["none", "merged", "second", "third"], resamples=0))
    assert sorted(found.index) == ["aps", "lac", "lac #2", "saps"]
    assert found.loc["lac #2", ["rank", "coverage"]].tolist() == [1, 0.95]
    assert found.loc["aps", "set_size"] == table(first).loc["aps", "set_size"]
    assert list(table(uqbench.leaderboard("first", block="aps", resamples=0)).index) == ["lac"]


class Top(SetMethod):
    """Ignores its threshold."""

    name, needs = "top", frozenset({"probs"})

    def nonconformity(self, batch):
        return -batch.probs.gather(1, batch.labels[:, None])[:, 0]

    def predict(self, batch):
        return batch.probs == batch.probs.amax(1, keepdim=True)


class Peeking(Top):
    name = "peeking"

    def predict(self, batch):
        return nn.functional.one_hot(batch.labels).bool()


def test_a_broken_promise_ranks_last_and_a_failure_costs_no_other_method():
    result = evaluate(sets=[Top, Peeking, "lac", "fused"])
    found = table(result)
    assert found["rank"].dropna().to_dict() == {"lac": 1, "top": 2}
    assert found["falls_short"].dropna().to_dict() == {"lac": False, "top": True}
    (failure,) = result.failures
    assert failure.startswith("peeking failed: AttributeError: 'labels' is not among")
    assert "needs inputs" in result.skipped["fused"]


@pytest.mark.slow
def test_a_method_builds_on_any_scorer_with_class_probabilities():
    own = {"cooled": {"use": "lac", "of": "temperature"}, "odd": {"use": "saps", "of": "sr"}}
    hot = {role: rows | {"logits": 5 * rows["logits"]} for role, rows in HELD_OUT.items()}
    test = saved() | {"logits": 5 * saved()["logits"]}
    cooled, usual = evaluate(test, sets=list(own), set_method=own, **hot), evaluate(sets=["lac"])
    assert value(cooled, "set_size", "cooled") == pytest.approx(
        value(usual, "set_size", "lac"), abs=0.02
    )
    assert cooled.skipped == {"odd": "its member sr gives no class probabilities"}
    assert list(cooled.leaderboard["scorer"]) == ["sr"]


@pytest.mark.slow
def test_sets_cost_no_pass_of_the_model_and_are_judged_under_shift():
    settings = {"scorers": ["temperature"], "shifts": ["noise:5"], "cache": False}
    settings["dataset"] = Toy(calibration=blobs(150, 7, prefix="calibration"))
    with Traffic(lambda module: isinstance(module, nn.BatchNorm1d)) as without:
        run(**settings)
    with Traffic(lambda module: isinstance(module, nn.BatchNorm1d)) as both:
        result = run(sets=["lac", "raps"], **settings)
    assert both.images == without.images
    assert set(table(result, "shift:noise:5").index) == {"lac", "raps"}
    shifted = result.samples.query("split == 'shift:noise:5'")["set_loss:lac"]
    assert table(result, "shift:noise:5").loc["lac", "set_coverage"] == 1 - shifted.mean()


@pytest.mark.slow
def test_a_second_opinion_shrinks_the_sets_of_a_weak_model():
    dataset = Toy(train=blobs(600, 9, prefix="train"), calibration=blobs(150, 7, prefix="own"))
    result = run(
        dataset=dataset,
        training=QUICK | {"epochs": 1, "lr": 1e-4},
        scorers=["sr"],
        scorer={"other": {"use": "second-opinion", "model": Tiny(), "training": QUICK}},
        sets=["lac", "fused"],
        set_method={"fused": {"of": "other"}},
    )
    assert value(result, "set_size", "fused") < 0.7 * value(result, "set_size", "lac")
    assert value(result, "set_coverage", "fused") > 0.8


def test_a_class_with_too_few_rows_is_in_every_set():
    known = saved(299, 2)
    rows = (known["labels"] < 2) | (np.arange(299) < 12)
    result = evaluate(sets=["lac-classwise"], calibration={k: v[rows] for k, v in known.items()})
    note = table(result).loc["lac-classwise", "note"]
    assert note == "fallback: every set holds 1 class (2), for lack of 9 calibration samples"
    assert not result.samples.query("split == 'test' and labels == 2")[
        "set_loss:lac-classwise"
    ].any()


def test_each_target_gets_an_interval_on_its_own_scale():
    def rows(seed):
        rng = np.random.default_rng(seed)
        mean, std = rng.normal(size=(1000, 2)) * [5, 500], rng.uniform(0.1, 2, (1000, 2)) * [1, 100]
        return {"mean": mean, "std": std, "targets": mean + std * rng.normal(size=(1000, 2))}

    names = ["normalised-interval", "split-interval"]
    result = uqbench.evaluate(rows(0), calibration=rows(1), sets=names, resamples=0)
    assert list(table(result).index) == names
    assert table(result)["set_coverage"].tolist() == pytest.approx([0.9, 0.9], abs=0.03)


def test_errors_that_tie_with_the_threshold_are_covered():
    def rows(seed):
        rng = np.random.default_rng(seed)
        mean = rng.integers(1000, size=300) / 10
        return {"mean": mean, "targets": mean + rng.choice([-0.1, 0.1], 300)}

    result = uqbench.evaluate(rows(0), calibration=rows(1), sets="split-interval", resamples=0)
    assert value(result, "set_coverage", "split-interval") >= 0.9
    assert value(result, "set_size", "split-interval") == pytest.approx(0.2, abs=1e-3)


def test_masks_are_judged_on_their_foreground_without_void_pixels():
    def rows(seed):
        probs, masks = segmenter(np.random.default_rng(seed), 150)
        masks = masks.repeat_interleave(2, 1).repeat_interleave(2, 2)
        masks[:30], probs[:30, 0], probs[:30, 1] = 0, 0.99, 0.01
        masks[:, -3:] = 255
        return {"probs": probs.numpy(), "masks": masks.numpy()}

    result = uqbench.evaluate(rows(0), calibration=rows(1), sets="pixel-crc", resamples=0)
    (threshold,) = result.jobs[0].states["pixel-crc"].metadata["json"].split('"')[3:4]
    marked = (rows(0)["probs"][:, 1] >= -float(threshold) - 1e-7).repeat(2, 1).repeat(2, 2)
    front = rows(0)["masks"] == 1
    recall = np.mean((marked & front)[30:].sum((1, 2)) / front[30:].sum((1, 2)))
    assert value(result, "set_coverage", "pixel-crc") == pytest.approx(recall, abs=1e-3)
    assert value(result, "set_size", "pixel-crc") == pytest.approx(marked.mean(), abs=1e-3)
    assert recall == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"calibration": None}, "at least 9 samples, and there are 0; pass held-out rows with"),
        ({"calibration": saved()}, "there are 0; .* all 600 samples are also in test"),
        ({"coverage": 0.999}, "at least 999 samples, and there are 299; .* --coverage 0.996$"),
        (
            {"calibration": saved(299, 2) | {"group": np.arange(299) % 5}},
            "9 groups, and there are 5",
        ),
        ({"coverage": 90}, "coverage"),
        ({"coverage": float("nan")}, "coverage"),
        ({"sets": ["lacc"]}, "no set method 'lacc' was found. Did you mean"),
        ({"sets": ["split-interval"]}, "split-interval is not for classification; use one of aps"),
        ({"sets": [], "coverage": 0.8}, "no set method takes part; add one with --sets"),
        ({"set_method": {"aps": {"randomised": False}}}, "aps does not take part; add --sets aps"),
        ({"set_method": {"lac": {"of": "nobody"}}}, "no scorer 'nobody'"),
        ({"sets": ["sr"], "set_method": {"sr": {"use": "lac"}}}, "both named 'sr'"),
        ({"sets": [], "metrics": ["set_size"]}, "add one with --sets"),
        ({"sets_rank_by": "aurc"}, "sets_rank_by must name one metric of sets"),
    ],
)
def test_bad_requests_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"sets": ["lac"]} | settings)
