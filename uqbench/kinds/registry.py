"""Find the installed plugins. One broken plugin never hides another."""

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from itertools import product
from pathlib import Path
from typing import Any, cast

import pluggy

from uqbench.base.crashes import running
from uqbench.base.errors import ExitError, InputError, contained, explain
from uqbench.base.plugin import Plugin, options_of
from uqbench.base.settings import Choice, suggest
from uqbench.base.user_code import import_file
from uqbench.data.dataset import Dataset
from uqbench.formats.torch_files import misplaced_model
from uqbench.kinds import hooks
from uqbench.kinds.gate_method import GateMethod
from uqbench.kinds.learner import Learner
from uqbench.kinds.metric import Metric
from uqbench.kinds.model import Model, ModelChoice
from uqbench.kinds.sampler import Sampler
from uqbench.kinds.scorer import Scorer
from uqbench.kinds.set_method import SetMethod
from uqbench.kinds.shift import Shift
from uqbench.kinds.task import Task
from uqbench.kinds.writer import ReportSection, Writer

KINDS: dict[type[Plugin], str] = {
    kind: kind.__name__.lower()
    for kind in (Scorer, Metric, Dataset, Model, Sampler, Shift, Task, Learner, Writer)
} | {GateMethod: "gate method", SetMethod: "set method", ReportSection: "report section"}
HOOKS = {f"uqbench_{noun.replace(' ', '_')}s": kind for kind, noun in KINDS.items()}


class BlockedError(InputError):
    """The user has left this plugin out."""


@dataclass(frozen=True)
class Origin:
    """The distribution, or the local file, that a plugin came from."""

    distribution: str
    version: str = ""

    def __str__(self) -> str:
        return f"{self.distribution} {self.version}".strip()


