import html
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch

import uqbench
from support import Toy, blobs, cli, crowded_run, matched_filter, run, saved, write_folders
from uqbench.report.questions import contents_of
from uqbench.report.stress_figures import shifts
from uqbench.report.view import views_of
from uqbench.report.words import findings

pytestmark = pytest.mark.report

NO_FIGURES = {"each-model": {"figures": False}}


def page(folder, name="report.html"):
    """The page without its styles and programs."""
    whole = Path(folder, name).read_text(encoding="utf-8")
    return whole[whole.index("<body>") : whole.index("</main>")]


def summary(result):
    return " ".join(findings(*views_of(result)))


def with_column(count=2000, seed=0, skill=3.0):
    """Predictions with a scorer `mine` of some skill, which has a life of its own."""
    data, rng = saved(count, seed), np.random.default_rng(seed + 50)
    right = data["logits"].argmax(1) == data["labels"]
    return data | {"mine": skill * right + rng.normal(size=count)}


@pytest.mark.slow
def test_figures_are_saved_on_request_and_names_stay_text():
    result = crowded_run("out", include_private=True)
    assert not Path("out/figures").exists()
    assert "<script>" not in page("out")
    assert "predicted a_b&amp;c" in page("out")
    assert not re.search(r'(src|href)="(?!data:|#)', page("out"))
    names = set(re.findall('data-name="(.*?)"', page("out")))
    assert names >= {"risk-coverage", "paired-differences", "reliability", "aurc-under-shift"}
    options = {"html-report": {"figures": True, "figure_width": 240}}
    few = ["sr", *result.leaderboard["scorer"][lambda names: names.str.contains("<")][:1]]
    uqbench.evaluate(
        saved(), scorers=few, scorer={few[1]: {"use": "energy"}}, writer=options, out="a"
    )
    for kind in ("svg", "pdf"):
        stems = {path.stem for path in Path("a/figures").glob(f"*.{kind}")}
        assert stems == set(re.findall('data-name="(.*?)"', page("a")))
    drawn = ElementTree.parse("a/figures/ranking-by-aurc.svg").getroot()
    assert "<script>alert(1)</script>" in "".join(drawn.itertext())
    assert drawn.get("width") == "240"


@pytest.mark.parametrize(
    ("scale", "verdict"), [(3, "is overconfident"), (0.3, "is underconfident")]
)
def test_the_summary_keeps_the_baseline_if_nothing_beats_it(scale, verdict):
    data = saved(2000)
    data["logits"] *= scale
    twin = {"twin": {"use": "sr"}}
    text = summary(uqbench.evaluate(data, scorers=["twin", "sr"], scorer=twin, resamples=100))
    assert text.startswith("Keep sr (the model's own confidence)")
    assert f"The model {verdict}" in text


def test_the_summary_counts_the_errors_avoided_in_the_report_and_the_terminal():
    np.savez("rows.npz", **with_column())
    flags = ("--scorer", "sr", "--score-column", "mine", "--resamples", 100, "--out", "out")
    shown = " ".join(cli("evaluate", "rows.npz", *flags).output.split())
    table = pd.read_parquet("out/samples/seed-0/test.parquet")
    own, base = (int(table.nlargest(1600, f"score:{s}")["loss"].sum()) for s in ("mine", "sr"))
    for text in (shown, html.unescape(page("out"))):
        assert "Use mine. It has the best aurc (lower is better)" in text
        assert f"{int(table['loss'].sum()) - own} of those errors are caught" in text
        assert f"avoids {base - own} of the {base} errors that sr lets through" in text
        assert "averaged over every share deferred" in text


def test_the_summary_says_where_the_winner_loses():
    unknown = saved(500, 1, margin=0.2) | {"mine": np.full(500, 99.0)}
    del unknown["labels"]
    result = uqbench.evaluate(
        with_column(), ood=[unknown], scorers="sr", score_columns=["mine"], resamples=100
    )
    assert re.search("mine accepts 100% .* it is 2nd of 2, behind sr \\(", summary(result))


