from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import uqbench
from support import QUICK, Tiny, Toy, blobs, cli
from uqbench import (
    ArrayImages,
    InputError,
    Learner,
    Lesson,
    Recipe,
    Registry,
    Split,
    Trainer,
    numbered,
)
from uqbench.cache.store import Cache
from uqbench.planning.config import load_config
from uqbench.planning.plan import make_ssl_plan
from uqbench.semi.harness import hide_labels

CPU = torch.device("cpu")


def clouds(count, rng):
    """Two Gaussians in 40 dimensions. A few labels point only roughly from one to the other."""
    points = rng.normal(size=(count, 40))
    points[:, 0] += 6 * (np.arange(count) % 2) - 3
    return points


def strips(count, rng):
    """Two parallel strips, labelled only at opposite ends."""
    side = 1 - 2 * (np.arange(count) % 2)
    along = -0.9 * side if count < 10 else rng.uniform(-1, 1, count)
    return np.c_[along, side / 2 + 0.05 * rng.normal(size=count)]


def moons(count, rng):
    """Two moons, with no label near their inner tips."""
    side = 1 - 2 * (np.arange(count) % 2)
    angle = np.repeat([2.9, 2.2, 1.5], 2) if count < 10 else rng.uniform(0, np.pi, count)
    points = side[:, None] * np.c_[np.cos(angle) - 0.5, np.sin(angle) - 0.25]
    return points + 0.06 * rng.normal(size=points.shape)


def accuracy(name, options, problem, unlabelled):
    rng = np.random.default_rng(0)
    few, many, test = (torch.tensor(problem(count, rng)).float() for count in (6, 500, 1000))
    width, many = few.shape[1], many if unlabelled else few.repeat(10, 1)
    labelled = Split(numbered("few", 6), torch.arange(6) % 2, ArrayImages(few[:, None, None]))

    def build():
        layers = nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)
        settings = uqbench.Preprocessing(size=(1, width), channels=1, std=0.5)
        return uqbench.Network(nn.Sequential(nn.Flatten(), *layers), settings)

    def rank(scorer, network, train, probe):
        """Trust what lies near the training set, as a kNN scorer does."""
        distance = torch.cdist(many, train.images.pixels.flatten(1)).amin(1)
        return -distance, network(many[:, None, None]).argmax(1)

    recipe = Recipe(batch_size=128, lr=0.01, weight_decay=0, precision="float32")
    given = labelled, ArrayImages(many[:, None, None]), 2, recipe, 500, 0, Trainer(CPU, Cache(None))
    torch.manual_seed(0)
    network = (
        Registry().create(Learner, name, options).fit(Lesson(*given, build, rank, lambda *_: 0))
    )
    return float((network(test[:, None, None]).argmax(1) == torch.arange(1000) % 2).double().mean())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "problem"),
    [
        ("curriculum", {"rounds": 10, "early_share": 0.2}, strips),
        ("guided:sr", {"rounds": 10, "early_share": 0.2}, strips),
        ("label-propagation", {}, strips),
        ("vat", {"epsilon": 0.12}, moons),
        ("pl-cb", {}, clouds),
    ],
)
def test_each_method_gains_from_unlabelled_data(name, options, problem):
    # Without it a method has only its labelled points to draw, but keeps all its other devices.
    with_it, without = (accuracy(name, options, problem, on) for on in (True, False))
    assert with_it > without + 0.05


@pytest.mark.slow
def test_ict_gains_from_unlabelled_digits():
    # On the flat problems above its blends fall between the clusters, where a line fits as well.
    options = {"method": {"off": {"use": "ict", "weight": 0}}}
    settings = {"labels": 0.04, "steps": 300, "training": {"precision": "float32"}, "resamples": 0}
    board = uqbench.ssl(methods=["ict", "off"], ssl=options, **settings).leaderboard
    assert list(board["scorer"]) == ["ict", "off"]
    assert board["top1"][0] > board["top1"][1] + 0.02


