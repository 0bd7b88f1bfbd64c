"""What a table for a paper holds, in any markup: a row for each scorer, and columns as chosen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from uqbench.base.errors import InputError
from uqbench.base.settings import suggest
from uqbench.board.cautions import scarcity_in
from uqbench.board.cells import Cell, model_titles
from uqbench.board.fallbacks import MARK, fallbacks_in, legend
from uqbench.board.ranking import MODEL_KEYS
from uqbench.board.result import Result
from uqbench.board.standings import MEAN_RANK, WIN_RATE, mean_ranks, ranked_splits
from uqbench.data.dataset import OOD, SHIFT
from uqbench.kinds.metric import Metric
from uqbench.stats.ties import tied_with_best

DAGGER, DELTA = "\N{DAGGER}", "\N{GREEK CAPITAL LETTER DELTA}"
_OVERALL = {"Mean rank": "mean_rank", "Win rate": "win_rate"}
_ARROWS = {True: " \N{UPWARDS ARROW}", False: " \N{DOWNWARDS ARROW}", None: ""}


@dataclass(frozen=True)
class Choices:
    """What an author asks for. With no metrics or splits, each metric that ranks has a table."""

    metrics: Sequence[str] = ()
    scorers: Sequence[str] = ()
    """Those that come first, in this order."""
    splits: Sequence[str] = ()
    names: Mapping[str, str] = field(default_factory=dict)
    baseline: str | None = None

    def name(self, key: str) -> str:
        """Return what to call a scorer, a metric, a dataset, a model or a split."""
        return self.names.get(key, self.names.get(_bare(key), key.removeprefix(SHIFT)))

    def chosen_splits(self, result: Result) -> list[str]:
        """Spell the splits out: `noise` stands for `shift:noise:1` and its other severities."""
        known, found = list(result.leaderboard["split"].unique()), []
        for wanted in self.splits:
            begun = (f"{wanted}:",)
            own = [s for s in known if wanted in {s, _bare(s)}]
            own = own or [s for s in known if s.startswith(begun) or _bare(s).startswith(begun)]
            if not own:
                raise InputError(f"these runs have no split {wanted!r}. {suggest(wanted, known)}")
            found += own
        return list(dict.fromkeys(found))

    def check(self, result: Result) -> None:
        """Refuse a choice that the result has nothing for."""
        rows, splits = _named(result), self.chosen_splits(result)
        known = {*result.metrics, *map(_bare, rows["split"].unique())}
        known.update(*(rows[key] for key in (*MODEL_KEYS, "scorer")))
        for key in sorted(self.names.keys() - known):
            raise InputError(f"nothing here is called {key!r}. {suggest(key, known)}")
        if splits:
            shown = _metrics(result, self)
            measured = {
                (split, metric.name)
                for split, own in rows[rows["split"].isin(splits)].groupby("split")
                for metric in shown
                if _has(own, metric)
            }
            for split in sorted(set(splits) - {split for split, _ in measured}):
                raise InputError(f"none of the metrics has a value on {split}; add a --metric")
            for name in sorted(set(self.metrics) - {name for _, name in measured}):
                raise InputError(f"{name} has no value on these splits; add a --split")


class Number(NamedTuple):
    """A value, with its spread over the seeds or with its interval."""

    text: str
    spread: str = ""
    ends: tuple[str, ...] = ()
    bold: bool = False


class Column(NamedTuple):
    """Its lines of the heading, and each scorer's number. A `group` is best kept together."""

    heading: tuple[str, ...]
    group: tuple[str, ...]
    numbers: Mapping[str, Number]


class Table(NamedTuple):
    """`rows` has each scorer's title. `footer` has the model's own metrics, by group."""

    caption: str
    notes: Sequence[str]
    rows: Mapping[str, str]
    columns: Sequence[Column]
    footer: Mapping[str, Mapping[tuple[str, ...], Number]]


def decimals(values: "pd.Series[Any]") -> int:
    """Choose the decimals that give the smallest value three digits, within reason."""
    smallest = values.abs()[values.abs() > 0].min()
    return 3 if pd.isna(smallest) else min(max(2 - math.floor(math.log10(smallest)), 0), 5)


def tables(result: Result, choices: Choices) -> Iterator[Table]:
    """Yield the one table that was asked for, or else one for each metric that ranks."""
    ranking = ranked_splits(result.leaderboard, result.cells, result.config)
    if not (choices.metrics or choices.splits):
        for name, rows in ranking.items():
            yield from _table(result, rows, [result.metrics[name]], choices)
        return
    rows = pd.concat(ranking.values())
    if splits := choices.chosen_splits(result):
        rows = pd.concat(result.leaderboard[result.leaderboard["split"] == s] for s in splits)
    yield from _table(result, rows, _metrics(result, choices), choices)


