"""Say why a scorer cannot run, in terms of what the user can supply."""

from collections.abc import Collection

import torch

from uqbench.base.errors import Skip
from uqbench.data.fields import SAMPLES
from uqbench.scoring.outputs import OutputSource, SplitOutputs


def no_probe(source: OutputSource) -> Skip:
    """Ask for a probe split. Only bare predictions get theirs from a flag."""
    bare = source.data.splits["test"].images is None and not source.settled
    return Skip("needs a probe split to fit on" + "; pass one with --probe" * bare)


def require_saved(source: OutputSource, needs: Collection[str]) -> None:
    """Raise the reason if saved predictions lack one of these fields."""
    fields = next(SplitOutputs(source, "test", ()).batches(needs, torch.arange(1)))
    for name in sorted(needs):
        kind, _, sampler = name.partition(":")
        if name not in fields and f"{kind}:" == SAMPLES:
            binary = source.task.loss_kind == "binary"
            saved = "logit_samples" if binary else "which only a model can give"
            origin = f"from the model, by {sampler}" if sampler else saved
            raise Skip(f"needs several draws per input ({origin}), which these predictions lack")
        fields.require([name])
