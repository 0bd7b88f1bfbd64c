"""Each kind of report in a real browser."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbench
from browser import PHONE, check_page, chromium, printed, show
from support import Tiny, Toy, blobs, crowded_run, run, saved

pytestmark = pytest.mark.programs

RELEASED = Path(__file__).parents[1] / "data/5fbe9af"
SCORERS = ["random", "sr", "energy", "mc-dropout", "margin", "entropy"]
TABLE = """
const table = arguments[0].closest(".grid").querySelector("table");
return [...table.rows].map(row => [...row.cells].map(cell => cell.dataset.value ?? cell.innerText));
"""
SLIDE = "arguments[0].value = arguments[1]; arguments[0].dispatchEvent(new Event('input'))"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("browser")) as driver:
        yield driver


def stressed(out):
    public = type("Public", (Toy,), {"public": True})
    return run(
        dataset=public(calibration=blobs(600, 7), test=blobs(333, 5)),
        scorers=SCORERS,
        seeds=[0, 1],
        ood=[Toy(test=blobs(60, 9, classes=5))],
        shifts=["noise:1", "noise:3"],
        resamples=100,
        out=out,
    )


def of_task(name):
    return lambda out: uqbench.leaderboard(RELEASED / name / "run", resamples=100, out=out)


def merge(out):
    crowded_run("a", include_private=True)
    uqbench.evaluate(saved(), names={"dataset": "[é] *<b>"}, out="b")
    uqbench.leaderboard(["a", "b"], out=out, resamples=100, include_private=True)


def gate(out):
    stressed("run")
    uqbench.Gate.fit("run", "sr", 0.4, seed=0).save(out)


def regression(out):
    rng = np.random.default_rng(0)
    mean, std = rng.normal(size=237), rng.uniform(0.1, 1, 237).round(1)
    data = {"targets": rng.normal(mean, std), "mean": mean, "std": std}
    uqbench.evaluate(data, task="regression", resamples=0, out=out)


def multi_label(out):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(300, 4))
    labels = (logits + rng.logistic(size=logits.shape) > 0).astype(int)
    uqbench.evaluate({"logits": logits, "labels": labels}, task="multi-label", out=out)


KINDS = {
    "classification": stressed,
    "saved": lambda out: uqbench.evaluate(saved(), calibration=saved(seed=1), out=out),
    "one sample": lambda out: uqbench.evaluate(probs=[[1.0, 0.0]], labels=[0], out=out),
    "regression": lambda out: uqbench.run("sine", {"training": {"epochs": 3}}, out=out),
    "segmentation": of_task("segmentation"),
    "detection": of_task("detection"),
    "multi-label": multi_label,
    "semi-supervised": lambda out: uqbench.ssl(
        methods=["curriculum", "supervised"], steps=10, seeds=0, model=Tiny(), out=out
    ),
    "merge": merge,
    "gate": gate,
}


@pytest.mark.parametrize("kind", KINDS)
def test_it_works_offline_on_a_desktop_a_phone_and_paper(kind, browser):
    KINDS[kind]("out")
    assert not json.loads(Path("out/manifest.json").read_text()).get("failures")
    check_page(browser, "out/report.html")


def table_around(browser, element):
    header, *rows = browser.execute_script(TABLE, element)
    return pd.DataFrame(rows, columns=header).set_index("scorer")


@pytest.mark.parametrize(
    ("make", "column", "family"),
    [(stressed, "accuracy on the rest", "adr"), (regression, "mean loss", "risk")],
)
def test_the_slider_agrees_with_results_csv(browser, make, column, family):
    make("out")
    results = pd.read_csv("out/results.csv").query("split == 'test'")
    means = results.pivot_table("value", "scorer", "metric")
    show(browser, "out/report.html", whole=False)
    slider = browser.find_element("css selector", ".slider input")
    for accepted in range(10, 101, 10):
        browser.execute_script(SLIDE, slider, 100 - accepted)
        shown = table_around(browser, slider)[column].astype(float)
        expected = means[f"{family}@{accepted}"].dropna()
        assert dict(shown) == pytest.approx(dict(expected), rel=1e-5)


def test_the_sliders_threshold_gives_its_counts_and_the_keys_move_it(browser):
    data = saved(1000)
    samples = uqbench.evaluate(data, scorers=["sr", "energy"], out="out").samples
    show(browser, "out/report.html", whole=False)
    slider = browser.find_element("css selector", ".slider input")
    slider.send_keys("\ue014" * 7)  # The right arrow.
    assert browser.find_element("css selector", ".slider").text == "Defer 27% of the inputs"
    for alias, row in table_around(browser, slider).iterrows():
        accepted = samples[samples[f"score:{alias}"] >= float(row["threshold"])]
        assert len(accepted) == 730
        assert float(row["errors left"]) == accepted["loss"].sum()
        caught = 1 - accepted["loss"].sum() / samples["loss"].sum()
        assert float(row["errors caught"]) == pytest.approx(caught, rel=1e-5)


def test_the_first_click_puts_the_best_on_top(browser):
    uqbench.evaluate(saved(), out="out")
    show(browser, "out/report.html", whole=False)
    for name, higher in {"failure_auroc": True, "aurc": False}.items():
        heading = browser.find_element("xpath", f"//th/button[.='{name}']")
        assert heading.get_attribute("title").endswith(
            f"{'Higher' if higher else 'Lower'} is better."
        )
        for falling, worst in ((higher, -1), (not higher, 0)):
            heading.click()
            values = table_around(browser, heading)[name].astype(float)
            assert list(values) == sorted(values, reverse=falling)
            assert values.index[worst] == "random"


def test_a_picked_scorer_has_one_colour_and_shows_its_value_on_hover(browser):
    from selenium.webdriver import ActionChains

    result = stressed("out")
    show(browser, "out/report.html")
    box = browser.find_element("css selector", ".picker input[value=random]")
    assert not box.is_selected()
    box.click()
    colour = box.get_dom_attribute("style").partition(":")[2]
    for name in ("errors-caught", "ranking-by-aurc", "aurc-under-shift", "risk-coverage"):
        plot = browser.find_element("css selector", f"[data-name={name}] .plot")
        browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", plot)
        browser.implicitly_wait(10)
        assert plot.find_elements("css selector", f".role-mark [stroke='{colour}']")
        browser.implicitly_wait(0)
    band = plot.find_elements("css selector", ".hover_marks > *")[50]
    ActionChains(browser).move_to_element(band).perform()
    at, *lines = browser.find_element("id", "tip").text.splitlines()
    assert at == "At 50%"
    shown = float(dict(line.split(": ") for line in lines)["random"].removesuffix("%"))
    accuracy = result.leaderboard.set_index(["split", "scorer"])["adr@50"]["test", "random"]
    assert shown == pytest.approx(100 * (1 - accuracy), abs=0.006)


def test_names_stay_in_view_on_a_phone_and_folded_tables_are_printed(browser):
    uqbench.evaluate(saved(), out="out")
    show(browser, "out/report.html", PHONE, whole=False)
    table = browser.find_element("css selector", ".scroll")
    name = table.find_element("css selector", "tbody th")
    before = name.rect["x"]
    assert browser.execute_script(
        "arguments[0].scrollLeft = 999; return arguments[0].scrollLeft", table
    )
    assert name.rect["x"] == before
    assert "adr@90" in printed(browser, "report.pdf")
    assert not browser.find_elements("css selector", "details[open], .paper")
