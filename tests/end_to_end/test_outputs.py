"""Plugins that add a file, or a section of the report."""

import errno
import json
from pathlib import Path

import pandas as pd
import pytest

import uqbench
from support import QUICK, Tiny, cli, run, saved
from uqbench import InputError, Model, ModelChoice, Registry, Writer

pytestmark = pytest.mark.report

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/plugin/uqbench_example.py"
PLUGIN = """
import pandas as pd
from matplotlib.figure import Figure
from uqbench import Content, ReportSection, Writer, hookimpl

class Mine(Writer):
    name = "mine"
    files = ("mine.txt",)
    text: str = "usual"

    def write(self, result, folder):
        (folder / "mine.txt").write_text(self.text)
        WRITING

class Extra(ReportSection):
    name = "extra"
    title: str = "<i>title"

    def contents(self, result):
        table = pd.DataFrame({"<i>column": ["<i>cell", None], 7: [1e-7, 2.5]}, index=["<i>", "b"])
        figures = [("../up", Figure(), '"><i>caption'), ("../up", Figure(), "")]
        yield Content(
            title=self.title, paragraphs=["<i>text"], tables=[("<i>", table)], figures=figures
        )
        DRAWING

@hookimpl
def uqbench_writers():
    return [Mine]

@hookimpl
def uqbench_report_sections():
    return [Extra]
"""
FLAGS = ("--plugin", "mine.py", "--block", "each-model", "--resamples", 0)


def plugin(writing="", drawing="", files='("mine.txt",)'):
    source = PLUGIN.replace("WRITING", writing).replace("DRAWING", drawing)
    Path("mine.py").write_text(source.replace('("mine.txt",)', files))
    Path("saved.csv").write_text("label,prediction,confidence\n0,0,0.9\n1,0,0.6\n1,1,0.8\n")


def evaluate(*flags):
    return cli("evaluate", "saved.csv", *FLAGS, "--out", "out", *flags)


def page(folder="out"):
    return Path(folder, "report.html").read_text(encoding="utf-8")


def test_the_example_plugin_adds_a_figure_and_a_file():
    settings = {"dataset": "bars", "plugins": EXAMPLE, "block": "each-model"}
    result = run(scorers=["sr", "energy"], out="out", **settings)
    assert not result.failures
    assert page().index("Summary") < page().index("Agreement between") < page().index(">Scorers<")
    assert "image/svg+xml;base64" in page()
    tested = result.samples.query("split == 'test'").set_index("id")["loss"]
    hardest = pd.read_csv("out/hardest.csv", index_col="id")["loss"]
    assert list(hardest) == list(tested[hardest.index]) == sorted(tested, reverse=True)[:20]


def test_the_example_plugin_of_the_last_release_still_runs():
    old = ROOT / "tests/data/5fbe9af/plugin/uqbench_example.py"
    result = run(dataset="bars", plugins=old, scorers=["random", "centroid"])
    assert not result.failures
    assert list(result.leaderboard.dropna(subset="safe_coverage")["scorer"]) == [
        "centroid",
        "random",
    ]


def test_a_sections_text_stays_text_and_its_figures_stay_in_their_folder():
    plugin()
    assert evaluate("--set=writer.html-report.figures=true").exit_code == 0
    assert "<i>" not in page()
    for text in ("title", "text", "column", "cell", "caption"):
        assert f"&lt;i&gt;{text}" in page()
    assert ">1e-07<" in page()
    assert {path.parent.name for path in Path().rglob("*.svg")} == {"figures"}
    assert len(list(Path("out/figures").iterdir())) == 4


def test_they_are_listed_and_take_options_and_can_be_blocked():
    plugin()
    assert "options: text=usual" in cli("list", "--plugin", "mine.py").output
    assert evaluate("--set=writer.mine.text=given", "--set=section.extra.title=Own").exit_code == 0
    assert Path("out/mine.txt").read_text() == "given"
    assert "<h2>Own</h2>" in page()
    assert evaluate("--overwrite", "--block=mine", "--block=extra", "--block=latex").exit_code == 0
    assert not {"mine.txt", "leaderboard.tex", "figures"} & {p.name for p in Path("out").iterdir()}
    for mistake in ("writer.mine.txet=1", "writer.mien.text=a", "section.extra.order=soon"):
        assert evaluate("--overwrite", "--set", mistake).exit_code == 2