def test_ict_targets_keep_the_class_shares_of_the_teacher(monkeypatch):
    # Targets that do not, such as blended logits, drift to one class over a long run.
    taught, targets = [], []

    def watch(module, inputs, logits):
        if isinstance(module, uqbench.Network) and module.training and not logits.requires_grad:
            taught.append(logits.float().softmax(1).mean(0))

    def mse_loss(predicted, wanted):
        targets.append(wanted.mean(0))
        return nn.functional.mse_loss(predicted, wanted)

    monkeypatch.setattr("uqbench_plugins.learners.ict.mse_loss", mse_loss)
    with nn.modules.module.register_module_forward_hook(watch):
        uqbench.ssl(methods="ict", steps=20, resamples=0, cache=False, device="cpu")
    assert len(targets) == 20
    torch.testing.assert_close(torch.stack(targets), torch.stack(taught))


def test_diffusion_solves_the_papers_linear_system():
    rng = np.random.default_rng(0)
    features = torch.tensor(rng.normal(size=(30, 4))).abs()
    method = Registry().create(Learner, "label-propagation", {"k": 5, "alpha": 0.8})
    unit = nn.functional.normalize(features).numpy()
    affinity = unit @ unit.T - 2 * np.eye(30)
    affinity = np.where(affinity >= np.sort(affinity)[:, [-5]], affinity, 0) ** 3
    graph = affinity + affinity.T
    scaled = graph / np.sqrt(np.outer(graph.sum(1), graph.sum(1)))
    spread = np.linalg.solve(np.eye(30) - 0.8 * scaled, np.eye(30, 3))
    found = method.diffuse(features, torch.arange(3), 3).numpy()
    assert found == pytest.approx(spread / spread.sum(1, keepdims=True), abs=1e-3)


def ssl(**settings):
    usual = {
        "dataset": Toy(train=blobs(300)),
        "model": Tiny(),
    }
    usual |= {
        "training": QUICK | {"epochs": None},
        "steps": 20,
        "labels": 0.2,
        "resamples": 0,
        "device": "cpu",
    }
    usual["scorer"] = {"metaerr": {"model": Tiny(), "training": QUICK}}
    return uqbench.ssl(**usual | settings)


@pytest.mark.slow
def test_scrambling_the_hidden_labels_changes_no_trained_weight(monkeypatch):
    honest = ssl(cache=False)

    def scrambled(train, plan):
        labelled, hidden = hide_labels(train, plan)
        return labelled, replace(hidden, labels=hidden.labels.roll(1))

    monkeypatch.setattr("uqbench.semi.harness.hide_labels", scrambled)
    other = ssl(cache=False)
    before, after = (result.manifest["jobs"][0]["methods"] for result in (honest, other))
    assert len(before) == 10
    assert {name for name in before if before[name] != after[name]} == {"all-labels"}
    precision = [result.tables["rounds"]["precision"].mean() for result in (honest, other)]
    assert precision[0] > precision[1] + 0.05


def test_the_order_of_the_unlabelled_images_says_nothing():
    train = blobs(300)
    plan = make_ssl_plan(load_config("ssl-digits"))
    _, hidden = hide_labels(train.take(train.labels.argsort()), plan)
    assert abs(np.corrcoef(hidden.labels, np.arange(len(hidden)))[0, 1]) < 0.2


def test_the_share_of_labels_is_of_the_subset():
    plan = make_ssl_plan(load_config("ssl-digits", {"ssl": {"images": 300, "labels": 0.1}}))
    labelled, hidden = hide_labels(blobs(1200), plan)
    assert abs(len(labelled) - 30) <= 3
    assert abs(len(hidden) - 270) <= 3


