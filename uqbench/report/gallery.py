"""Pictures of the errors that a scorer catches, and of those that it misses."""

from collections.abc import Iterator

from uqbench.gate.terms import has_classes
from uqbench.kinds.task import class_name
from uqbench.report.view import DEFERRED, View
from uqbench.scoring.score_table import PROBABILITY, SCORE
from uqbench.scoring.thumbnails import gallery_rows

_Card = tuple[bytes, list[str]]


def galleries(view: View) -> Iterator[tuple[str, list[_Card]]]:
    """Show each with the model's confidence, and say how many more there are."""
    if not (view.result.config.include_private or view.cell.manifest.public):
        return
    alias, table, classes = view.choice, view.tables()[0], view.cell.manifest.classes
    chances, loss = view.deferrals[alias].chances(DEFERRED), table["loss"]
    places = table[SCORE + alias].rank(method="min", ascending=False)
    confidence = table.get(PROBABILITY + view.result.config.baseline)

    def card(row: int) -> _Card:
        lines = [f"loss {loss[row]:.3g}"]
        if has_classes(table, classes):
            found, true = (class_name(classes, table[c][row]) for c in ("predictions", "labels"))
            lines = [f"predicted {found}", f"true {true}"]
        if confidence is not None:
            lines.append(f"confidence {confidence[row]:.1%}")
        lines.append(f"trust rank {places[row]:,.0f}")
        lines += [str(table["id"][row])] if view.result.config.include_private else []
        return view.cell.thumbnails[row], lines

    kinds = {"defers": 1 - chances, "accepts": chances}
    for rows, (verb, share) in zip(gallery_rows(table, alias), kinds.items(), strict=True):
        cards = [card(row) for row in rows if share[row] == 1 and row in view.cell.thumbnails]
        title = f"Large losses that {alias} {verb}"
        if view.binary:
            title = f"{alias} {verb} {share @ loss:,.0f} of the {loss.sum():,.0f} errors"
        end = "least" if verb == "defers" else "most"
        if cards:
            yield f"{title}: the {len(cards)} that it trusts {end}", cards
