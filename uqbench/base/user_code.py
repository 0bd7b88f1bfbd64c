"""Import a Python file that the user names, and keep track of which file that was."""

import ast
import hashlib
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from uqbench.base.crashes import running
from uqbench.base.errors import ExitError, InputError, explain
from uqbench.base.helper_modules import PACKAGE, helpers_in
from uqbench.base.local_imports import helper_files

_PREFIX = "uqbench_file_"
_SPEC = re.compile(r"(.+\.py)(:\w*)?", re.DOTALL)


class CodeFile(NamedTuple):
    """A user's Python file, and the name of something in it, as in `file.py:name`."""

    path: Path
    name: str = ""

    @classmethod
    def parse(cls, spec: object) -> "CodeFile | None":
        """Read `file.py` or `file.py:name`, if `spec` is such a string."""
        found = isinstance(spec, str) and _SPEC.fullmatch(spec)
        return cls(Path(found[1]), (found[2] or ":")[1:]) if found else None

    def load(self, then: Callable[[ModuleType], object] | None = None) -> Any:
        """Run the file as a script could be, and return its module or what `then` makes of it."""
        return import_file(self.path, then)


def import_file(path: Path, then: Callable[[ModuleType], object] | None = None) -> Any:
    """Run `path` as a module that can import the files beside it, as a script could.

    Return the module, or what `then` makes of it. Folders that either adds to `sys.path` are
    searched by this file and its helpers alone.
    """
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    source, helpers = path.read_bytes(), helpers_in(path.parent)
    module = ModuleType(f"{_PREFIX}{_hash(source)[:16]}{_helpers_hash(path)}")
    vars(module).update(__file__=str(path), __package__=helpers.name, __builtins__=helpers.builtins)
    loader = SourceFileLoader(module.__name__, str(path))
    spec = ModuleSpec(f"{helpers.name}.{module.__name__}", loader, origin=str(path))
    vars(module).update(__script__=True, __spec__=spec)
    sys.modules[module.__name__] = module
    try:
        with running(f"the file {path}", module.__name__), helpers.loading():
            # Compiled afresh, because a .pyc can miss an edit made within the same second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))  # noqa: S102
    except ExitError as error:
        raise ExitError(f"{path.name} cannot be imported: {error}") from error
    except Exception as error:
        raise InputError(f"{path} cannot be imported: {explain(error)}") from error
    with helpers.loading():
        return then(module) if then else module


def file_of(plugin: type) -> str | None:
    """Return the imported file that defines a class, if one does."""
    imported = plugin.__module__.startswith(_PREFIX)
    return sys.modules[plugin.__module__].__file__ if imported else None


def source_hash(plugin: type) -> str | None:
    """Hash the module that defines a class, and then any helpers that it imports.

    Of a script or a notebook, hash the class alone.
    """
    module = sys.modules.get(plugin.__module__)
    if plugin.__module__.startswith(_PREFIX):
        hashes = plugin.__module__.removeprefix(_PREFIX)
        return hashes[:8] + hashes[16:]
    if module is None or plugin.__module__.partition(".")[0] in {"uqbench", "abc"}:
        return None
    try:
        if module.__name__ == "__main__":
            return _hash(inspect.getsource(plugin).encode())[:8]
        helpers = _helpers_hash(Path(inspect.getfile(module)), _package(module))
        return _hash(inspect.getsource(module).encode())[:8] + helpers
    except (OSError, TypeError, IndexError):
        return None


def logic_hash(plugin: type) -> str | None:
    """Hash what `source_hash` does, without comments, docstrings and layout."""
    module, code = sys.modules.get(plugin.__module__), source_hash(plugin)
    if module is None or code is None or module.__name__ == "__main__":
        return None
    try:
        path = Path(inspect.getfile(module))
        if file_of(plugin) and code != _hash(path.read_bytes())[:8] + _helpers_hash(path):
            return None  # It has been edited since it was imported.
    except (OSError, SyntaxError, ValueError):
        return None
    return logic_of_file(path, _package(module))


def logic_of_file(path: Path, package: str = "") -> str | None:
    """Give the same hash for a file and its helpers, without running them."""
    try:
        files = (path, *helper_files(path, package))
        return _hash("\0".join(map(_logic, files)).encode())[:16]
    except (OSError, SyntaxError, ValueError):
        return None


def _logic(file: Path) -> str:
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                one
                for one in body
                if not (isinstance(one, ast.Expr) and isinstance(one.value, ast.Constant))
            ]
    return ast.unparse(tree)


def _package(module: ModuleType) -> str:
    return re.sub(rf"^{PACKAGE}\w+\.?", "", module.__package__ or "")


def same_code(recorded: str | None, plugin: type) -> bool:
    """Compare a class with a stored `source_hash`, which in older folders leaves helpers out."""
    return recorded is None or (source_hash(plugin) or recorded).startswith(recorded)


def code_files(settings: object) -> dict[str, str | None]:
    """Hash each Python file that some settings name, and its helpers. An absent one has no hash."""
    return {file: code for path in _named(settings) for file, code in _hashes(path).items()}


def _named(settings: object) -> list[Path]:
    if isinstance(settings, Mapping):
        # A local plugin's distribution is only the name of its file.
        return _named([value for key, value in settings.items() if key != "distribution"])
    if isinstance(settings, list | tuple):
        return [path for part in settings for path in _named(part)]
    found = CodeFile.parse(settings)
    return [found.path.expanduser().resolve()] if found else []


def _hashes(path: Path) -> Mapping[str, str | None]:
    if not path.is_file():
        return {str(path): None}
    return {str(file): _hash(file.read_bytes()) for file in (path, *helper_files(path))}


def _helpers_hash(path: Path, package: str = "") -> str:
    hashes = "".join(_hash(file.read_bytes()) for file in helper_files(path, package))
    return hashes and _hash(hashes.encode())[:8]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def with_files(settings: Any, change: Callable[[str], object]) -> Any:
    """Pass each `file.py` or `file.py:name` in some settings through a function."""
    if isinstance(settings, Mapping):
        return {key: with_files(value, change) for key, value in settings.items()}
    if isinstance(settings, list):
        return [with_files(value, change) for value in settings]
    return change(settings) if CodeFile.parse(settings) else settings


def with_absolute_files(settings: Any) -> Any:
    """Make the Python files that some settings name independent of the working folder."""
    return with_files(settings, lambda spec: f"{_named(spec)[0]}{spec.rpartition('.py')[2]}")


def require_known_code(
    settings: object, hashes: Mapping[str, str | None], folder: Path, *, of_model: bool = False
) -> None:
    """Let a stored folder name only code that is still where it was, unchanged, and not its own."""
    named = set(map(str, _named(settings)))
    flag = "--model FILE.py:FUNCTION" if of_model else "--plugin FILE.py"
    for file, code in code_files(settings).items():
        # Older folders have no hashes of helpers.
        known = hashes.get(file, None if file in named else code)
        if code and known and known != code:
            # A model is told by what it computes, but a scorer by its code too.
            other = f". If it computes the same, name it with {flag}" if of_model else ""
            raise InputError(
                f"{folder} needs the code in {file}, which has changed since the run; "
                f"restore it, or run again{other}"
            )
        if code is None or known is None or Path(file).is_relative_to(folder.resolve()):
            cause = "is not there" if known else "a bundle or a merge never runs unasked"
            cause = "lies within it" if code and known else cause
            raise InputError(
                f"{folder} needs the code in {file}, which {cause}. "
                f"If you trust it, name it with {flag}"
            )
