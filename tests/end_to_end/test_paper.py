"""The table and the figures for a paper."""

import re
import subprocess
from pathlib import Path

import pytest

import uqbench
from support import Toy, blobs, cli, crowded_run, run, saved
from uqbench import InputError

FLAGS = [
    *("--scorer=margin", "--scorer=random", "--baseline=sr", "--split=test", "--split=noise"),
    *("--metric=aurc", "--metric=failure_auroc", "--metric=accuracy", "--label=tab:main"),
    *("--name=sr=Softmax", "--name=aurc=AURC", "--name=noise:3=Heavy", "--name=margin=Δ-margin"),
    *("--resamples=100", "--out=paper"),
]
COLUMN = 252
PREAMBLE = (
    r"\documentclass[twocolumn]{article}\usepackage[T1]{fontenc}"
    r"\usepackage{lmodern,booktabs,graphicx}\graphicspath{{paper/paper/}}"
    r"\usepackage[textwidth=516pt,columnsep=12pt,textheight=650pt]{geometry}"
)


def stressed():
    scorers = ["sr", "random", "margin", "energy"]
    run(scorers=scorers, shifts=["noise:1", "noise:3"], ood=[Toy(test=blobs(60, 9))], out="run")


def rows(folder):
    lines = Path(folder, "leaderboard.md").read_text("utf-8").splitlines()
    cells = [line.strip("|").split("|") for line in lines if line.startswith("|")]
    header, _, *body = ([cell.strip() for cell in row] for row in cells)
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in body}


def test_the_table_holds_what_was_chosen():
    stressed()
    assert cli("leaderboard", "run", *FLAGS).exit_code == 0
    table, tex = rows("paper"), Path("paper/leaderboard.tex").read_text("utf-8")
    assert list(table) == ["Softmax", "Δ-margin", "random", "Model's accuracy"]
    assert len(table["random"]) == 3 * 2 * 2
    assert tex.count(r"\begin{table") == tex.count(r"\label{tab:main}") == 1
    assert tex.isascii()
    assert not Path("paper/paper").exists()

    result = uqbench.leaderboard("run", resamples=100)
    found = result.differences("shift:noise:3", result.cells[0], "sr", "failure_auroc")
    expected = found.set_index("scorer").loc["random", ["difference", "low", "high"]]
    shown = re.findall(r"[-+]?\d\.\d+", table["random"]["Heavy, Δ failure\\_auroc"])
    assert list(map(float, shown)) == pytest.approx(list(expected), abs=6e-4)
    assert not table["Softmax"]["Heavy, Δ AURC"]


def test_each_metric_has_its_own_test_for_bold():
    uqbench.evaluate(saved(3000), scorers=["sr", "random"], resamples=0, out="run")
    metrics = ["failure_auroc", "augrc", "ece"]
    uqbench.leaderboard("run", metrics=metrics, resamples=200, out="paper")
    bold = {name: ["**" in cell for cell in row.values()] for name, row in rows("paper").items()}
    assert bold == {"sr": [True, True, False], "random": [False] * 3}
    assert "A column without bold" in Path("paper/leaderboard.tex").read_text()


def test_a_choice_without_effect_is_refused():
    stressed()
    for settings, message in (
        ({"splits": "blur"}, "no split 'blur'"),
        ({"display_names": {"enrgy": "E"}}, "Did you mean 'energy'"),
        ({"splits": ["test", "ood"], "metrics": "aurc"}, "has a value on ood:toy"),
        ({"splits": "test", "metrics": ["aurc", "ood_auroc"]}, "ood_auroc has no value"),
        ({"label": "a}b"}, "label"),
        ({"column_width": "wide"}, "such as 252pt"),
        ({"baseline": "knn"}, "knn"),
    ):
        with pytest.raises(InputError, match=message):
            uqbench.leaderboard("run", resamples=0, out="paper", **settings)
    assert cli("leaderboard", "run", "--name", "sr").exit_code == 2
    assert not Path("paper").exists()


def compiled(*files):
    """Return the text of a two-column paper, in which nothing may stick out."""
    body = "".join(rf"\input{{{file}}}" for file in files)
    Path("main.tex").write_text(rf"{PREAMBLE}\begin{{document}}Text.{body}\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "main"]
    log = subprocess.check_output(command, text=True, errors="replace", timeout=300)
    assert not re.search("Overfull|too large|multiply defined", log), log
    return subprocess.check_output(["pdftotext", "-layout", "main.pdf", "-"], text=True)


@pytest.mark.programs
def test_the_table_and_figures_compile_and_fit_a_page_of_two_columns():
    stressed()
    done = cli("leaderboard", "run", *FLAGS, "--column-width", f"{COLUMN}pt", "--no-report")
    assert done.exit_code == 0
    text = compiled("paper/leaderboard", "paper/paper/figures")
    assert {"Softmax", "Heavy", "AURC"} <= set(text.split())
    figure = "paper/paper/toy-tiny-risk-coverage.pdf"
    size = re.search(r"Page size: +(\S+)", subprocess.check_output(["pdfinfo", figure], text=True))
    assert float(size[1]) * 72.27 / 72 == pytest.approx(COLUMN, abs=0.1)
    words = subprocess.check_output(["pdftotext", figure, "-"], text=True).split()
    assert "Softmax" in words
    assert "energy" not in words


@pytest.mark.programs
@pytest.mark.parametrize("asked", [{}, {"metrics": ["aurc", "eaurc"], "splits": ["test", "shift"]}])
def test_a_crowded_table_fits_and_keeps_names_as_text(asked):
    crowded_run("a", seeds=[0, 1], report=False)
    uqbench.evaluate(saved(), names={"dataset": "[é] *<b>"}, report=False, out="b")
    asked = asked and asked | {"baseline": "random"}
    uqbench.leaderboard(["a", "b"], resamples=100, report=False, out="paper", **asked)
    text = compiled("paper/leaderboard")
    for name in ("<script>alert(1)</script>", "=1+1", "a_b&c", "_[x]$y^{2}$%#~\\|--", "[é] *<b>"):
        assert name in text
    assert ("continued" in text) == bool(asked)
