"""What every kind of plugin shares: a name, a version and typed options."""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, get_origin, get_type_hints

from pydantic import create_model

from uqbench.base.settings import Choice, Settings, validate


class Plugin:
    """A public class attribute with an annotation and a default is an option."""

    name: ClassVar[str]
    version: ClassVar[str] = "1"
    """Raise it when the definition, or the layout of the fitted state, changes."""
    citation: ClassVar[str] = ""
    family: ClassVar[str] = ""
    """A name that selects several plugins at once, such as `adr`."""
    tasks: ClassVar[frozenset[str]] = frozenset()
    """The tasks that a scorer or a metric is for, if not all."""

    def __init__(self, **options: Any) -> None:
        self._set(options)

    @classmethod
    def serves(cls, task: str) -> bool:
        """Tell whether the plugin is for the task of this name."""
        return not cls.tasks or task in cls.tasks

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        """Return the options that `spec` stands for, if it is a path or object meant for us."""
        return None

    @classmethod
    def after_name(cls, spec: object, option: str) -> dict[str, Any] | None:
        """Claim `NAME:VALUE` as this plugin with `option` set to the value."""
        if isinstance(spec, str) and spec.startswith(f"{cls.name}:"):
            return {option: spec.removeprefix(f"{cls.name}:")}
        return None

    @property
    def options(self) -> dict[str, Any]:
        """The current value of every option."""
        return {key: getattr(self, key) for key in options_of(self.__class__).model_fields}

    def with_options(self, **options: Any) -> Self:
        """Return an independent copy with these options changed."""
        twin = copy.deepcopy(self)
        twin._set(options)  # noqa: SLF001
        return twin

    def _set(self, options: dict[str, Any]) -> None:
        for key, value in options.items():
            current = getattr(self, key, None)
            if isinstance(current, Choice) and isinstance(value, Mapping) and "name" not in value:
                options[key] = {**dict(current), **value}
        checked = validate(options_of(self.__class__), options, self.name)
        vars(self).update({key: getattr(checked, key) for key in options})


def description(plugin: type[Plugin]) -> str:
    """Return the first paragraph of a plugin's docstring, or else of a plugin that it extends."""
    own = (one for one in plugin.__mro__ if one is plugin or not inspect.isabstract(one))
    text = next((one.__doc__ for one in own if one.__doc__ and Plugin in one.__mro__[2:]), "")
    return " ".join(inspect.cleandoc(text).partition("\n\n")[0].split())


def _schema(plugin: type) -> type[Settings]:
    fields: dict[str, Any] = {
        key: (hint, getattr(plugin, key))
        for key, hint in get_type_hints(plugin, include_extras=True).items()
        if hasattr(plugin, key) and not key.startswith("_") and get_origin(hint) is not ClassVar
    }
    return create_model(plugin.__name__, __base__=Settings, **fields) if fields else Settings


options_of: Callable[[type], type[Settings]] = functools.cache(_schema)
"""Return the schema of a plugin class's options."""