def test_it_names_the_shift_under_which_the_winner_loses():
    class Brittle(uqbench.Scorer):
        """Knows the errors, but only of the images as they were."""

        name, needs = "brittle", frozenset({"inputs", "predictions"})

        def score(self, batch):
            distances = torch.cdist(batch.inputs.flatten(1), test.images.pixels.flatten(1) / 255)
            nearest, row = distances.min(1)
            right = (test.labels[row] == batch.predictions).float()
            return torch.where(nearest < 0.05, right, -right)

    test = blobs(400, 5)
    settings = {"dataset": Toy(test=test), "shifts": ["noise:3"], "resamples": 100}
    text = summary(run(scorers=["sr", "random", Brittle], **settings))
    assert text.startswith("Use brittle.")
    assert "under noise at severity 3 it is 3rd of 3, behind sr" in text


def test_shifts_with_other_severities_share_no_curve_and_a_marked_scorer_has_one_row():
    result = run(scorers=["sr", "random"], shifts=["noise:1", "blur:2"], resamples=0)
    (view,) = views_of(result)
    curves = {chart.name: chart.spec["data"]["values"][0]["x"] for chart in shifts(view)}
    assert (curves["aurc-under-noise"], curves["aurc-under-blur"]) == ([0, 1], [0, 2])
    rows = result.leaderboard
    rows.loc[(rows["scorer"] == "sr") & (rows["split"] == "test"), "note"] = "fallback: so"
    (section,) = (one for one in contents_of(*views_of(result)) if "shift" in one.title)
    assert sorted(row.entries[0].text for row in section.tables[0].rows) == ["random", "sr ‡"]


def test_the_summary_gives_the_digits_that_tell_two_values_apart():
    result = uqbench.evaluate(saved(), scorers=["sr", "random"], resamples=0)
    result.leaderboard["aurc"] = [0.008412, 0.008414]
    assert "0.008412, against 0.008414" in summary(result)


def test_without_resamples_no_figure_claims_an_interval():
    uqbench.evaluate(saved(), scorers=["sr", "random"], resamples=0, out="out")
    assert "95% intervals" not in page("out")
    assert page("out").count("There are no intervals") == 2


def test_skipped_scorers_are_named_once_in_a_merge_and_not_counted_on_its_site():
    for seed, name in enumerate("ab"):
        settings = {"names": {"dataset": name}, "resamples": 0, "report": False}
        result = uqbench.evaluate(saved(seed=seed), out=name, **settings)
    shown = cli("leaderboard", "a", "b", "--resamples", 0, "--out", "out").output
    assert re.search(r"Skipped [^(]*ddu[^(]* \(saved on a, saved on b\): needs features", shown)
    assert f"{result.leaderboard['rank'].count()} scorers" in page("out/site", "index.html")
    assert "ddu.html" in page("out/site", "scorers.html").partition("Without a rank")[2]


def test_a_suite_is_named_with_its_version():
    Path("suite.toml").write_text(
        'dataset = "digits"\nmodel = "mlp"\ntraining.epochs = 1\nresamples = 0\n'
        '[suite]\nname = "Mine"\nversion = 3'
    )
    uqbench.run("suite.toml", scorers="sr", out="out")
    uqbench.leaderboard("out", resamples=0, out="merged")
    assert all("suite Mine, version 3" in page(folder) for folder in ("out", "merged"))


def test_a_section_may_draw_with_vega_lite_and_print_in_the_terminal():
    Path("mine.py").write_text(
        "import pandas as pd\nfrom uqbench import Content, ReportSection, hookimpl\n"
        "class Mine(ReportSection):\n    name, in_terminal = 'mine', True\n"
        "    def contents(self, result):\n"
        "        spec = {'mark': 'point', 'data': {'values': [{'a': '</script>'}]}}\n"
        "        table = pd.DataFrame({'[b]count': [17]}, index=['cats'])\n"
        "        yield Content(title='Own', tables=[('', table)], figures=[('own', spec, '')])\n"
        "@hookimpl\ndef uqbench_report_sections(): return [Mine]"
    )
    np.savez("rows.npz", **saved(50))
    flags = ("--plugin", "mine.py", "--scorer", "sr", "--resamples", 0, "--block", "each-model")
    shown = cli("evaluate", "rows.npz", *flags, "--no-report", "--out", "a").output
    assert re.search(r"(?s)Own.*\[b\]count.*cats +17", shown)
    cli("evaluate", "rows.npz", *flags, "--out", "b")
    (spec,) = re.findall('<script type="application/json">(.*?)</script>', page("b"))
    assert json.loads(spec)["data"] == {"values": [{"a": "</script>"}]}