def _bare(split: str) -> str:
    return split.removeprefix(SHIFT).removeprefix(OOD)


def _has(rows: pd.DataFrame, metric: Metric) -> bool:
    return metric.name in rows and bool(rows[metric.name].notna().any())


def _named(result: Result) -> pd.DataFrame:
    """Return the leaderboard with the models' names as they may be published."""
    rows = result.leaderboard
    titles = model_titles(result.cells, private=result.config.include_private)
    return rows.assign(
        model=[titles[key] for key in zip(rows["dataset"], rows["model"], strict=True)]
    )


def _metrics(result: Result, choices: Choices) -> list[Metric]:
    ranking = [n for n in (result.config.rank_by, result.config.ood_rank_by) if n in result.metrics]
    for name in choices.metrics:
        if name not in result.metrics:
            raise InputError(f"{name} was not computed. {suggest(name, result.metrics)}")
    return [result.metrics[name] for name in choices.metrics or ranking]


def _table(
    result: Result, rows: pd.DataFrame, metrics: Sequence[Metric], choices: Choices
) -> Iterator[Table]:
    metrics = [metric for metric in metrics if _has(rows, metric)]
    across = [m for m in metrics if m.scope != "model" or m.name == result.config.rank_by]
    across = across or metrics
    if not across:
        return
    rows = rows.dropna(subset=[metric.name for metric in across], how="all")
    titles = model_titles(result.cells, private=result.config.include_private)
    columns: list[Column] = []
    footer: dict[str, dict[tuple[str, ...], Number]] = {}
    for cell in result.cells:
        own = rows[(rows["dataset"] == cell.dataset) & (rows["model"] == cell.model)]
        for split, board in own.groupby("split", sort=False):
            group = cell.dataset, titles[cell.dataset, cell.model], str(split)
            for metric in (metric for metric in metrics if _has(board, metric)):
                if metric in across:
                    columns += _columns(result, cell, board, metric, group, choices)
                else:
                    number = next(iter(_numbers(board, metric.name, set()).values()))
                    footer.setdefault(f"Model's {choices.name(metric.name)}", {})[group] = number
    caption = _caption(columns, across, choices)
    columns = _with_varying_lines(columns)
    order = mean_ranks({"": rows}).set_index("scorer")
    notes = list(_notes(rows, columns, choices))
    ranks = across[0].name in {result.config.rank_by, result.config.ood_rank_by}
    if ranks and len(across) == 1 and len({column.group for column in columns}) > 1:
        uneven = order["missing_from"].any()
        above = ("",) * (len(columns[0].heading) - 1)
        for title, key in list(_OVERALL.items())[: 1 + uneven]:
            numbers = {str(s): Number(f"{v:.2f}") for s, v in order[key].dropna().items()}
            columns.append(Column((*above, title), (), numbers))
        notes += [MEAN_RANK, WIN_RATE] if uneven else []
    marks = {DAGGER: rows["outside_data"], MARK: rows["note"].map(fallbacks_in).map(bool)}
    marked = {mark: set(rows["scorer"][which]) for mark, which in marks.items()}
    # A ceiling has a value and no rank.
    shown = {
        scorer: " ".join([choices.name(scorer), *(m for m in marked if scorer in marked[m])])
        for scorer in [*choices.scorers, *order.index, *rows["scorer"]]
        if any(scorer in column.numbers for column in columns)
    }
    yield Table(caption, notes, shown, columns, footer)


def _columns(
    result: Result,
    cell: Cell,
    board: pd.DataFrame,
    metric: Metric,
    group: tuple[str, ...],
    choices: Choices,
) -> Iterator[Column]:
    """Yield a metric's values on one split, and then their differences from the baseline's."""
    above, name = tuple(map(choices.name, group)), choices.name(metric.name)
    numbers = _numbers(board, metric.name, _best(result, board, metric))
    yield Column((*above, name + _ARROWS[metric.higher_is_better]), group, numbers)
    if choices.baseline in numbers and metric.scope != "model":
        assert choices.baseline
        form = f"+z.{decimals(board[metric.name])}f"
        found = result.differences(group[-1], cell, choices.baseline, metric.name)
        differences = {
            row["scorer"]: Number(
                f"{row['difference']:{form}}",
                ends=tuple(
                    f"{row[end]:{form[1:]}}" for end in ("low", "high") if pd.notna(row[end])
                ),
            )
            for row in found.to_dict("records")
        }
        yield from [Column((*above, f"{DELTA} {name}"), group, differences)] * bool(differences)


