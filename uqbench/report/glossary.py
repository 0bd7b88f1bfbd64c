"""What the names in a report mean. Scorers and metrics say so themselves, in their docstrings."""

from typing import Any, NamedTuple

from uqbench.base.plugin import description
from uqbench.board.result import Result
from uqbench.kinds.scorer import Scorer


class Term(NamedTuple):
    """The meaning of a name and, for a number, which way is better."""

    meaning: str
    higher_is_better: bool | None = None


COLUMNS = {
    "rank": Term("The place by the first metric; 1 is the best."),
    "mean_rank": Term("Averaged over the models, then the datasets.", higher_is_better=False),
    "win_rate": Term(
        "How often it ranks above another scorer, on the leaderboards where both have a rank.",
        higher_is_better=True,
    ),
    "ranked_on": Term("The number of leaderboards on which it has a rank."),
    "missing_from": Term("The number of leaderboards on which it has none, and counts as last."),
    "tied_with_best": Term(
        "Yes if it is not significantly worse than the best, at the 5% level, allowing for the "
        "test samples, the seeds and the number of scorers. Such rows are shaded."
    ),
    "access": Term("What it needs of the model: only the input, its output, or its internals."),
    "outside_data": Term("Whether it uses a network that was trained on other data."),
    "verified": Term("Whether the maintainer ran it again, and got the same scores."),
    "passes": Term("Runs of the whole model for each input.", higher_is_better=False),
    "tail_passes": Term("Further runs of the model's last layers.", higher_is_better=False),
    "fit_seconds": Term("The time to fit it, once.", higher_is_better=False),
    "score_seconds": Term(
        "The time to score the test split, beyond one plain run of the model.",
        higher_is_better=False,
    ),
    "deferred": Term("The share of the inputs that go to a human.", higher_is_better=False),
    "coverage": Term("The share of the inputs that are accepted.", higher_is_better=True),
    "accepted_errors": Term(
        "Errors among the accepted inputs; out of distribution, all of them.",
        higher_is_better=False,
    ),
    "risk": Term("The error rate, or mean loss, of the accepted inputs.", higher_is_better=False),
    "risk_per_group": Term("The risk, where each group counts the same.", higher_is_better=False),
    "limit": Term("The limit for that class if it has one, or else the overall limit."),
    "over_the_limit": Term("Whether the risk on this split is above the limit."),
}


def glossary(result: Result) -> dict[str, Term]:
    """Explain the metrics of a result, and the usual columns."""
    metrics = result.metrics.items()
    return COLUMNS | {n: Term(description(type(m)), m.higher_is_better) for n, m in metrics}


def scorer_meanings(result: Result) -> dict[str, str]:
    """Explain each scorer as its run recorded it, or else as it is installed here."""
    registry = result.presenters.registry
    installed = {one.name: one for one in registry.installed(Scorer)} if registry else {}
    return {
        alias: getattr(entrant, "description", "")
        or (description(installed[entrant.name]) if entrant.name in installed else "")
        for cell in result.cells
        for alias, entrant in cell.scorers.items()
    }


def direction(measure: Any) -> str:
    """Say which way a metric or a `Term` is better, if either is."""
    higher = measure.higher_is_better
    return "" if higher is None else f"{'higher' if higher else 'lower'} is better"


def explained(term: Term) -> str:
    """Give the meaning with the direction."""
    return f"{term.meaning} {direction(term) and direction(term).capitalize() + '.'}".strip()
