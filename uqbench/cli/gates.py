"""The commands that fit and apply a gate."""

from pathlib import Path
from typing import Annotated, Any

import typer

from uqbench.base.errors import InputError
from uqbench.cli import options
from uqbench.cli.options import Names, flag, given, option, taking
from uqbench.cli.reporting import reporting

_FORMS = {
    "class_risk": "CLASS=0.1 or 0.1",
    "miss_rate": "CLASS=0.02 or 0.02",
    "cost": "defer=1, error=10, CLASS=50 or TRUE:PREDICTED=50",
}
_COMMON = {
    "device": options.Device,
    "plugins": options.Files,
    "overwrite": options.Overwrite,
    "verbose": options.Verbose,
}


@taking(
    risk=flag(
        float,
        "--risk",
        "SHARE",
        "The highest error rate among accepted inputs. Without --miss-rate or --cost it is 0.05.",
    ),
    miss_rate=flag(
        Names,
        "--miss-rate",
        "[CLASS=]SHARE",
        "The most of a true class, or of each, to accept under another label. Repeatable.",
    ),
    cost=flag(
        Names,
        "--cost",
        "WHAT=COST",
        "The cost of defer, error, missing a CLASS, or TRUE:PREDICTED. Repeatable.",
    ),
    confidence=flag(
        float, "--confidence", "P", "The chance that all limits hold together (default 0.95)."
    ),
    class_risk=flag(
        Names, "--class-risk", "[CLASS=]SHARE", "Also bound the risk of one true class, or of each."
    ),
    method=flag(str, "--method", "NAME", "The gate method. By default it follows from the limits."),
    sets=flag(str, "--sets", "NAME", "A set method of the run, whose sets apply then gives too."),
    tolerance=flag(float, "--tolerance", "LOSS", "Count a loss above this as an error."),
    seed=flag(int, "--seed", "N", "Which seed's model to use, if each seed trained its own."),
    **options.WHICH_RUN | _COMMON,
)
def fit(
    folder: options.Folder,
    scorer: Annotated[str, option("--scorer", "NAME", "A scorer, or best to choose one on probe.")],
    out: Annotated[Path, option("--out", "GATE", "The folder to write the gate to.")],
    **flags: Any,
) -> None:
    """Set thresholds on the calibration split that bound the errors among accepted inputs."""
    from rich.console import Console

    from uqbench.cli.terminal import show_gate
    from uqbench.gate.deployed import Gate

    overwrite = flags.pop("overwrite")
    with reporting(verbose=flags.pop("verbose")):
        flags |= {key: _pairs(flags[key], key) for key in _FORMS}
        gate = Gate.fit(folder, scorer, **given(flags))
        gate.save(out, overwrite=overwrite)
    show_gate(gate, Console())
    typer.echo(f"The gate is in {out}")


@taking(
    predictions=flag(Path, "--predictions", "FILE", "A black box's labels for the images."),
    annotations=flag(Path, "--annotations", "FILE", "The COCO list of images, for detections."),
    model=flag(str, "--model", "NAME", "Your model. It is refused unless it is the gate's."),
    weights=flag(
        Path, "--weights", "FILE", "Your checkpoint. It is refused unless it is the gate's."
    ),
    **_COMMON,
)
def apply(
    gate: Annotated[Path, typer.Argument(metavar="GATE", help="The folder that gate fit wrote.")],
    inputs: Annotated[Path, typer.Argument(metavar="INPUT")],
    out: Annotated[Path, option("--out", "FILE.csv", "Where to write each input's decision.")],
    **flags: Any,
) -> None:
    """Accept or defer each image of a folder or .npz, or each row of saved predictions."""
    from uqbench.base.progress import showing_progress
    from uqbench.gate.deployed import Gate
    from uqbench.gate.writing import check_free, write_decisions
    from uqbench.records.folders import check_writable

    predictions, annotations, overwrite = map(
        flags.pop, ("predictions", "annotations", "overwrite")
    )
    with reporting(verbose=flags.pop("verbose")):
        check_writable(out.parent)
        if out.is_dir() or out.resolve() in {
            path.resolve() for path in (inputs, predictions, annotations) if path
        }:
            raise InputError(f"{out} is a folder or an input; choose another --out")
        check_free(out, overwrite=overwrite)
        loaded = Gate.load(gate, **given(flags))
        with showing_progress():
            decisions = loaded.apply(inputs, predictions, annotations=annotations)
        write_decisions(decisions, out, overwrite=overwrite)
    accepted, unscored = (decisions["decision"] == "accept").sum(), decisions["score"].isna().sum()
    counts = f"Accepted {accepted:,} and deferred {len(decisions) - accepted:,}"
    counts += f", of which {unscored:,} could not be scored" if unscored else ""
    typer.echo(f"{counts}. The decisions are in {out}")


def _pairs(texts: Names, key: str) -> dict[str, float]:
    """Read a repeated flag of `NAME=NUMBER`. A limit without a name is for every class."""
    from uqbench.gate.costs import EVERY_CLASS

    pairs, shown = dict[str, float](), f"--{key.replace('_', '-')}"
    for text in texts or ():
        name, _, number = text.rpartition("=")
        try:
            value = float(number if name or key != "cost" else "")
        except ValueError:
            raise InputError(f"{shown} takes {_FORMS[key]}, not {text!r}") from None
        if (name or EVERY_CLASS) in pairs:
            raise InputError(f"{shown} is given twice for {name or 'every class'}; keep one")
        pairs[name or EVERY_CLASS] = value
    return pairs
