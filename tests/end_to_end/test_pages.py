"""The report in a real browser, and the LaTeX in a real compiler."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import uqbench
from support import crowded_run, saved

pytestmark = pytest.mark.programs


@pytest.fixture
def merged():
    crowded_run("a", seeds=[0, 1], include_private=True)
    uqbench.evaluate(saved(), names={"dataset": "[é] *<b>"}, out="b")
    uqbench.leaderboard(["a", "b"], out="merged", include_private=True)
    return Path("merged").absolute()


@pytest.fixture
def browser(tmp_path):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or shutil.which("google-chrome")
    flags = ["--headless", "--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        yield driver


def test_the_report_loads_offline_and_sorts(merged, browser):
    browser.get((merged / "report.html").as_uri())
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    table = browser.find_element("xpath", "//summary[starts-with(., 'test, 2 seeds')]/..//table")
    headings = {th.text: (n, th) for n, th in enumerate(table.find_elements("tag name", "th"), 1)}

    def column(name):
        return table.find_elements("css selector", f"td:nth-child({headings[name][0]})")

    assert {"<script>alert(1)</script>", "=1+1", "a_b&c"} <= {td.text for td in column("scorer")}
    for falling in (False, True):
        headings["failure auroc"][1].click()
        values = [float(td.get_attribute("data-value")) for td in column("failure auroc")]
        assert values == sorted(values, reverse=falling) != sorted(values, reverse=not falling)
    assert browser.get_log("browser") == []


def test_the_latex_compiles_and_keeps_names_as_text(merged):
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
        r"\begin{document}\input{merged/leaderboard.tex}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    for name in ("<script>alert(1)</script>", "=1+1", "a_b&c", "_[x]$y^{2}$%#~\\|--", "[é] *<b>"):
        assert name in text
