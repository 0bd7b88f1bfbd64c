import sys

import pytest

from support import cli, run
from uqbench import InputError, Registry, Scorer

PLUGIN = """
from uqbench import Scorer, hookimpl

class Mine(Scorer):
    name = "NAME"
    needs = frozenset({"logits"})
    column: int = 0

    def score(self, batch):
        return batch.logits[:, self.column]

@hookimpl
def uqbench_scorers():
    return [Mine]
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put a distribution where importlib.metadata finds it."""

    def write(distribution, source):
        info = tmp_path / f"{distribution}-1.2.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {distribution}\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text(f"[uqbench]\nentry = {distribution}\n")
        (tmp_path / f"{distribution}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        sys.modules.pop(distribution, None)

    return write


def test_a_plugin_that_raises_at_import_hides_no_other(install):
    install("first", PLUGIN.replace("NAME", "one"))
    install("second", "raise ImportError('no libfoo')")
    install("third", PLUGIN.replace("NAME", "three"))
    result = run(scorers=["one", "three"])
    assert result.leaderboard["aurc"].notna().all()
    assert result.manifest["plugins"]["scorers"]["one"]["distribution"] == "first"
    problem = "plugin 'entry' of second 1.2 failed to load: ImportError: no libfoo"
    assert result.manifest["notes"] == [problem]
    assert problem in cli("list").output


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("uqbench_scorers", "uqbench_scorer", "no hook 'uqbench_scorer'. Did you mean"),
        ("@hookimpl\n", "", "uqbench_scorers lacks the @hookimpl decorator"),
        ("[Mine]", "[Mine()]", "must return Scorer classes"),
        ("[Mine]", "1 / 0", "ZeroDivisionError"),
        ('name = "NAME"', "", "Mine has no name"),
        ("def score", "def scores", "Mine does not implement score"),
        ("@hookimpl", "raise SystemExit(3)\n@hookimpl", "SystemExit"),
    ],
)
def test_a_faulty_plugin_is_reported_with_its_distribution(install, old, new, cause):
    install("faulty", PLUGIN.replace(old, new))
    (problem,) = Registry().problems
    assert "faulty 1.2" in problem
    assert cause in problem


def test_a_name_offered_twice_is_refused_until_one_is_blocked(install):
    install("rival", PLUGIN.replace("NAME", "sr"))
    (problem,) = Registry().problems
    assert "rival 1.2" in problem
    assert "uqbench 0." in problem
    with pytest.raises(InputError, match="offered by"):
        Registry().create(Scorer, "sr")
    assert Registry(block=["uqbench:sr"]).create(Scorer, "sr").options == {"column": 0}
    assert Registry(block=["rival"]).create(Scorer, "sr").options == {}


def test_a_blocked_distribution_is_never_imported(install):
    install("harmful", "raise RuntimeError")
    assert not Registry(block=["harmful"]).problems


def test_a_blocked_scorer_leaves_the_run_and_takes_its_composites_along():
    result = run(block=["metaerr", "ddu"], scorer={})
    assert set(result.leaderboard["scorer"]) == {"random", "sr", "energy", "bald", "mc-dropout"}


def test_a_local_file_is_a_plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN.replace("NAME", "mine"))
    result = run(plugins=["mine.py"], scorers=["mine"])
    assert result.manifest["plugins"]["scorers"]["mine"]["distribution"] == "mine.py"
    listing = cli("list", "--plugin", "mine.py").output
    assert all(text in listing for text in ("mine.py", "needs: logits", "options: column=0"))
