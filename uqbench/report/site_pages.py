"""Write the site. A board's page is its report, with links and filters."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from uqbench.base.clock import COSTS
from uqbench.board.cautions import near_chance
from uqbench.board.fallbacks import MARK
from uqbench.board.result import Result
from uqbench.kinds.writer import Content
from uqbench.records.folders import write_csv
from uqbench.report.glossary import Term, glossary, scorer_meanings
from uqbench.report.page import environment, render, write_assets
from uqbench.report.site_data import Published, traits_of
from uqbench.report.site_names import slugs
from uqbench.report.site_overview import overall, overview, standing
from uqbench.report.tables import Column, Entry, Grid, Row, grid, plain_grid
from uqbench.report.view import views_of
from uqbench.report.words import subtitle

_OWN = Path(__file__).with_name("site_files")
_PAGES = {
    "Overview": "index.html",
    "Boards": "index.html#section-2",
    "Scorers": "scorers.html",
    "Downloads": "downloads.html",
}
_OF_SCORERS = {"scorer", "best scorer"}
_FILES = {
    "leaderboard": "Each scorer on each board and split, with intervals, ranks and costs.",
    "results": "Each metric of each seed.",
    "overall": "The scorers across all datasets.",
    "sets": "The prediction sets of each method, with their coverage and size.",
    "adr": "Accuracy against declaration rate, in percent.",
    "systems": "Each pair of a model and a scorer, ranked on the same samples.",
}


def write_site(result: Result, folder: Path) -> None:
    """Write pages that link to each other by relative paths, and need no server."""
    site = Published(result)
    pages = _Pages(site, folder)
    write_assets(folder / "assets")
    for name in ("site.css", "site.js"):
        (folder / "assets" / name).write_bytes((_OWN / name).read_bytes())
    (folder / ".nojekyll").touch()
    counts = {
        "scorer": len(site.ranked),
        "board": len(site.boards),
        "dataset": site.rows["dataset"].nunique(),
    }
    pages.write(
        "index.html",
        "Leaderboard",
        overview(site),
        subtitle=", ".join(f"{n} {what}{'s' * (n > 1)}" for what, n in counts.items())
        + ". A board is one model on one dataset.",
        cautions=list(near_chance(result.cells, private=False)),
    )
    pages.write("downloads.html", "Downloads", [_downloads(site, folder)], filters=False)
    meanings = scorer_meanings(result)
    pages.write("scorers.html", "Scorers", [_all_scorers(site, meanings)])
    for view in site.views:
        stem, alone = f"boards/{site.boards[view.title]}", site.alone(view)
        pages.write(
            f"{stem}.html",
            view.title,
            _board(alone),
            subtitle=subtitle(views_of(alone)),
            cautions=list(near_chance([view.cell], private=False)),
            rows=site.public(view.board),
        )
    standings = {metric: overall(site, metric) for metric in site.standings}
    for name, stem in site.scorers.items():
        rows = site.rows[site.rows["scorer"] == name]
        contents = [_about(rows, meanings[name]), *_record(site, name, standings)]
        contents.append(_costs(site, rows))
        pages.write(f"scorers/{stem}.html", name, contents, filters=False, rows=rows)


class _Pages:
    """Writes pages, and links the names of scorers and boards in their tables."""

    def __init__(self, site: Published, folder: Path) -> None:
        self.site, self.folder = site, folder
        self.filters = environment().from_string((_OWN / "filters.html.jinja").read_text("utf-8"))

    def write(
        self,
        name: str,
        title: str,
        contents: Iterable[Content],
        *,
        filters: bool = True,
        rows: pd.DataFrame | None = None,
        **more: object,
    ) -> None:
        """Write a page, and any `rows` beside it for download."""
        path, root = self.folder / name, "../" * name.count("/")
        path.parent.mkdir(exist_ok=True)
        links = [(text, root + page) for text, page in _PAGES.items()]
        if rows is not None:
            write_csv(rows, path.with_suffix(".csv"))
            links.append(("This page as CSV", f"{path.stem}.csv"))
        traits = self.site.traits if rows is None else traits_of(rows)
        marks = {
            name: {str(key).replace("_", "-"): str(value).lower() for key, value in own.items()}
            for name, own in traits.to_dict("index").items()
        }
        form = self.filters.render(root=root, filters=filters, verified="verified" in traits)
        extra = Markup(form)  # noqa: S704
        linked = [
            content.model_copy(
                update={"tables": [self._linked(t, content, root, marks) for t in content.tables]}
            )
            for content in contents
        ]
        page = render(title, linked, links=links, assets=f"{root}assets", extra=extra, **more)
        path.write_text(page, encoding="utf-8", errors="replace")

    def _linked(self, table: Any, content: Content, root: str, marks: Mapping[Any, Any]) -> Grid:
        own: Grid = (
            table if isinstance(table, Grid) else plain_grid(table[0], table[1], content.terms)
        )
        names = [column.name for column in own.header]

        def scorer(entry: Entry) -> str:
            return entry.text.removesuffix(f" {MARK}")

        def link(column: str, entry: Entry) -> Entry:
            if column in _OF_SCORERS and scorer(entry) in self.site.scorers:
                return entry._replace(href=f"{root}scorers/{self.site.scorers[scorer(entry)]}.html")
            if column == "board" and entry.text in self.site.boards:
                return entry._replace(href=f"{root}boards/{self.site.boards[entry.text]}.html")
            return entry

        rows = [
            row._replace(
                entries=list(map(link, names, row.entries)),
                data=marks.get(scorer(row.entries[0]), {}) if names[0] == "scorer" else {},
            )
            for row in (own.rows if names else ())
        ]
        return own._replace(rows=rows)


def _board(alone: Result) -> Iterator[Content]:
    """Run the sections of the report, those of plugins too."""
    # A maintainer's labels may be withheld from those who submit.
    secret = "verified" in alone.leaderboard
    for content in alone.presenters.present(alone.copy, lambda content: content):
        if content.title != "Scorers":
            figures = [one for one in content.figures if one[0] != "fit"]
            yield content.model_copy(update={"galleries": (), "figures": figures} if secret else {})


def _downloads(site: Published, folder: Path) -> Content:
    result, rows = site.result, []
    tables = {"leaderboard": result.leaderboard, "results": result.results, **result.tables}
    (folder / "data").mkdir()
    for stem, (name, table) in zip(slugs(tables), tables.items(), strict=True):
        write_csv(site.public(table), folder / f"data/{stem}.csv")
        holds = _FILES.get(name, f"The table {name}.")
        size = Entry(f"{len(table):,}", len(table))
        rows.append(Row([Entry(f"{stem}.csv", href=f"data/{stem}.csv"), Entry(holds), size]))
    text = "The page of each board and of each scorer also has its own rows as CSV."
    files = Grid("", [Column("file"), Column("holds"), Column("rows")], rows)
    return Content(title="Tables", paragraphs=[text], tables=[files])


def _all_scorers(site: Published, meanings: Mapping[str, str]) -> Content:
    table = site.traits.reset_index()
    table["what_it_does"] = table["scorer"].map(meanings)
    columns = ["scorer", "what_it_does", *site.traits]
    ranked = table["scorer"].isin(site.ranked)
    tables = [
        grid("", table[ranked], columns),
        grid("Without a rank on any board", table[~ranked], columns, folded=True),
    ]
    return Content(title="What each one does", tables=tables)


def _about(rows: pd.DataFrame, meaning: str) -> Content:
    traits = traits_of(rows).iloc[0]
    facts = {
        "Citation": rows["citation"],
        "Version": rows["version"],
        "Package": rows["distribution"] + " " + rows["distribution_version"],
        "Access": rows.loc[rows["rank"].notna() | bool(rows["rank"].isna().all()), "access"],
    }
    terms = {
        name: "; ".join(filter(None, values.dropna().astype(str).str.strip().unique()))
        or "None given"
        for name, values in facts.items()
    }
    for name in traits.index.drop("access"):
        answer = "Yes" if traits[name] else "No"
        terms[name.replace("_", " ").capitalize()] = answer
    return Content(title="About", paragraphs=[meaning] if meaning else [], terms=terms)


def _record(site: Published, name: str, standings: Mapping[str, pd.DataFrame]) -> Iterator[Content]:
    base, about = site.result.config.baseline, glossary(site.result)
    for metric, everyone in site.standings.items():
        rows, of_test = everyone[everyone["scorer"] == name], metric == site.result.config.rank_by
        if rows.empty:
            continue
        less = f"difference from {base}"
        paired = {f"difference{end}": less + end for end in ("", "_low", "_high")}
        rows = rows.rename(columns=paired | {"field": "out_of"})
        meaning = f"Its {metric} less that of {base}, with the paired 95% interval."
        about[less] = Term(meaning, about[metric].higher_is_better)
        columns = ["board", *["split"] * (not of_test), "rank", "out_of", metric, less]
        columns += ["tied_with_best", "verified"]
        yield Content(
            title="Results" if of_test else "On unknown inputs",
            tables=[
                standing(site, "Overall", standings[metric].loc[[name]], metric),
                grid("On each board", rows.drop(columns="note"), columns, about=about),
            ],
        )


def _costs(site: Published, rows: pd.DataFrame) -> Content:
    tests = site.titled(rows[rows["split"] == "test"])
    ranked, said = tests["rank"].notna(), tests["note"].str.len() > 0
    tables = [
        grid("", tests[ranked].drop(columns="tied_with_best"), ["board", *COSTS]),
        grid(
            "Notes, and why a rank is missing",
            tests[said][["board", "note"]],
            ["board", "note"],
            folded=True,
        ),
    ]
    note = "Each time was measured on the machine of its own run."
    return Content(title="Cost", tables=tables, notes=[note])