def _numbers(board: pd.DataFrame, name: str, best: set[str]) -> dict[str, Number]:
    form, values = f"z.{decimals(board[name])}f", board[["scorer", name, f"{name}_std"]]
    return {
        scorer: Number(
            f"{mean:{form}}", "" if pd.isna(std) else f"{std:{form}}", (), scorer in best
        )
        for scorer, mean, std in values.dropna(subset=name).itertuples(index=False)
    }


def _best(result: Result, board: pd.DataFrame, metric: Metric) -> set[str]:
    """Name the scorers that are not significantly worse than the best in this metric."""
    if metric.name in {result.config.rank_by, result.config.ood_rank_by}:
        return set(board["scorer"][board["tied_with_best"].fillna(value=False)])
    dataset, split, model = board[MODEL_KEYS].iloc[0]
    known = result.estimates.get((dataset, split, model), {})
    ranked = board.dropna(subset=["rank", metric.name])["scorer"]
    estimates = {s: known[s, metric.name] for s in ranked if (s, metric.name) in known}
    if not estimates or metric.higher_is_better is None:
        return set()
    rows = result.results[result.results["metric"] == metric.name]
    rows = rows[(rows[MODEL_KEYS] == board[MODEL_KEYS].iloc[0]).all(axis=1)]
    costs = rows.pivot(index="scorer", columns="seed", values="value").loc[list(estimates)]
    signed = [one.negated() if metric.higher_is_better else one for one in estimates.values()]
    kept = tied_with_best(costs.to_numpy() * (-1 if metric.higher_is_better else 1), signed)
    return set(costs.index[kept])


def _with_varying_lines(columns: Sequence[Column]) -> list[Column]:
    """Drop the lines of the heading that are the same everywhere, which the caption has."""
    lines = zip(*(column.heading for column in columns), strict=True)
    kept = [n for n, line in enumerate(lines) if len(set(line)) > 1]
    return [c._replace(heading=tuple(c.heading[n] for n in kept or [0])) for c in columns]


def _caption(columns: Sequence[Column], metrics: Sequence[Metric], choices: Choices) -> str:
    *first, last = (choices.name(metric.name) for metric in metrics)
    caption = f"{', '.join(first)} and {last}" if first else last
    if not first and (higher := metrics[0].higher_is_better) is not None:
        caption += f" ({'higher' if higher else 'lower'} is better)"
    datasets, models, splits = map(set, zip(*(column.group for column in columns), strict=True))
    for word, names in {" of": models, " on": datasets, ",": splits}.items():
        if len(names) == 1 and names != {"test"}:
            caption += f"{word} {choices.name(*names)}"
    return f"{caption}."


def _notes(rows: pd.DataFrame, columns: Sequence[Column], choices: Choices) -> Iterator[str]:
    fewest, most = rows["seeds"].min(), rows["seeds"].max()
    seeds = f"{fewest} to {most}" if fewest < most else most
    yield "One seed." if most == 1 else f"Mean and standard deviation over {seeds} seeds."
    numbers = [number for column in columns for number in column.numbers.values()]
    if any(number.bold for number in numbers):
        yield "Bold: not significantly worse than the best of its column, at the 5% level."
        if not all(
            any(number.bold for number in column.numbers.values())
            for column in columns
            if not column.heading[-1].startswith(DELTA)
        ):
            yield "A column without bold has no such test."
    if choices.baseline and any(column.heading[-1].startswith(DELTA) for column in columns):
        ends = ", with its 95% interval" * any(number.ends for number in numbers)
        yield f"{DELTA}: the paired difference from {choices.name(choices.baseline)}{ends}."
    scarce = zip(rows["dataset"], map(scarcity_in, rows["caution"]), strict=True)
    for dataset, caution in sorted(set(scarce)):
        yield from [f"{choices.name(dataset)} has {caution}."] * bool(caution)
    yield from [f"{DAGGER} Uses outside pretraining."] * bool(rows["outside_data"].any())
    named = rows.assign(scorer=rows["scorer"].map(choices.name))
    for dataset, own in named.groupby("dataset", sort=False):
        yield from (f"{line}, on {choices.name(str(dataset))}." for line in legend(own))
