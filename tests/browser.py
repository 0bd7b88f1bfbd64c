"""Open pages in headless Chromium, without a network."""

import base64
import os
import shutil
import subprocess
from contextlib import contextmanager
from importlib.metadata import files
from pathlib import Path

DESKTOP, PHONE = 1280, 375
_AXE = """
const done = arguments[0];
// A figure is one image to a screen reader, and its thousands of shapes would take long.
const where = {exclude: [[".plot > svg"]]};
// With `preload`, axe itself would fetch a linked style sheet, which the page forbids.
axe.run(where, {preload: false, resultTypes: ["violations"]}).then(({violations}) => done(violations
  .filter(one => ["serious", "critical"].includes(one.impact))
  .map(one => `${one.id}: ${one.nodes[0].html} ${one.nodes[0].failureSummary}`)));
"""
# Figures are drawn as they come into view.
_SCROLL = """
const done = arguments[0], frame = () => new Promise(requestAnimationFrame);
(async () => {
  for (const details of document.querySelectorAll(".part")) details.open = true;
  for (const plot of document.querySelectorAll(".plot")) {
    if (plot.querySelector("svg")?.getAttribute("width") == plot.clientWidth) continue;
    plot.scrollIntoView();
    for (let n = 0; n < 3; n++) await frame();
  }
  scrollTo(0, 0);
})().then(done);
"""
_FAULTS = """
const root = document.documentElement, all = query => [...document.querySelectorAll(query)];
return [
  ...(root.scrollWidth > root.clientWidth ? ["the page scrolls sideways"] : []),
  ...all("img").filter(image => !image.naturalWidth).map(() => "an image is broken"),
  ...all(".plot").filter(plot => !plot.querySelector(".role-mark > *"))
    .map(plot => `${plot.ariaLabel} is empty`),
  ...all(".plot text").filter(text => text.textContent && text.getScreenCTM())
    .filter(text => {
      const {a, b} = text.getScreenCTM();
      return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b) < 10;
    }).map(text => `the label ${text.textContent} is too small`),
];
"""
_CELLS = """
return [...document.querySelectorAll("thead th button, td[data-value]")]
  .filter(cell => !cell.closest("tr").hidden).map(cell => cell.firstChild?.textContent ?? "");
"""


@contextmanager
def chromium(folder):
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or shutil.which("google-chrome")
    flags = ["--headless", "--disable-background-networking", "--disable-component-update"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder}/profile"]
    for flag in flags + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        driver.set_network_conditions(offline=True, latency=0, throughput=0)
        driver.set_script_timeout(600)
        driver.command_executor.client_config.timeout = 600
        yield driver


def show(driver, path, width=DESKTOP, dark=False, *, whole=True):
    """Open a page. To show the `whole` of it, unfold its parts and scroll past every figure."""
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
    driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})
    driver.get(Path(path).absolute().as_uri())
    if whole:
        driver.execute_async_script(_SCROLL)


def printed(driver, pdf):
    """Print the open page on A4, and return the text on the paper."""
    page = driver.execute_cdp_cmd("Page.printToPDF", {"paperWidth": 8.27, "paperHeight": 11.69})
    Path(pdf).write_bytes(base64.b64decode(page["data"]))
    return subprocess.check_output(["pdftotext", "-raw", pdf, "-"], text=True)


def check_page(driver, path):
    """Check a page on a desktop in light, on a phone in dark, and in print."""
    axe = next(file for file in files("axe-selenium-python") if file.name == "axe.min.js")
    for width, dark in ((DESKTOP, False), (PHONE, True)):
        show(driver, path, width, dark)
        assert not (faults := driver.execute_script(_FAULTS)), faults
        driver.execute_script(axe.read_text())
        assert not (faults := driver.execute_async_script(_AXE)), faults
    show(driver, path, whole=False)
    cells = set(driver.execute_script(_CELLS))
    paper = "".join(printed(driver, "printed.pdf").split())
    assert not (lost := [cell for cell in cells if "".join(cell.split()) not in paper]), lost
    assert driver.execute_script("return document.querySelector('.plot:empty')") is None
    assert not (logged := driver.get_log("browser")), logged


def screenshot(driver, path, png, width=DESKTOP, dark=False):
    show(driver, path, width, dark)
    height = driver.execute_script("return document.documentElement.scrollHeight")
    clip = {"x": 0, "y": 0, "width": width, "height": height, "scale": 1}
    shot = driver.execute_cdp_cmd(
        "Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": True}
    )
    Path(png).write_bytes(base64.b64decode(shot["data"]))
