"""The core and the plugins meet only at the public API. `.importlinter` has the import order."""

import ast
import inspect
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest

import uqbench
import uqbench_plugins
from uqbench.kinds.registry import KINDS, Registry


def nodes(package):
    for path in Path(package.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield path, node


def test_the_core_names_no_plugin():
    registry = Registry()
    names = {name for kind in KINDS for name in registry.names(kind)}
    # The modules that define the built-in writers and report sections are plugins themselves.
    plugins = {inspect.getfile(plugin) for kind in KINDS for plugin in registry.installed(kind)}
    core = [node for path, node in nodes(uqbench) if str(path) not in plugins]
    # A preset, a package in the manifest, a summary row, a field and a heading have these names.
    named = {n.value for n in core if isinstance(n, ast.Constant)} & names
    assert named <= {"digits", "torchvision", "total", "set_size", "accuracy"}


def test_plugins_import_only_public_names_and_private_helpers():
    for path, node in nodes(uqbench_plugins):
        if isinstance(node, ast.ImportFrom) and node.module == "uqbench":
            assert {alias.name for alias in node.names} <= set(uqbench.__all__), path
        elif isinstance(node, ast.ImportFrom) and node.level:
            assert node.module.startswith("_") or path.parent.name == "_shared", path


@pytest.mark.parametrize("module", ["uqbench", "uqbench.cli.main"])
def test_importing_is_light(module):
    check = f"import sys, {module}; assert not {{'torch', 'pandas', 'numpy'}} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_the_version_is_shown_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "uqbench", "--version"]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert done.stdout == f"uqbench {metadata.version('uqbench')}\n"
    assert "torch" not in done.stderr


@pytest.mark.slow
def test_loading_the_plugins_imports_nothing_that_draws():
    check = "import sys, uqbench; assert not uqbench.Registry().problems; "
    check += "assert not {'matplotlib', 'jinja2'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_no_submodule_hides_a_public_name():
    submodules = {path.stem for path in Path(uqbench.__file__).parent.iterdir()}
    assert not submodules & set(uqbench.__all__)


def test_the_oldest_environment_pins_every_lower_bound():
    root = Path(__file__).parents[2]
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    bounds = [*project["dependencies"], *project["optional-dependencies"]["test"]]
    pins = (root / "tests/oldest.txt").read_text().splitlines()[1:]
    assert sorted(pins) == sorted(bound.replace(">=", "==") for bound in bounds)
