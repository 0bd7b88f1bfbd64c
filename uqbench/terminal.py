"""Tables for the terminal. All text from users and plugins is shown as it is, never as markup."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from uqbench.config import presets
from uqbench.data import SHIFT, is_labelled
from uqbench.leaderboard import MODEL_KEYS
from uqbench.plugin import Plugin, options_of
from uqbench.registry import KINDS, Registry
from uqbench.result import Result
from uqbench.settings import Choice, Settings


def show_result(result: Result, console: Console) -> None:
    """Print the leaderboard with as many metrics as fit, then what is missing and why."""
    config, results = result.manifest["config"], result.results.dropna(subset="value")
    families = {name for table in result.tables.values() for name in table}
    hidden = {
        config["rank_by"],
        config["ood_rank_by"],
        *families.difference(map(str, config["metrics"])),
    }
    shifted = result.leaderboard["split"].str.startswith(SHIFT)
    for (dataset, split, model), board in result.leaderboard[~shifted].groupby(
        MODEL_KEYS, sort=False
    ):
        values = results[results["split"] == split]
        rank_by = config["rank_by" if is_labelled(str(split)) else "ood_rank_by"]
        of_model = values.loc[values["scorer"] == "", "metric"].unique()
        others = [m for m in values["metric"].unique() if m not in {*hidden, *of_model}]
        rows = [
            [_number(row["rank"], 0), row["scorer"], row["access"], _with_spread(row, rank_by)]
            + [_number(row[metric]) for metric in others]
            for _, row in board[board["scorer"].isin(values["scorer"])].iterrows()
        ]
        console.print(Text(f"\n{model} on {dataset} ({split})", "bold"))
        if len(of_model):
            console.print(
                Text(", ".join(f"{name} {_with_spread(board.iloc[0], name)}" for name in of_model))
            )
        console.print(_fitted(["rank", "scorer", "access", rank_by, *others], rows, console.width))
    if shifted.any():
        _show_shifts(result, console)
    by_reason = defaultdict(list)
    for label, reason in result.skipped.items():
        by_reason[reason].append(label)
    for reason, labels in by_reason.items():
        console.print(Text(f"Skipped {', '.join(labels)}: {reason}", "yellow"), soft_wrap=True)
    for failure in result.failures:
        console.print(Text(failure, "red"), soft_wrap=True)


def _show_shifts(result: Result, console: Console) -> None:
    """Give each shifted split one line: the model's first metric, and the best scorer."""
    rank_by, results = result.manifest["config"]["rank_by"], result.results
    of_model = list(results.loc[results["scorer"] == "", "metric"][:1])
    best = result.leaderboard.drop_duplicates("split").dropna(subset="rank")
    rows = [
        [
            row["split"],
            *(_number(row[name]) for name in of_model),
            row["scorer"],
            _number(row[rank_by]),
        ]
        for _, row in best[best["split"].str.startswith(SHIFT)].iterrows()
    ]
    console.print(_fitted(["split", *of_model, "best scorer", rank_by], rows, console.width))


def show_plugins(registry: Registry, console: Console) -> None:
    """Print every plugin with its distribution, needs and options, and those that are broken."""
    for kind, noun in KINDS.items():
        common = options_of(kind).model_fields
        table = _table([noun, "from", f"all take: {_options(kind, common)}" if common else ""])
        # A family such as adr@10 to adr@100 is listed once.
        families = {p.family or p: p for p in registry.installed(kind)}
        for family, plugin in families.items():
            own = [key for key in options_of(plugin).model_fields if key not in common]
            members = registry.expand(kind, family) if isinstance(family, str) else []
            about = Text((inspect.getdoc(plugin) or "").partition("\n")[0])
            for title, detail in (
                ("members", ", ".join(members)),
                ("needs", "" if members else _needs(plugin)),
                ("options", _options(plugin, own)),
            ):
                about.append(detail and f"\n{title}: {detail}", "cyan")
            name = family if isinstance(family, str) else plugin.name
            table.add_row(Text(name, "bold"), Text(str(registry.origin(plugin))), about)
        console.print(table)
    console.print(Text(f" Presets: {', '.join(presets())}"))
    for problem in registry.problems:
        console.print(Text(f" Problem: {problem}", "red"), soft_wrap=True)


def _table(header: Iterable[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    return table


def _fitted(header: list[str], rows: list[list[str]], width: int) -> Table:
    """Drop columns from the right until the table fits. The CSV has them all."""
    widths = [max(map(len, column)) + 2 for column in zip(header, *rows, strict=True)]
    count = max(4, sum(sum(widths[: end + 1]) <= width for end in range(len(widths))))
    table = _table(header[:count])
    for row in rows:
        table.add_row(*map(Text, row[:count]))
    return table


def _number(value: Any, digits: int = 4) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}f}"


def _with_spread(row: "pd.Series[Any]", metric: str) -> str:
    return " ± ".join(filter(None, (_number(row[metric]), _number(row[f"{metric}_std"]))))


def _needs(plugin: type[Plugin]) -> str:
    declared = [getattr(plugin, key, ()) for key in ("needs", "members", "fit_needs")]
    needs, members, to_fit = (
        ", ".join(sorted(names)) if isinstance(names, Iterable) else "by its options"
        for names in declared
    )
    parts = (needs, members and f"scores of {members}", to_fit and f"to fit: {to_fit}")
    return "; ".join(filter(None, parts))


def _options(plugin: type[Plugin], keys: Iterable[str]) -> str:
    def shown(key: str) -> str:
        value = getattr(plugin, key)
        if value is None or isinstance(value, Settings):
            return key
        return f"{key}={value.name if isinstance(value, Choice) else value}"

    return ", ".join(map(shown, keys))
