"""The built-in sections of the report.

Every registry loads this module, so what fills them is imported only when it is needed.
"""

from collections.abc import Iterator

from uqbench.base.clock import COSTS
from uqbench.board.ranking import ORIGIN
from uqbench.board.result import Result
from uqbench.board.standings import MEAN_RANK
from uqbench.gate.deployed import Gate
from uqbench.kinds.hooks import hookimpl
from uqbench.kinds.writer import Content, ReportSection
from uqbench.report.glossary import glossary, scorer_meanings
from uqbench.report.privacy import shareable
from uqbench.report.set_sections import PredictionSets
from uqbench.report.tables import grid
from uqbench.report.view import views_of


class Summary(ReportSection):
    """Which scorer to use, what that buys, and where it loses."""

    name, order = "findings", 10

    def contents(self, result: Result) -> Iterator[Content]:
        from uqbench.report.questions import overview, summary

        view, *others = views = views_of(result)
        yield overview(views) if others else summary(view)


class Standings(ReportSection):
    """Ranks across datasets and models, if there are several."""

    name, order = "standings", 20

    def contents(self, result: Result) -> Iterator[Content]:
        from uqbench.report.questions import STANDING, marked

        view, *others = views_of(result)
        if not others:
            return
        overall, systems = result.tables["overall"], result.tables["systems"]
        tables = [
            grid(f"Mean rank by {metric}", rows, list(rows.columns.drop("metric")))
            for metric, rows in overall.groupby("metric", sort=False)
        ]
        tests = shareable(marked(systems[systems["split"] == "test"]), result)
        for dataset, rows in tests.groupby("dataset", sort=False):
            if rows["model"].nunique() > 1:
                metrics = view.headline(rows, [result.config.rank_by])
                columns = ["scorer", "model", "rank", *metrics, *STANDING, *COSTS]
                title = f"Each model with each scorer, on {dataset}"
                tables.append(grid(title, rows, columns, about=glossary(result), folded=True))
        yield Content(title="Across datasets and models", tables=tables, notes=[MEAN_RANK])


class EachModel(ReportSection):
    """The tables, figures and example errors of each model on each dataset."""

    name, order = "each-model", 30
    figures: bool = True
    most: int = 8
    """With more pairs of a dataset and a model, each gets only its summary."""

    def contents(self, result: Result) -> Iterator[Content]:
        from uqbench.report.questions import contents_of, summary

        count = len(result.cells)
        if brief := count > self.most:
            text = (
                f"This page gives each of the {count} only its summary. For all their tables and "
                f"figures, merge again with --site, or with --set section.each-model.most={count}."
            )
            yield Content(title="Each dataset and model", paragraphs=[text])
        for view in views_of(result):
            contents = [
                *([summary(view)] if count > 1 else ()),
                *(() if brief else contents_of(view)),
            ]
            for content in contents:
                figures = content.figures if self.figures else ()
                yield content.model_copy(
                    update={"part": view.title * (count > 1), "figures": figures}
                )


class Origins(ReportSection):
    """What each scorer does, with its package, version and paper."""

    name, order = "scorer-origins", 90

    def contents(self, result: Result) -> Iterator[Content]:
        about = shareable(result.leaderboard, result).drop_duplicates("scorer")
        about = about.assign(what_it_does=about["scorer"].map(scorer_meanings(result)))
        columns = ["scorer", "what_it_does", *ORIGIN]
        yield Content(title="Scorers", tables=[grid("", about.filter(columns), columns)])


class GatePromise(ReportSection):
    """What a gate promises, what it defers, and where it is over its limit."""

    name, order, of_gates, in_terminal = "gate-promise", 10, True, True

    def contents(self, result: Gate) -> Iterator[Content]:
        from uqbench.report.gate_sections import contents_of

        return contents_of(result)


@hookimpl
def uqbench_report_sections() -> list[type[ReportSection]]:
    """Offer the usual sections."""
    return [Summary, Standings, EachModel, PredictionSets, Origins, GatePromise]
