"""What second-opinion takes from the train split."""

from dataclasses import replace

import pytest
import torch
from torch import nn

from support import Tiny, Toy, Traffic, blobs, matched_filter, run, scores, value
from uqbench import Batch, Gate, Scorer
from uqbench_plugins.scorers._student import Opinion
from uqbench_plugins.scorers.second_opinion import SecondOpinion

TRAINING = {"epochs": 4, "batch_size": 20, "precision": "float32"}
TRAIN, PROBE, TEST = blobs(600, 0, prefix="train"), blobs(60, 1), blobs(400, 3, prefix="test")


def confused():
    """It swaps classes 1 and 2, and is sure of it."""
    model = matched_filter()
    for part in (model[-1].weight.data, model[-1].bias.data):
        part[1:] = part[[2, 1]]
    return model


def opinion(splits=(), scorers="second-opinion", out=None, **options):
    usual = {"train": TRAIN, "probe": PROBE, "calibration": blobs(200, 2), "test": TEST}
    own = {"model": Tiny(hidden=32), "training": TRAINING} | options
    given = {
        "dataset": Toy(**usual | dict(splits)),
        "model": confused(),
        "task": {"label_offset": 0},
    }
    return run(**given, scorers=scorers, scorer={"second-opinion": own}, cache=False, out=out)


def backbone():
    torch.manual_seed(0)
    torch.save(Tiny(hidden=40).build((1, 8, 8), 7).state_dict(), "backbone.pt")
    return Tiny(hidden=40, weights="backbone.pt")


def test_train_helps_a_small_probe_and_can_be_left_out():
    both, alone, without = opinion(), opinion(max_train=0), opinion({"train": None})
    found = [value(result, "eaurc", "second-opinion") for result in (both, alone)]
    assert found[0] < 0.7 * found[1]
    assert list(scores(alone, "second-opinion")) == list(scores(without, "second-opinion"))
    assert "fallback" not in alone.leaderboard["note"].item()


@pytest.mark.parametrize(
    ("max_train", "classes", "images"),
    [(200, 3, 200), (40, 3, 3 * (40 + 40)), (200, 2, 3 * (40 + 200))],
    ids=["one classifier", "a larger probe", "a class that train lacks"],
)
def test_its_cost_is_bounded_and_the_model_never_runs_on_train(max_train, classes, images):
    train = TRAIN.take(TRAIN.rows()[TRAIN.labels < classes])
    with (
        Traffic(lambda module: isinstance(module, nn.BatchNorm1d)) as own,
        Traffic(lambda module: getattr(module, "weight", TRAIN.labels).shape == (3, 64)) as base,
    ):
        opinion({"train": train}, max_train=max_train)
    assert own.images["training"] == TRAINING["epochs"] * images
    assert 660 <= base.images["inference"] < 660 + max_train


@pytest.mark.parametrize("count", [100, 600], ids=["folds", "one classifier"])
def test_a_stack_gets_probe_scores_of_classifiers_that_never_saw_them(count, monkeypatch):
    """Random labels can be learnt by heart, but not foreseen."""
    labels = torch.randint(3, (300,), generator=torch.Generator().manual_seed(0))
    seen = {}

    class Reader(Scorer):
        name, members, fit_needs = "reader", ("second-opinion",), frozenset({"members"})

        def fit(self, data):
            seen["scores"] = torch.cat([batch.members["second-opinion"].score for batch in data])

        def score(self, batch):
            return batch.members["second-opinion"].score

    def learn(self, data, targets, width, parts, more):
        """Stand in for classifiers that know just the rows that they were given."""
        self._width = width
        known = [torch.isin(torch.arange(len(targets)), rows) for rows in parts]
        answers = 9.0 * nn.functional.one_hot(targets[:, 0], 3)
        return lambda number, rows: Opinion(
            (answers * known[number][:, None])[rows], torch.zeros(len(rows), 1)
        )

    def blank(self, inputs):
        return [Opinion(torch.zeros(len(inputs), 3), torch.zeros(len(inputs), 1))] * 3

    monkeypatch.setattr(SecondOpinion, "_learn", learn)
    monkeypatch.setattr(SecondOpinion, "_opinions", blank)
    monkeypatch.setattr(SecondOpinion, "state_dict", lambda _: {})
    opinion({"probe": replace(blobs(300, 1), labels=labels)}, [Reader], max_train=count)
    assert seen["scores"].sigmoid().max() < 0.6


def test_far_from_the_probe_it_gives_way_to_the_model():
    """The model says the same of every image, so any spread comes from the second opinion."""
    kept = {}

    class Kept(SecondOpinion):
        def fit(self, data):
            super().fit(data)
            kept["scorer"] = self

    opinion(use=Kept)
    log_probs = torch.tensor([[0.9, 0.06, 0.04]]).log().expand(40, 3)
    images = next(TEST.images.batches(torch.arange(40), 40, torch.device("cpu")))
    spreads = []
    for inputs in (images, 30 * (0.5 - images)):
        batch = Batch.of(inputs=inputs, log_probs=log_probs, predictions=log_probs.argmax(1))
        with torch.no_grad():
            spreads.append(kept["scorer"].score(batch).score.std())
    assert spreads[1] < 0.1 * spreads[0]


@pytest.mark.slow
@pytest.mark.parametrize("pretrained", [False, True])
def test_a_gate_holds_what_was_learnt_from_train(pretrained):
    result = opinion(out="run", **{"backbone": backbone()} if pretrained else {})
    assert "learnt from 600 of the 600 images" in result.leaderboard["note"].item()
    assert value(result, "failure_auroc", "second-opinion") > 0.75
    given = {"model": confused(), "plugins": [Tiny]}
    Gate.fit("run", "second-opinion", 0.6, **given).save("gate")
    found = Gate.load("gate", **given).apply(TEST.images.pixels)["score"]
    assert list(found) == pytest.approx(list(scores(result, "second-opinion")), abs=1e-3)
