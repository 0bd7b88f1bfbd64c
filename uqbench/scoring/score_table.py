"""Score one split, batch by batch, into a table with a row for each input."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from uqbench.base.crashes import running
from uqbench.base.progress import progress_bar
from uqbench.data.dataset import is_labelled
from uqbench.data.fields import Batch, Fields
from uqbench.data.scores import Scores, per_sample
from uqbench.kinds.metric import COLUMNS, Metric
from uqbench.kinds.scorer import Scorer
from uqbench.planning.scorer_specs import Entry
from uqbench.scoring.outputs import SplitOutputs
from uqbench.scoring.scorer_runner import Account, ScorerRunner
from uqbench.scoring.set_runner import SET_LOSS, SET_SIZE, SetRunner

# A column is named by one of these prefixes, and then a scorer's or a metric's name.
SCORE = "score:"
"""A scorer's trust in each sample."""
PROBABILITY = "probability:"
"""The chance that the prediction is right, from a scorer that gives one."""
METRIC = "metric:"
"""Each sample's part in a metric of the model."""


@dataclass
class ScoreTable:
    """The rows of one split. The dicts are keyed by the column that they concern."""

    table: pd.DataFrame
    problems: dict[str, Exception] = field(default_factory=dict)
    notes: dict[str, list[str]] = field(default_factory=dict)
    tallies: dict[str, Any] = field(default_factory=dict)
    costs: dict[str, dict[str, float | None]] = field(default_factory=dict)
    settled: dict[str, float] = field(default_factory=dict)
    """By metric, the values of a run that did not store its tallies."""
    rounds: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """What each round of a semi-supervised method admitted and reached."""
    stale: dict[str, Exception] = field(default_factory=dict)
    """Why a stored column or tally does not suit the settings of a merge."""

    def unscored(self) -> set[str]:
        """Name the scorers that were skipped or failed."""
        return {c.removeprefix(SCORE) for c in self.problems if c.startswith(SCORE)}


def score_split(
    runner: ScorerRunner, role: str, metrics: Sequence[Metric], bins: int, *, withheld: bool = False
) -> ScoreTable:
    """Make the columns `id`, `group`, `loss`, `score:LABEL` and so on. Labels may be `withheld`."""
    labelled = is_labelled(role) and not withheld
    outputs = SplitOutputs(runner.source, role, runner.needs())
    split, start, task = outputs.split, 0, runner.source.task
    columns: dict[str, Any] = {"id": split.ids, "group": split.groups}
    problems: dict[str, Exception] = {}
    tallies: dict[str, Any] = {}
    sets = runner if isinstance(runner, SetRunner) else None
    with progress_bar(f"Scoring {role}", len(split)) as advance:
        for fields in outputs.batches(runner.needs()):
            found = _model_columns(fields, task.kept, metrics, bins, tallies) if labelled else {}
            # A gate may hold each predicted class to a threshold of its own.
            if not (found or withheld) and task.loss_kind == "binary" and "predictions" in fields:
                found = _single_valued(fields, ["predictions"])
            scores = runner.score(fields, role, start)
            found |= _scorer_columns(scores)
            found |= sets.columns(fields, scores, role, start) if sets else {}
            for column, values in found.items():
                if isinstance(values, Exception):
                    problems.setdefault(column, values)
                    continue
                # Filled in place: small pieces kept between large batches fragment the heap.
                if column not in columns:
                    columns[column] = np.full(
                        len(split), np.nan if values.is_floating_point() else -1
                    )
                columns[column][start : start + len(fields)] = values.numpy()
            start += len(fields)
            advance(len(fields))

    for column in problems:
        columns.pop(column, None)
        columns.pop(column.replace(SCORE, PROBABILITY, 1), None)
        columns.pop(column.replace(SET_LOSS, SET_SIZE, 1), None)
    scored = ScoreTable(pd.DataFrame(columns), problems, tallies=tallies)
    accounts = runner.take_accounts()
    scored.notes |= {SET_LOSS + one: accounts[one].notes for one in sets.sets} if sets else {}
    for entry in runner.entries:
        column = SCORE + entry.alias
        scored.notes[column] = accounts[entry.alias].notes
        if column not in problems:
            scored.costs[column] = _cost(
                entry.without(scored.unscored()), runner.scorers(), accounts, outputs
            )
    return scored


