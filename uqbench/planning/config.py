"""The settings of a run: defaults, then a preset or TOML file, then flags."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from uqbench.base.errors import InputError, as_input_error
from uqbench.base.paths import cache_folder, data_folder
from uqbench.base.settings import Choice, Settings, suggest, validate
from uqbench.data.dataset import ROLE_NAMES
from uqbench.data.splits import Shares
from uqbench.nets.recipe import Recipe
from uqbench.planning.suite import Suite, changes, rooted

PRESETS = Path(__file__).with_name("presets")
DEFAULTS = Path(__file__).with_name("defaults.toml")
_DEEPEST = 32
_CHOICES = ("dataset", "model", "task")

_ONE_OR_MORE = BeforeValidator(lambda v: v if isinstance(v, list | tuple | set | range) else [v])
_ONCE_EACH = AfterValidator(lambda values: list(dict.fromkeys(values)))
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
OptionsByName = dict[str, dict[str, Any]]


def _none_or_enough(resamples: int) -> int:
    if resamples and resamples not in range(100, 100_001):
        raise ValueError("use 0 for no intervals, or else 100 to 100,000")
    return resamples


def _table_or_switch(value: object) -> object:
    return {True: {}, False: None}[value] if isinstance(value, bool) else value


def _as_path(source: Any) -> Any:
    """Keep a folder from reading as an installed dataset's name once it is stored as text."""
    if isinstance(source, Choice):
        return source.model_copy(update={"name": _as_path(source.name)})
    bare = isinstance(source, Path) and str(source) == source.name and source.is_dir()
    return f"./{source}" if bare else source


class Names(Settings):
    """What to call the dataset and the model in the results, in place of their own names."""

    dataset: str | None = None
    model: str | None = None


class Ssl(Settings):
    """The protocol of `uqbench ssl`."""

    methods: Annotated[list[Any], _ONE_OR_MORE, Field(min_length=1)]
    method: OptionsByName = {}
    labels: Annotated[float, Field(gt=0, lt=1)] = 0.1
    images: PositiveInt | None = None
    steps: Annotated[int, Field(ge=10)] = 1000
    rank_by: str
    baseline: str


class Config(Settings):
    """Every key of a config file. docs/configuration.md explains them."""

    dataset: Annotated[Choice | None, AfterValidator(_as_path)] = None
    model: Choice
    datasets: list[Any] = []
    models: list[Any] = []
    predictions: Any = None
    task: Choice
    training: Recipe = Recipe()
    splits: Shares = Shares()
    split_seed: NonNegativeInt = 0
    seeds: Annotated[list[NonNegativeInt], _ONE_OR_MORE, _ONCE_EACH, Field(min_length=1)] = [0]

    scorers: Annotated[list[Any], _ONE_OR_MORE] = []
    add_scorers: Annotated[list[Any], _ONE_OR_MORE] = []
    score_columns: Annotated[list[str], _ONE_OR_MORE, _ONCE_EACH] = []
    scorer: OptionsByName = {}
    score_probe: bool = False
    sets: Annotated[list[Any], _ONE_OR_MORE] = []
    set_method: OptionsByName = {}
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9
    default_sampler: str
    sampler: OptionsByName = {}
    metrics: Annotated[list[Any], _ONE_OR_MORE] = []
    metric: OptionsByName = {}
    rank_by: str
    ood_rank_by: str
    sets_rank_by: str
    ood: Annotated[list[Annotated[Any, AfterValidator(_as_path)]], _ONE_OR_MORE] = []
    shifts: Annotated[list[Any], _ONE_OR_MORE] = []
    bins: Annotated[int, Field(gt=0, le=10_000)] = 15
    resamples: Annotated[int, AfterValidator(_none_or_enough)] = 1000

    suite: Suite | None = None
    parts: Annotated[list[str], _ONE_OR_MORE] = []
    ssl: Ssl
    names: Names = Names()
    report: bool = True
    section: OptionsByName = {}
    writer: OptionsByName = {}
    include_private: bool = False
    headline: Annotated[list[str], _ONE_OR_MORE]
    baseline: str

    device: Annotated[str, BeforeValidator(str)] = "auto"
    threads: Annotated[int, Field(gt=0, le=1024)] | None = None
    workers: Annotated[int, Field(gt=0, le=1024)] | Literal["gpus"] | None = None
    slurm: Annotated[dict[str, Any] | None, BeforeValidator(_table_or_switch)] = None
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    batch_size: PositiveInt | None = None
    data_root: UserPath = Field(default_factory=data_folder)
    cache: bool = True
    cache_dir: UserPath = Field(default_factory=cache_folder)
    plugins: Annotated[list[UserPath], _ONE_OR_MORE] = []
    block: Annotated[list[str], _ONE_OR_MORE] = []


def presets() -> dict[str, Path]:
    """Map each preset's name to its file."""
    folders = [*_installed_presets(), PRESETS]
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


