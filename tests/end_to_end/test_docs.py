"""Every `sh`, `python` and `toml` block of the README and the docs runs as written.

A block whose first line is a comment with a file name, such as `# net.py`, is that file's content.
"""

import os
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import TensorDataset

from support import blobs, cli, matched_filter, write_folders

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
X_RAYS = ROOT / "docs/tutorials/miss-rate.md"


def blocks(page, kinds):
    return re.findall(rf"(?ms)^```({kinds})\n(.*?)^```", page.read_text("utf-8"))


def title(page):
    return page.relative_to(ROOT).as_posix()


def follow(page, variables):
    """Write the page's files and run its commands and code, in order."""
    for kind, text in blocks(page, "sh|python|toml"):
        if named := re.match(r"# (\S+\.(?:py|toml))\n", text):
            Path(named[1]).write_text(text, "utf-8")
        elif kind == "python":
            exec(text, variables)
            assert "result" not in variables or not variables["result"].failures
        elif kind == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run_command(*shlex.split(line, comments=True))


def run_command(program, *arguments):
    if program == "python":
        runpy.run_path(*arguments, run_name="__main__")
    else:
        done = cli(*arguments)
        print(done.output)
        assert (program, done.exit_code) == ("uqbench", 0), done.output


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Write the files that the pages speak of, and return the variables that they use."""
    monkeypatch.setattr("uqbench.nets.trainer._DEFAULT_STEPS", 20)
    for page in PAGES:
        for _, text in blocks(page, "toml"):
            Path(text.split()[1]).write_text(text)
    module, sets = matched_filter().eval().requires_grad_(False), {}
    for seed, role in enumerate(("ood", "calibration", "probe", "test")):
        split = blobs(100, seed)
        images, labels = split.images.pixels / 255, split.labels
        sets[role], logits = TensorDataset(images, labels), module(images)
        np.savez(role, logits=logits, features=images.flatten(1), labels=labels)
    columns = {f"logit_{c}": logits[:, c] for c in range(3)}
    extra = {"label": labels, "trust": logits.amax(1), "spread": -logits.std(1)}
    pd.DataFrame(columns | extra).to_csv("predictions.csv")

    write_folders(tmp_path / "photos", test=100)
    files = sorted(path.name for path in tmp_path.glob("photos/*/*/*"))
    pd.DataFrame({"file": files, "prediction": "a"}).to_csv("vendor.csv")
    pd.DataFrame({"file": files, "patient": np.arange(100) // 4}).to_csv("metadata.csv")
    Path("net.py").write_text("from support import matched_filter as build")
    torch.save(module.state_dict(), "checkpoint.pt")
    np.savez("regression", targets=logits[:, 0], mean=logits[:, 1], std=np.linspace(1, 2, 100))
    variables = {"logits": logits, "labels": labels, "module": module}
    return variables | {"val_set": sets["probe"], "test_set": sets["test"], "__name__": "page"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "sh|python") and page not in TUTORIALS],
    ids=title,
)
def test_the_examples_run(page, names):
    follow(page, names)


@pytest.mark.slow
@pytest.mark.report
@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize("page", [page for page in TUTORIALS if page != X_RAYS], ids=title)
def test_a_tutorial_runs_in_an_empty_folder_and_writes_the_files_that_it_names(page):
    follow(page, {"__name__": "page"})
    paths = re.findall(r"`([\w-]+/[\w/.-]*)`", page.read_text("utf-8"))
    assert paths
    assert not [path for path in paths if not Path(path).exists()]


@pytest.mark.reference
@pytest.mark.report
@pytest.mark.skipif("UQBENCH_PNEUMONIAMNIST" not in os.environ, reason="it needs that file")
def test_the_bounds_on_x_rays_hold_and_fail_where_the_tutorial_says():
    Path("pneumoniamnist.npz").symlink_to(os.environ["UQBENCH_PNEUMONIAMNIST"])
    follow(X_RAYS, {})
    for gate, broken in {"gate": [], "both": ["normal"], "recalibrated": []}.items():
        limits = pd.read_csv(f"{gate}/limits.csv")
        assert list(limits.query("observed > at_most")["class"]) == broken


def test_the_workflow_runs_every_default_tox_environment():
    listed = re.search(r"env_list = (.*)", (ROOT / "tox.ini").read_text())[1].split(", ")
    workflow = (ROOT / ".github/workflows/tox.yml").read_text()
    assert re.search(r"env: \[(.*?)\]", workflow)[1].split(", ") == listed


@pytest.mark.parametrize("page", PAGES, ids=title)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
    assert not [link for link in links if not (page.parent / link).exists()]