def _cost(
    entry: Entry,
    fitted: Mapping[str, Scorer],
    accounts: Mapping[str, Account],
    outputs: SplitOutputs,
) -> dict[str, float | None]:
    """Count what a scorer takes, members included."""
    involved = {
        one.alias: replace(one, scorer=fitted.get(one.alias, one.scorer))
        for one in entry.with_members()
    }
    whole, tail = _passes(involved.values(), outputs)
    read = {field for one in involved.values() for field in one.fields(one.scorer.needs)}
    sampling = outputs.sampling_seconds(read)
    return {
        "passes": whole,
        "tail_passes": tail,
        "fit_seconds": sum(accounts[alias].fit_seconds for alias in involved),
        "score_seconds": sampling + sum(accounts[alias].score_seconds for alias in involved),
    }


def _scorer_columns(scores: Mapping[str, Scores | Exception]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for alias, found in scores.items():
        columns[SCORE + alias] = found if isinstance(found, Exception) else found.score
        if isinstance(found, Scores) and found.probability is not None:
            columns[PROBABILITY + alias] = found.probability
    return columns


def answer_columns(fields: Fields, kept: Sequence[str]) -> dict[str, Any]:
    """Take a batch's losses, and the fields to store that have one value for each sample."""
    loss = per_sample(fields["loss"], len(fields))
    return {"loss": loss} | _single_valued(fields, ("labels", "predictions", *kept))


def _single_valued(fields: Fields, names: Sequence[str]) -> dict[str, Any]:
    single = (name for name in names if name in fields and fields[name].shape[1:] in {(), (1,)})
    return {name: fields[name].cpu().flatten() for name in single}


def _model_columns(
    fields: Fields,
    kept: Sequence[str],
    metrics: Sequence[Metric],
    bins: int,
    tallies: dict[str, Any],
) -> dict[str, Any]:
    """Reduce a batch for the metrics. What they sum over the batches goes into `tallies`."""
    columns: dict[str, Any] = answer_columns(fields, kept)
    for metric in metrics:
        if wide := metric.needs - COLUMNS:
            column = METRIC + metric.name
            try:
                fields.require(wide)
                batch = Batch(
                    len(fields), metric.needs - {"score", "probability"}, fields.__getitem__
                )
                with running(f"the metric {metric.name}", metric):
                    if (tally := metric.tally(batch, bins)) is None:
                        columns[column] = per_sample(metric.per_sample(batch), len(fields))
                    else:
                        new = tally.detach().cpu().numpy()
                        tallies[column] = (
                            metric.join(tallies[column], new) if column in tallies else new
                        )
            except Exception as error:
                columns[column] = error
    return columns


def _passes(involved: Collection[Entry], outputs: SplitOutputs) -> tuple[int | None, int]:
    """Count the whole passes and the passes of the tail that one input takes.

    The count is unknown if a scorer calls the model without saying how often.
    """
    inference, draws = outputs.source.inference, dict(outputs.draws)
    per_call = inference.network.passes if inference else 1  # An ensemble makes several.
    if (saved := outputs.split.saved.get("samples")) is not None:
        draws["samples"] = {"passes": saved.shape[1], "tail": False}
    fields = {field for member in involved for field in member.fields(member.scorer.needs)}
    sources = [draws[field] for field in fields if field in draws]
    tail = sum(source["passes"] for source in sources if source["tail"])
    own = [member.scorer.model_passes for member in involved if "model" in member.scorer.needs]
    if None in own:
        return None, tail
    fields |= {want for member in involved for want in member.scorer.wants}
    whole = bool(fields - {"inputs", "model", "head"}) + sum(filter(None, own))
    return per_call * (whole + sum(s["passes"] for s in sources if not s["tail"])), tail
