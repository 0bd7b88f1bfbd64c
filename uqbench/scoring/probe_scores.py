"""Held-out scores on the probe split, by which a gate chooses without looking at calibration."""

from collections.abc import Iterator
from contextlib import suppress

import pandas as pd
import torch

from uqbench.base.errors import contained
from uqbench.data.fields import MAPS, SAMPLES
from uqbench.planning.scorer_specs import Entry
from uqbench.scoring.outputs import SplitOutputs
from uqbench.scoring.score_table import SCORE, answer_columns
from uqbench.scoring.scorer_runner import ScorerRunner
from uqbench.stats.risk_coverage import Floats


def fit_and_score_probe(runner: ScorerRunner, *, all_scorers: bool) -> pd.DataFrame | None:
    """Fit the scorers. If the run can give a gate, score the probe with those that cost little."""
    source, inputs = runner.source, runner.inputs
    if not {"probe", "calibration"} <= source.data.splits.keys():
        runner.fit()
        return None
    wanted = [one for one in runner.entries if all_scorers or _is_cheap(one, runner)]
    inputs.score_on_probe(wanted)
    runner.fit(keep_outputs=True)
    try:
        # Most runs never lead to a gate, so the model makes no pass for this alone.
        takes_a_pass = not inputs.has_read("probe") or source.task.large_outputs
        if source.inference and takes_a_pass and not all_scorers:
            return None
        outputs = inputs.to_fit_on("probe")
        table = _answers(outputs)
        if not (all_scorers or outputs.complete):  # Features that are too large were dropped.
            wanted = [one for one in wanted if one.access != "internal"]
        return table.assign(**dict(_scores(runner, wanted)))
    finally:
        inputs.release()


def _is_cheap(entry: Entry, runner: ScorerRunner) -> bool:
    """Tell a scorer that needs no further pass, and no refit except on saved predictions."""
    source = runner.source
    for one in entry.with_members():
        fields = one.fields(one.scorer.needs)
        if fields & {"inputs", "model"} or any(f.startswith((SAMPLES, MAPS)) for f in fields):
            return False
        if runner.fits_on_probe(one) and source.data.splits["probe"].images is not None:
            return False
    return True


def _scores(runner: ScorerRunner, wanted: list[Entry]) -> Iterator[tuple[str, Floats]]:
    aliases = {entry.alias for entry in wanted}
    for entry in runner.entries:
        if entry.alias in aliases or runner.is_held_out(entry):
            # A scorer that fails here is only left out of the choice. Test shows its faults.
            with suppress(Exception), contained():
                scores = runner.scores_on_probe([entry])[entry.alias]
                yield SCORE + entry.alias, scores.score.numpy()


def _answers(outputs: SplitOutputs) -> pd.DataFrame:
    split, kept = outputs.split, outputs.source.task.kept
    batches = [answer_columns(one, kept) for one in outputs.batches((), split.rows())]
    columns = {name: torch.cat([one[name] for one in batches]).numpy() for name in batches[0]}
    return pd.DataFrame({"id": split.ids, "group": split.groups} | columns)
