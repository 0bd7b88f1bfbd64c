import json

import pandas as pd
import pytest

import official_files
from support import EIGHT, cli
from uqbench.planning.config import load_config

PAPER = ["cifar10", "cifar100", "svhn"]


@pytest.mark.slow
@pytest.mark.report
@pytest.mark.usefixtures("shared_cache")
def test_the_default_run_is_offline_and_complete(tmp_path):
    done = cli("run")
    assert done.exit_code == 0
    assert all(f" {name} " in done.output for name in EIGHT)
    out = tmp_path / "results/digits"
    names = {"results.csv", "leaderboard.csv", "adr.csv", "samples", "manifest.json"}
    names |= {"leaderboard.md", "leaderboard.tex", "report.html"}
    assert {path.name for path in out.iterdir()} == names
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "go to a human" in report
    assert all(f">{name}</th>" in report for name in EIGHT)
    assert 'data-name="risk-coverage"' in report

    results = pd.read_csv(out / "results.csv")
    assert ",".join(results) == "dataset,split,model,scorer,seed,metric,value,note"
    aurc = results.query("metric == 'aurc'").pivot(index="seed", columns="scorer", values="value")
    assert (list(aurc.index), set(aurc)) == ([0, 1, 2], set(EIGHT))
    assert (aurc.drop(columns="random").mean() < aurc["random"].mean() / 2).all()

    assert cli("run", "--no-report").exit_code == 0
    assert (out.with_name("digits-2") / "results.csv").read_text() == (
        out / "results.csv"
    ).read_text()


@pytest.mark.parametrize("dataset", PAPER)
def test_a_paper_preset_has_the_papers_settings(dataset):
    config = load_config(f"metaerr-{dataset}")
    sgd = {"optimizer": "sgd", "lr": 1e-3, "schedule": "constant", "batch_size": 128}
    base = sgd | {"epochs": 50, "momentum": 0.9, "weight_decay": 5e-4}
    meta = sgd | {"epochs": 5, "momentum": 0.7, "weight_decay": 5e-2}
    assert config.training.model_dump(exclude_unset=True) == base
    assert config.scorer["metaerr"]["training"] == meta
    assert (config.model.name, config.model.options["dropout"]) == ("googlenet", 0.2)
    assert config.scorer["metaerr"]["model"]["name"] == "resnet50"
    assert (config.dataset.name, config.seeds, config.scorers) == (dataset, [0, 1, 2], EIGHT)


@pytest.mark.slow
@pytest.mark.parametrize("dataset", PAPER)
def test_a_paper_preset_runs_with_its_epochs_cut_down(dataset, tmp_path, monkeypatch):
    official_files.write(dataset, tmp_path / "data", monkeypatch, count=80)
    (tmp_path / "short.toml").write_text(
        f'extends = "metaerr-{dataset}"\ndataset.download = false\n'
        "training.epochs = 1\nscorer.metaerr.training.epochs = 1"
    )
    done = cli("run", "short.toml", "--seed", 0, "--no-cache", "--out", "out")
    assert done.exit_code == 0
    skipped = json.loads((tmp_path / "out/manifest.json").read_text())["skipped"]
    ranked = pd.read_csv(tmp_path / "out/leaderboard.csv").dropna(subset="aurc")
    # After one step, a model of 100 classes may be wrong on the whole of so small a probe.
    assert set(ranked["scorer"]) == set(EIGHT) - set(skipped)
    assert all("only errors" in reason for reason in skipped.values())


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["cifar10", "cifar100"])
def test_a_resnet_preset_runs_with_its_ood_sets(dataset, tmp_path, monkeypatch):
    for name in ("cifar10", "cifar100", "svhn", "mnist"):
        official_files.write(name, tmp_path / "data", monkeypatch, count=100)
    monkeypatch.setattr("torchvision.datasets.SVHN.download", lambda self: None)
    short = ["training.epochs=1", "model.width=4", "scorer.metaerr.training.epochs=1"]
    flags = [f"--set={setting}" for setting in short]
    assert cli("run", f"{dataset}-resnet18", *flags, "--seed", 0, "--out", "out").exit_code == 0
    board = pd.read_csv(tmp_path / "out/leaderboard.csv").query("scorer == 'knn'")
    assert board["ood_auroc"].notna().sum() == 5
    assert {"ood:near", "ood:far", "ood:svhn", "ood:mnist"} < set(board["split"])