def test_they_take_part_in_a_merge_and_in_semi_supervised_runs():
    plugin()
    settings = {"plugins": ["mine.py", EXAMPLE], "block": "each-model", "resamples": 0}
    uqbench.evaluate(saved(), report=False, resamples=0, out="run")
    assert not uqbench.leaderboard("run", out="merged", **settings).failures
    short = {"methods": "supervised", "steps": 10, "seeds": 0, "model": Tiny()}
    assert not uqbench.ssl(out="ssl", **short, **settings).failures
    for folder in ("merged", "ssl"):
        assert Path(folder, "mine.txt").is_file()
        assert "&lt;i&gt;title" in page(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"writing": "del result.results['value']; 1 / 0"}, "ZeroDivision"),
        ({"writing": "raise SystemExit(0)"}, "tried to end the program"),
        ({"writing": "(folder / 'results.csv').touch()"}, "it wrote results.csv"),
        ({"files": "('../mine.txt',)"}, "names without folders"),
        ({"files": "'mine.txt'"}, "a list of names"),
        ({"drawing": "del result.leaderboard['scorer']; 1 / 0"}, "Zero"),
        ({"drawing": "yield Content(title='', figures=[('a', None, '')])"}, "savefig"),
        ({"drawing": "yield Content(title='', paragraphs='one')"}, "paragraphs"),
    ],
)
def test_one_that_fails_costs_only_itself(fault, cause):
    plugin(**fault)
    done, section = evaluate(), "drawing" in fault
    (failure,) = json.loads(Path("out/manifest.json").read_text())["failures"]
    assert done.exit_code == 1
    assert failure.startswith("the report section extra" if section else "the writer mine")
    assert cause in failure
    assert failure in done.output
    assert Path("out/mine.txt").exists() == section
    assert ("&lt;i&gt;title" in page()) == (not section)
    assert "<h2>Scorers</h2>" in page()
    assert pd.read_csv("out/results.csv")["value"].notna().any()


def test_a_full_disk_leaves_the_earlier_results():
    plugin()
    evaluate()
    plugin(writing=f"raise OSError({errno.ENOSPC}, 'No space left')")
    Path("mine.py").rename("full.py")
    with pytest.raises(OSError, match="No space"):
        uqbench.evaluate(saved(), plugins="full.py", report=False, out="out", overwrite=True)
    assert Path("out/mine.txt").read_text() == "usual"


def test_a_writers_files_are_checked_before_any_work(monkeypatch):
    monkeypatch.setattr("uqbench.api.run_pipeline", lambda _: pytest.fail("it started work"))
    plugin()
    Path("out").mkdir()
    Path("out/mine.txt").write_text("the user's")
    assert "mine.txt is not uqbench's to replace" in evaluate("--overwrite").output
    assert "mine.txt is not" in cli("leaderboard", "absent", *FLAGS, "--out", "out").output


@pytest.mark.parametrize("name", ["Results.csv", "manifest.json", "samples"])
def test_a_file_has_one_writer(name):
    plugin(files=repr([name]))
    done = evaluate()
    assert done.exit_code == 2
    assert f"and mine write {name.lower()}" in done.output
    assert evaluate("--block", "mine", "--no-report").exit_code == 0


def test_a_result_and_a_gate_are_tables_in_a_notebook():
    labels = {"scorers": "<b>x", "scorer": {"<b>x": {"use": "sr"}}, "resamples": 0}
    result = uqbench.evaluate(saved(), calibration=saved(seed=1), report=False, out="o", **labels)
    gate = uqbench.Gate.fit("o", "<b>x", 0.15)
    for shown in (result._repr_html_(), gate._repr_html_()):
        assert "<table" in shown
        assert "&lt;b&gt;x" in shown
        assert "<b>x" not in shown
    gate.save("gate")
    assert "The gate accepts" in page("gate")


@pytest.mark.parametrize("file", ["splits.csv", "absent/mine.txt"])
def test_a_faulty_writer_neither_costs_nor_changes_a_gate(file, caplog):
    class Faulty(Writer):
        name, of_gates = "faulty", True

        def write(self, result, folder):
            (folder / file).write_text("mine")

    uqbench.evaluate(saved(), calibration=saved(seed=1), scorers="sr", report=False, out="o")
    gate = uqbench.Gate.fit("o", "sr", 0.15, plugins=[Faulty])
    gate.save("gate")
    assert "the writer faulty failed" in caplog.text
    assert list(pd.read_csv("gate/splits.csv")["split"]) == list(gate.by_split["split"])
    assert "The gate accepts" in page("gate")


def test_a_merge_runs_a_plugin_file_once():
    uqbench.evaluate(saved(), scorers="sr", report=False, resamples=0, out="o")
    Path("local.py").write_text(
        "from uqbench import hookimpl\n"
        "with open('runs.txt', 'a') as file: file.write('ran')\n"
        "@hookimpl\ndef uqbench_writers(): return []"
    )
    uqbench.leaderboard("o", plugins="local.py", report=False, resamples=0)
    assert Path("runs.txt").read_text() == "ran"


def test_a_model_inside_a_hand_made_one_is_looked_up_among_the_runs_plugins():
    Path("local.py").write_text(
        "from support import Tiny\nfrom uqbench import hookimpl\n"
        "@hookimpl\ndef uqbench_models(): return [Tiny]"
    )
    ensemble = type(Registry().create(Model, "ensemble"))
    settings = {"scorers": "sr", "training": QUICK | {"epochs": 1}}
    result = run(model=ensemble(member="tiny", members=2), plugins="local.py", **settings)
    assert result.manifest["model"] == "2 x tiny"
    with pytest.raises(InputError, match="'mlp' is blocked"):
        run(model=ensemble(member="mlp"), block="mlp", **settings)
    with pytest.raises(InputError, match="has not been looked up"):
        ModelChoice(name="mlp").plugin()