class Registry:
    """The plugins of the `uqbench` entry-point group and of local `files`.

    `block` leaves out a distribution, an entry point or a plugin by its name, or one
    distribution's plugin as `DISTRIBUTION:NAME`.
    """

    def __init__(self, files: Iterable[Path] = (), block: Iterable[str] = ()) -> None:
        self.problems: list[str] = []
        self.failures: list[str] = []
        """The local files that tried to end the program."""
        self.adopted: set[str] = set()
        self._block = set(block)
        self._matched: set[str] = set()
        self._left_out: set[str] = set()
        self._origins: dict[type[Plugin], Origin] = {}
        self._named: dict[type[Plugin], dict[str, list[type[Plugin]]]] = {k: {} for k in KINDS}
        distributions: dict[object, Origin] = {}
        for entry in metadata.entry_points(group=hooks.PROJECT):
            if entry.dist and entry.dist not in distributions:
                distributions[entry.dist] = Origin(entry.dist.name, entry.dist.version)
            self._load(entry.name, distributions[entry.dist], entry.load)
        for path in files:
            try:
                self._load_file(path)
            except ExitError as error:
                self.failures.append(str(error))
        self.problems += self.failures
        self.problems += [f"--block {name} matches nothing" for name in self.unmatched]
        self.problems += [
            self._clash(kind, name)
            for kind, named in self._named.items()
            for name, plugins in named.items()
            if len(plugins) > 1
        ]

    @property
    def unmatched(self) -> list[str]:
        """The blocked names that mean nothing here."""
        return sorted(self._block - self._matched)

    def installed[PluginT: Plugin](self, kind: type[PluginT]) -> list[type[PluginT]]:
        """List the plugins of one kind by name."""
        named = self._named[kind]
        return [cast("type[PluginT]", plugin) for name in sorted(named) for plugin in named[name]]

    def names(self, kind: type[Plugin]) -> list[str]:
        """List the names that mean exactly one plugin, leaving out the members of families."""
        named = self._named[kind].items()
        return sorted(name for name, (first, *others) in named if not (others or first.family))

    def expand(self, kind: type[Plugin], spec: object) -> list[Any]:
        """Replace the name of a family by those of its members."""
        named = self._named[kind].items()
        return [name for name, (first, *_) in named if first.family == spec != ""] or [spec]

    def adopt(self, plugin: object) -> None:
        """Add a plugin's class, or those that a file defines, in place of any of the same name."""
        found = [plugin if isinstance(plugin, type) else type(plugin)]
        if isinstance(plugin, str | Path):
            module = import_file(Path(plugin))
            classes = (value for _, value in inspect.getmembers(module, inspect.isclass))
            found = [value for value in classes if value.__module__ == module.__name__]
        for one, kind in product(found, KINDS):
            if issubclass(one, kind) and hasattr(one, "name") and not inspect.isabstract(one):
                self._named[kind][one.name] = [one]
                self.adopted.add(one.name)

    def origin(self, plugin: type[Plugin]) -> Origin:
        """Say where a plugin came from."""
        return self._origins.get(plugin, Origin("local"))

    def full_name(self, plugin: type[Plugin]) -> str:
        """Return `DISTRIBUTION:NAME`, which can mean nothing but this plugin."""
        return f"{self.origin(plugin).distribution}:{plugin.name}"

    def create[PluginT: Plugin](
        self, kind: type[PluginT], spec: object, options: Mapping[str, Any] | None = None
    ) -> PluginT:
        """Make the plugin that `spec` means: a name, a plugin, or what a plugin claims."""
        with running(f"a {KINDS[kind]} that was being set up"):
            plugin = self._create(kind, spec, options or {})
        models = {
            key: ModelChoice(name=self.create(Model, choice))
            for key, choice in plugin.options.items()
            if isinstance(choice, ModelChoice)
        }
        return plugin.with_options(**models) if models else plugin

    def _create[PluginT: Plugin](
        self, kind: type[PluginT], spec: object, options: Mapping[str, Any]
    ) -> PluginT:
        if isinstance(spec, Mapping) and isinstance(spec.get("name"), str | Mapping):
            spec = Choice(**spec)
        if isinstance(spec, Choice):
            return self._create(kind, spec.name, spec.options | dict(options))
        if isinstance(spec, kind):
            return spec.with_options(**options) if options else spec
        if isinstance(spec, type) and issubclass(spec, kind):
            return spec(**options)
        if isinstance(spec, str) and (named := self._named[kind].get(spec)):
            if len(named) > 1:
                raise InputError(self._clash(kind, spec))
            return cast("PluginT", named[0](**options))
        for plugin in self.installed(kind):
            if isinstance(spec, str) and spec == self.full_name(plugin):
                return plugin(**options)
            if (claimed := plugin.claim(spec)) is not None:
                return plugin(**claimed, **options)
        raise self._unknown(kind, spec)

    def _unknown(self, kind: type[Plugin], spec: object) -> InputError | ExitError:
        if not isinstance(spec, str | Path):
            return InputError(f"a {type(spec).__name__} cannot be used as a {KINDS[kind]}")
        if kind is Model and (advice := misplaced_model(Path(spec))):
            return InputError(advice)
        if spec in self._left_out:
            return BlockedError(f"the {KINDS[kind]} {spec!r} is blocked")
        if self.failures:
            return ExitError(f"no {KINDS[kind]} {str(spec)!r} was found: {self.failures[0]}")
        names = (
            self._named[kind]
            if "/" in str(spec)
            else {p.family or p.name for p in self.installed(kind)}
        )
        hint = suggest(str(spec), names)
        broken = "".join(f" Note: {problem}." for problem in self.problems)
        return InputError(f"no {KINDS[kind]} {str(spec)!r} was found. {hint}{broken}")

    def _blocked(self, name: str, origin: Origin) -> bool:
        matched = self._block & {name, origin.distribution, f"{origin.distribution}:{name}"}
        if matched:
            self._matched |= matched
            self._left_out.add(name)
        return bool(matched)

    def _load(self, entry: str, origin: Origin, load: Callable[[], object]) -> None:
        if self._blocked(entry, origin):
            return
        try:
            with running(f"the plugin {entry!r} of {origin}", entry):
                self._register(load(), origin)
        except Exception as error:
            self.problems.append(f"plugin {entry!r} of {origin} failed to load: {explain(error)}")

    def _load_file(self, path: Path) -> None:
        module = import_file(path)
        try:
            with contained():
                self._register(module, Origin(path.name))
        except Exception as error:
            kind = ExitError if isinstance(error, ExitError) else InputError
            raise kind(f"plugin file {path}: {explain(error)}") from error

    def _register(self, module: object, origin: Origin) -> None:
        functions = tuple(getattr(module, hook, None) for hook in HOOKS)
        for kind, plugin in _offered(module, functions):
            if plugin not in self._origins and not self._blocked(plugin.name, origin):
                self._origins[plugin] = origin
                self._named[kind].setdefault(plugin.name, []).append(plugin)

    def _clash(self, kind: type[Plugin], name: str) -> str:
        origins = [self._origins[plugin] for plugin in self._named[kind][name]]
        return (
            f"the {KINDS[kind]} {name!r} is offered by {' and '.join(map(str, origins))}; "
            f"leave one out with --block {origins[-1].distribution}:{name}"
        )


@functools.lru_cache(512)
def _offered(module: object, functions: object) -> list[tuple[type[Plugin], type[Plugin]]]:
    """Call a module's hooks once, or again after a reload has replaced their `functions`."""
    # A manager for each module keeps one plugin's exception out of the others' hook calls.
    manager = pluggy.PluginManager(hooks.PROJECT)
    manager.add_hookspecs(hooks)
    manager.register(module)
    implemented = {caller.name for caller in manager.get_hookcallers(module) or ()}
    for hook in implemented | {name for name in dir(module) if name in HOOKS}:
        if hook not in HOOKS:
            raise InputError(f"there is no hook {hook!r}. {suggest(hook, HOOKS)}")
        if hook not in implemented:
            raise InputError(f"{hook} lacks the @hookimpl decorator")
    if not implemented:
        raise InputError("it implements no hook; decorate one with @hookimpl")
    return [
        (HOOKS[hook], _checked(plugin, HOOKS[hook]))
        for hook in implemented
        for plugins in getattr(manager.hook, hook)()
        for plugin in plugins
    ]


def _checked(plugin: object, kind: type[Plugin]) -> type[Plugin]:
    if not (isinstance(plugin, type) and issubclass(plugin, kind)):
        raise InputError(f"its hook must return {kind.__name__} classes, but gave {plugin!r}")
    if not isinstance(getattr(plugin, "name", None), str):
        raise InputError(f"{plugin.__name__} has no name")
    if inspect.isabstract(plugin):
        missing = ", ".join(sorted(vars(plugin)["__abstractmethods__"]))
        raise InputError(f"{plugin.__name__} does not implement {missing}")
    options_of(plugin)
    return plugin
