"""Import a Python file that the user names, and keep track of which file that was."""

import hashlib
import inspect
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from uqbench.errors import InputError, explain

_PREFIX = "uqbench_file_"
_SPEC = re.compile(r"(.+\.py)(:\w*)?", re.DOTALL)


def import_file(path: Path) -> ModuleType:
    """Run `path` as a module that can import the files beside it, as a script could."""
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    source = path.read_bytes()
    module = ModuleType(f"{_PREFIX}{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        # Compiled afresh, because a .pyc can miss an edit made within the same second.
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))  # noqa: S102
    except Exception as error:
        raise InputError(f"{path} cannot be imported: {explain(error)}") from error
    return module


def file_of(plugin: type) -> str | None:
    """Return the imported file that defines a class, if one does."""
    imported = plugin.__module__.startswith(_PREFIX)
    return sys.modules[plugin.__module__].__file__ if imported else None


def source_hash(plugin: type) -> str | None:
    """Hash the module that defines a class. Of a script or a notebook, hash the class alone."""
    module = sys.modules.get(plugin.__module__)
    if plugin.__module__.startswith(_PREFIX):
        return plugin.__module__.removeprefix(_PREFIX)[:8]
    if module is None or plugin.__module__.partition(".")[0] in {__package__, "abc"}:
        return None
    try:
        source = inspect.getsource(plugin if module.__name__ == "__main__" else module)
    except (OSError, TypeError):
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:8]


def code_files(settings: object) -> dict[str, str | None]:
    """Hash each Python file that some settings name. One that is absent has no hash."""
    if isinstance(settings, Mapping):
        # A local plugin's distribution is only the name of its file.
        return code_files([value for key, value in settings.items() if key != "distribution"])
    if isinstance(settings, list | tuple):
        return {file: code for part in settings for file, code in code_files(part).items()}
    if not (found := isinstance(settings, str) and _SPEC.fullmatch(settings)):
        return {}
    path = Path(found[1]).expanduser().resolve()
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None}


def with_absolute_files(settings: Any) -> Any:
    """Make the Python files that some settings name independent of the working folder."""
    if isinstance(settings, Mapping):
        return {key: with_absolute_files(value) for key, value in settings.items()}
    if isinstance(settings, list):
        return list(map(with_absolute_files, settings))
    found = isinstance(settings, str) and _SPEC.fullmatch(settings)
    return f"{Path(found[1]).expanduser().resolve()}{found[2] or ''}" if found else settings


def require_known_code(settings: object, hashes: Mapping[str, str | None], folder: Path) -> None:
    """Let a stored folder name only code that is still where it was, unchanged, and not its own."""
    for file, code in code_files(settings).items():
        if code is None or hashes.get(file) != code or Path(file).is_relative_to(folder.resolve()):
            cause = "is not there" if code is None else "is not known to be the file that was run"
            raise InputError(
                f"{folder} needs the code in {file}, which {cause}. If you trust it, name it "
                "yourself: with --plugin FILE.py or --model FILE.py:FUNCTION"
            )
