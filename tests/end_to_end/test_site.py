"""The static site of a merge."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from browser import check_page, chromium, show
from support import Toy, blobs, cli, matched_filter, run, saved, write_folders
from uqbench.board.standings import mean_ranks
from uqbench.report.site_names import slugs

HOSTILE = "<script>alert(1)</script>"


def two_datasets():
    """Boards with different scorers, a hostile name, an OOD set and a shift."""
    run(
        scorers=["sr", "random", "knn", HOSTILE],
        scorer={HOSTILE: {"use": "energy"}},
        ood=[Toy(test=blobs(60, 9))],
        shifts=["noise:3"],
        report=False,
        out="a",
    )
    names = {"dataset": "../b & c"}
    uqbench.evaluate(
        saved(), scorers=["sr", "random", "margin"], names=names, report=False, out="b"
    )
    return uqbench.leaderboard(["a", "b"], resamples=100, site=True, report=False)


def win_rates(**boards):
    rows = [
        {"dataset": dataset, "split": "test", "model": "m", "scorer": scorer, "rank": rank}
        for dataset, order in boards.items()
        for rank, scorer in enumerate(order, 1)
    ]
    return mean_ranks({"aurc": pd.DataFrame(rows)}).set_index("scorer")["win_rate"]


def test_the_win_rate_is_the_share_of_wins_and_a_missing_board_does_not_count():
    whole = win_rates(one="abc", two="bac", three="cab")
    assert list(whole[list("abc")]) == pytest.approx([4 / 6, 3 / 6, 2 / 6], abs=1e-3)
    # x ran once and won. y beat only the weakest.
    some = win_rates(one="xabc", two="abc", three="bac", four="byc")
    assert some["x"] > some["a"] > some["y"] > some["c"]
    assert np.isnan(win_rates(one="a")["a"])


def test_file_names_are_plain_and_distinct():
    assert slugs(["A b", "a-b", "../..", "a b 2"]) == ["a-b", "a-b-2", "unnamed", "a-b-2-2"]


@pytest.mark.report
def test_several_datasets_get_a_site_unless_it_is_refused():
    for seed, name in enumerate("ab"):
        settings = {"scorers": "sr", "names": {"dataset": name}, "resamples": 0, "report": False}
        uqbench.evaluate(saved(seed=seed), out=name, **settings)
    cases = {"a b": True, "a b --no-site": False, "a b --no-report": False, "a": False}
    for arguments, expected in (cases | {"a --site --no-report": True}).items():
        usual = ["--resamples=0", "--block=html-report", "--out=out", "--overwrite"]
        assert cli("leaderboard", *arguments.split(), *usual).exit_code == 0
        assert Path("out/site/index.html").exists() == expected


def test_every_link_holds_and_the_downloads_agree_with_the_result():
    result = two_datasets()
    result.save("out")
    assert not result.failures
    root, linked = Path("out/site").resolve(), set()
    for page in root.rglob("*.html"):
        text = page.read_text("utf-8")
        assert HOSTILE not in text
        for target in map(urlsplit, re.findall(r' (?:href|src)="([^"]+)"', text)):
            if target.scheme != "data":
                linked.add(path := (page.parent / (target.path or page.name)).resolve())
                assert path.is_relative_to(root)
                assert path.is_file()
                assert not target.fragment or f'id="{target.fragment}"' in path.read_text("utf-8")
    assert {*root.rglob("*.html"), *root.rglob("*.csv")} <= linked
    assert (len(list(root.glob("boards/*.html"))), len(list(root.glob("scorers/*.html")))) == (2, 5)
    for name in ("leaderboard", "results", "overall"):
        public, own = (pd.read_csv(f"{folder}/{name}.csv") for folder in (root / "data", "out"))
        numbers = list(own.select_dtypes("number").columns.drop("note", errors="ignore"))
        pd.testing.assert_frame_equal(public[numbers], own[numbers])
    knn = (root / "scorers/knn.html").read_text("utf-8")
    assert all(text in knn for text in ("arXiv", "Version", "fit seconds", "1 of 2"))


@pytest.mark.slow
def test_the_site_is_public_even_where_the_report_is_not(tmp_path):
    write_folders(tmp_path / "photos", test=300)
    Path("photos/test/a/secret-notes.txt").touch()
    Path("secret_scorer.py").write_text(
        "from uqbench import Scorer\nclass Broken(Scorer):\n    name = 'broken'\n"
        "    def score(self, batch): open(__file__ + '.missing')\n"
    )
    torch.save(matched_filter().state_dict(), "secret.pt")
    settings = {"dataset": "photos", "model": matched_filter(), "weights": "secret.pt"}
    scorers = ["sr", "secret_scorer.py"]
    uqbench.run(**settings, scorers=scorers, resamples=0, include_private=True, out="run")
    uqbench.leaderboard("run", resamples=0, include_private=True, site=True, out="out")
    assert "secret" in Path("out/leaderboard.csv").read_text()
    files = [path for path in Path("out/site").rglob("*") if path.suffix in {".html", ".csv"}]
    assert Path("out/site/scorers/broken.html") in files
    for path in files:
        for private in ("secret", str(tmp_path), "image/png", ".png"):
            assert private not in f"{path} {path.read_text('utf-8')}"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as driver:
        yield driver


@pytest.fixture
def site():
    """A site on which `random` is not verified, and `margin` uses outside data."""
    result = two_datasets()
    rows = result.leaderboard
    rows = rows.assign(verified=rows["scorer"] != "random", outside_data=rows["scorer"] == "margin")
    replace(result, leaderboard=rows).save("out")
    return Path("out/site")


@pytest.mark.programs
def test_each_kind_of_page_works_offline_on_a_desktop_a_phone_and_paper(site, browser):
    for page in ("index", "scorers", "downloads", "boards/toy-tiny", "scorers/knn"):
        check_page(browser, site / f"{page}.html")


@pytest.mark.programs
def test_the_filters_hide_scorers_and_follow_the_reader(site, browser):
    from selenium.webdriver.support.select import Select

    def shown():
        names = "[...document.querySelectorAll('tr[data-access]')].filter(row => row.offsetHeight)"
        return set(browser.execute_script(f"return {names}.map(row => row.cells[0].textContent)"))

    show(browser, site / "index.html", whole=False)
    left = {"sr", "random", "knn", "margin", HOSTILE}
    assert shown() == left
    for name, value, gone in (
        ("access", "input output", "knn"),
        ("outside-data", "false", "margin"),
        ("verified", "true", "random"),
    ):
        Select(browser.find_element("name", name)).select_by_value(value)
        left.remove(gone)
        assert shown() == left
    assert "Showing 2 of 5" in browser.find_element("tag name", "output").text
    browser.refresh()
    assert shown() == left
    for link in ("sr", "tiny on toy"):
        browser.find_element("link text", link).click()
    assert shown() == left
    assert browser.get_log("browser") == []
