"""Import a Python file that the user names."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType

from uqbench.errors import InputError, explain


def import_file(path: Path) -> ModuleType:
    """Run `path` as a module that can import the files beside it, as a script could."""
    path = path.expanduser().resolve()
    if not path.is_file():
        raise InputError(f"{path} does not exist")
    source = path.read_bytes()
    module = ModuleType(f"uqbench_file_{hashlib.sha256(source).hexdigest()[:16]}")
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