@cache
def _installed_presets() -> list[Path]:
    """Find the folders that other packages offer presets in, and run none of their code."""
    folders: list[Path] = []
    for entry in metadata.entry_points(group="uqbench.presets"):
        package, *inner = entry.value.split(".")
        places = getattr(util.find_spec(package), "submodule_search_locations", None) or ()
        folders += [Path(place, *inner) for place in places]
    return folders


def load_config(
    source: str | Path | None, *overrides: Mapping[str, Any], under: Mapping[str, Any] | None = None
) -> Config:
    """Read a preset or a file, and apply the overrides in order. A value of None is not set.

    `under` changes the defaults.
    """
    values = merge(_read(DEFAULTS, ()), under or {})
    if source is not None:
        path = _locate(str(source), Path())
        values = merge(values, _read(path, ()))
    for override in overrides:
        if override.get("suite") is not None:
            raise InputError("a suite is defined in a TOML file, and cannot be set otherwise")
        values = merge(values, {key: value for key, value in override.items() if value is not None})
    config = validate(Config, values, "config")
    if config.parts and not config.suite:
        raise InputError("parts chooses among the parts of a suite, and this run has no suite")
    return validate(Config, rooted(values, config.data_root), "config") if config.suite else config


def suite_changes(source: str | Path, *overrides: Mapping[str, Any]) -> set[str]:
    """Name what the overrides, and any files that only extend a suite, change of that suite."""
    path = _locate(str(source), Path())
    own = _own_values(path)
    if (parent := own.pop("extends", None)) is not None:
        above = _locate(str(parent), path.parent)
        inherited = _read(above, ()).get("suite", {}).get("name")
        if own.get("suite", {}).get("name", inherited) == inherited:
            return suite_changes(above, own, *overrides)
    defined = _read(path, ())
    return {key for override in overrides for key in changes(defined, override)}


def own_settings(source: str | Path | None) -> dict[str, Any]:
    """Return what the user's config file itself says. A preset or a bundle says nothing."""
    path = None if source is None or source in presets() else Path(source).expanduser()
    return _own_values(path) if path and path.is_file() else {}


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    """Merge tables key by key. Naming another dataset, model or task drops the old options."""
    base, override = dict(base), dict(override)
    for key in _CHOICES & override.keys():
        table = override[key]
        if not isinstance(table, Mapping) or (key == "dataset" and ROLE_NAMES.keys() & table):
            table = override[key] = {"name": table}
        old = base.get(key, {}).get("name")
        new = table.get("name", old)
        if old is not None and not (new is old or (isinstance(new, str) and new == old)):
            del base[key]
        if "name" in table:
            base.pop(f"{key}s", None)
    if override.get("slurm") is True and isinstance(base.get("slurm"), Mapping):
        del override["slurm"]
    if "scorers" in override:
        base.pop("add_scorers", None)
    return _deep_merge(base, override)


def parse_assignment(assignment: str) -> dict[str, Any]:
    """Read `a.b=VALUE`, where the value is TOML, or else plain text."""
    key, equals, text = assignment.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"--set takes KEY=VALUE, such as training.epochs=1, not {assignment!r}")
    try:
        value = _parse(f"value = {text}", "--set")["value"]
    except tomllib.TOMLDecodeError:
        value = text.strip()
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return _shallow(value, "--set")


def _parse(text: str, source: object) -> dict[str, Any]:
    try:
        return _shallow(tomllib.loads(text), source)
    except RecursionError:
        raise InputError(f"{source} is nested too deeply") from None


def _shallow(table: dict[str, Any], source: object) -> dict[str, Any]:
    """Refuse a depth that no setting has, and that would overflow the stack later on."""
    level: list[Any] = [table]
    for _ in range(_DEEPEST):
        nested = (v.values() if isinstance(v, dict) else v for v in level)
        level = [v for values in nested for v in values if isinstance(v, dict | list)]
    if level:
        raise InputError(f"{source} is nested too deeply")
    return table


def _deep_merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in override.items():
        both_tables = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = _deep_merge(base[key], value) if both_tables and key != "name" else value
    return merged


def _locate(source: str, folder: Path) -> Path:
    path = presets().get(source, folder / Path(source).expanduser())
    if not path.is_file():
        raise InputError(f"{source!r} is neither a preset nor a file. {suggest(source, presets())}")
    return path.resolve()


def _own_values(path: Path) -> dict[str, Any]:
    with as_input_error(f"{path} is not a TOML file in UTF-8", OSError, ValueError):
        return _parse(path.read_text(encoding="utf-8-sig"), path)


def _read(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path in children:
        raise InputError(f"{path} extends itself")
    if len(children) > _DEEPEST:
        raise InputError(f"{children[0]} extends too many files")
    values = _own_values(path)
    parent = values.pop("extends", None)
    base = {} if parent is None else _read(_locate(str(parent), path.parent), (*children, path))
    return merge(base, values)