def test_skipped_scorers_have_no_empty_rows_and_saved_predictions_no_seeds():
    scorers = ["sr", "random", "temperature", "isotonic"]
    uqbench.evaluate(saved(), scorers=scorers, section=NO_FIGURES, out="out")
    ranking = page("out").partition("On test, 1 seed</b>")[2].partition("</table>")[0]
    assert ">random</th>" in ranking
    assert "temperature" not in ranking
    assert re.search("(?s)>isotonic, temperature</th>.*pass one with --probe", page("out"))
    assert "With one seed" not in page("out")


@pytest.mark.slow
def test_own_images_files_and_paths_appear_only_on_request(tmp_path):
    write_folders(tmp_path / "photos", test=300)
    Path("photos/test/a/secret-notes.txt").touch()
    Path("secret_scorer.py").write_text(
        "from uqbench import Scorer\nclass Broken(Scorer):\n    name = 'broken'\n"
        "    def score(self, batch): open(__file__ + '.missing')\n"
    )
    torch.save(matched_filter().state_dict(), "secret.pt")
    settings = {"dataset": "photos", "model": matched_filter(), "weights": "secret.pt"}
    settings |= {"scorers": ["sr", "secret_scorer.py"], "resamples": 0, "section": NO_FIGURES}
    uqbench.run(**settings, out="shared")
    uqbench.run(**settings, out="own", include_private=True)
    torch.save(matched_filter()[:2].append(torch.nn.Linear(64, 3)).state_dict(), "secret.pt")
    uqbench.run(**settings, out="other")
    uqbench.leaderboard(["own", "other"], out="merged")
    assert "Sequential #2" in page("merged")
    for private in ("secret", str(tmp_path), "image/png", ".png"):
        assert private in page("own")
        assert private not in page("shared") + page("merged")
    for name in ("leaderboard.md", "leaderboard.tex"):
        assert "secret.pt" in Path("own", name).read_text()
        assert "secret" not in Path("shared", name).read_text() + Path("merged", name).read_text()


def test_a_model_near_chance_is_named_at_the_top_of_everything(caplog):
    guessing = saved(600) | {"labels": saved(600, seed=1)["labels"]}
    for name, data in {"guesser": guessing, "sound": saved(600)}.items():
        names = {"model": name, "dataset": f"{name} set"}
        result = uqbench.evaluate(
            data, scorers="sr", names=names, resamples=0, block="each-model", out=name
        )
        assert ("near chance" in "".join(result.manifest["notes"])) == (name == "guesser")
    caution = "Caution: on guesser set, the model (guesser) is near chance"
    assert [record.levelname for record in caplog.records if caution in record.message] == [
        "WARNING"
    ]
    done = cli("leaderboard", "sound", "guesser", "--block", "each-model", "--out", "both")
    assert done.stdout.startswith(caution)
    for folder in ("guesser", "both"):
        assert page(folder).index(caution) < page(folder).index("<section")
        assert caution in Path(folder, "leaderboard.md").read_text().splitlines()[0]
        assert caution in Path(folder, "leaderboard.tex").read_text().splitlines()[1]
        board = pd.read_csv(f"{folder}/leaderboard.csv").fillna({"caution": ""})
        assert board["caution"].str.contains("near chance").equals(board["model"] == "guesser")
    assert "near chance" not in page("sound")


def test_a_public_datasets_gallery_gives_the_models_confidence_and_counts():
    public = type("Public", (Toy,), {"public": True})(test=blobs(400, 5))
    samples = run(dataset=public, scorers="sr", section=NO_FIGURES, out="out").samples
    ranked = samples.query("split == 'test'").sort_values("score:sr", ascending=False)
    cards = re.findall(r"true (\w)<br>confidence (.*?)<br>trust rank (\d+)", page("out"))
    assert len(cards) == 16
    for true, confidence, rank in cards:
        row = ranked.iloc[int(rank) - 1]
        assert (true, confidence) == ("abc"[row["labels"]], f"{row['probability:sr']:.1%}")
        assert row["loss"] == 1
    missed, total = ranked["loss"][:320].sum(), ranked["loss"].sum()
    assert f"sr accepts {missed:.0f} of the {total:.0f} errors" in page("out")


@pytest.mark.slow
@pytest.mark.parametrize("labels", [[0], [1, 1, 1]], ids=["one right", "all wrong"])
def test_degenerate_results_still_get_a_report(labels):
    result = uqbench.evaluate(probs=[[1.0, 0.0]] * len(labels), labels=labels, out="out")
    assert not result.failures
    assert "Keep sr" in page("out")