def test_a_subset_smaller_than_a_group_is_refused():
    plan = make_ssl_plan(load_config("ssl-digits", {"ssl": {"images": 5}}))
    with pytest.raises(InputError, match=r"ssl\.images leaves 0 labelled"):
        hide_labels(replace(blobs(300), groups=np.arange(300) // 20), plan)


def test_the_title_gives_the_share_of_labels_that_was_kept():
    result = uqbench.ssl(None, {"ssl": {"images": 50}}, methods="supervised", labels=0.01, steps=10)
    kept = result.manifest["labelled"] / (
        result.manifest["labelled"] + result.manifest["unlabelled"]
    )
    assert kept > 0.15
    assert result.manifest["model"].endswith(f"{100 * kept:.3g}% labels")


@pytest.mark.slow
def test_rounds_admit_more_and_more_and_a_third_party_scorer_guides_them():
    Path("mine.py").write_text(
        "import uqbench\nclass Mine(uqbench.Scorer):\n    name, needs = 'mine', {'log_odds'}\n"
        "    def score(self, batch): return batch.log_odds\n"
        "uqbench_scorers = uqbench.hookimpl(lambda: [Mine], specname='uqbench_scorers')"
    )
    result = ssl(
        methods=["guided:mine", "guided:sr", "guided:random"], plugins="mine.py", steps=100
    )
    rounds = result.tables["rounds"].set_index(["scorer", "round"])
    assert list(rounds.loc["guided:sr", "admitted"]) == [
        n * result.manifest["unlabelled"] // 5 for n in range(6)
    ]
    pd.testing.assert_frame_equal(rounds.loc["guided:mine"], rounds.loc["guided:sr"])
    assert rounds.loc[("guided:sr", 1), "precision"] > rounds.loc[("guided:random", 1), "precision"]


@pytest.mark.slow
def test_the_cache_changes_nothing_and_runs_merge():
    first = ssl(methods=["pl-cb", "vat", "ict", "label-propagation", "curriculum"], out="a")
    again = ssl(methods=list(first.leaderboard["scorer"])[::-1])
    pd.testing.assert_frame_equal(
        again.leaderboard[["scorer", "top1"]], first.leaderboard[["scorer", "top1"]]
    )
    ssl(methods=["supervised", "all-labels"], out="b")
    ssl(methods="supervised", labels=0.4, out="c")
    merged = uqbench.leaderboard(["a", "b", "c"], out="m")
    assert merged.leaderboard.groupby("model")["rank"].count().tolist() == [6, 1]
    assert "all-labels" in Path("m/leaderboard.md").read_text()
    assert len(pd.read_csv("m/rounds.csv")) == 6


def test_top_k_is_scikit_learns():
    from sklearn.metrics import top_k_accuracy_score

    networks, test = [], blobs(200, 4, classes=8)

    class Untrained(Learner):
        name = "untrained"

        def fit(self, lesson):
            networks.append(lesson.new_network().eval())
            return networks[0]

    dataset = Toy(train=blobs(300, classes=8), test=test, probe=None, calibration=None)
    row = ssl(dataset=dataset, methods=Untrained).leaderboard.iloc[0]
    logits = networks[0](test.images.pixels / 255).detach()
    for k in (1, 5):
        assert row[f"top{k}"] == pytest.approx(top_k_accuracy_score(test.labels, logits, k=k))


@pytest.mark.slow
@pytest.mark.report
def test_the_command_reports_the_rounds():
    done = cli(
        "ssl", "--method", "curriculum", "--method", "supervised", "--steps", 20, "--out", "out"
    )
    assert done.exit_code == 0
    assert "pseudo-labels that are right" in Path("out/report.html").read_text()
    assert "The best method is" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "guided:metaer"}, "Did you mean 'metaerr'"),
        ({"methods": "fixmatch"}, "no learner"),
        ({"labels": 0.01}, "needs at least 8"),
        ({"labels": 10}, "less than 1"),
        ({"training": {"epochs": 9}}, "by ssl.steps"),
        ({"shifts": "blur"}, "takes no ood"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        ssl(**settings)
