"""Names for files that are published, which any file system, URL and LaTeX can take."""

import re
from collections.abc import Iterable
from itertools import count

_LONGEST = 120


def slugs(names: Iterable[str]) -> list[str]:
    """Keep letters and digits in lower case, and number the names that then coincide."""
    taken: dict[str, None] = {}
    for name in names:
        stem = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:_LONGEST] or "unnamed"
        numbered = (stem + f"-{number}" * (number > 1) for number in count(1))
        taken[next(one for one in numbered if one not in taken)] = None
    return list(taken)
