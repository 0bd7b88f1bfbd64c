"""From what a classifier returns to its logits."""

import copy
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from uqbench import Misreading

from .._class_values import is_matrix

Kind = Literal["logits", "probs", "sigmoids"]
_CAUSES = {
    "probs": "the logits are probabilities, which a second softmax would distort",
    "sigmoids": "the logits are probabilities, each from a sigmoid of its own",
}


def squashed(kind: Kind, losses: tuple[Tensor, ...] | None = None) -> Misreading:
    """Say that what was taken for logits has been through a softmax or a sigmoid."""
    return Misreading(_CAUSES[kind], {"output": kind}, {"output": "logits"}, losses)


def other_parts(output: Any) -> dict[str, Tensor]:
    """Keep the width and the prediction of each later part of a tuple, in case it is the logits."""
    parts = output[1:] if isinstance(output, tuple | list) else ()
    size = len(output[0]) if parts else 0
    usable = [is_matrix(part) and len(part) == size for part in parts]
    if not any(usable):
        return {}
    found = torch.zeros(2, size, len(parts), dtype=torch.long, device=output[0].device)
    for number, part in enumerate(parts):
        if usable[number]:
            logits = as_logits(part.reshape(size, -1), None)
            found[0, :, number], found[1, :, number] = logits.shape[1], logits.argmax(1)
    return {"other_widths": found[0], "other_predictions": found[1]}


def as_logits(values: Tensor, kind: Kind | None) -> Tensor:
    """Undo a softmax or sigmoids. A binary model's one logit z stands for [-z/2, z/2]."""
    if kind == "probs":
        probs = torch.cat([1 - values, values], 1) if values.shape[1] == 1 else values
        return probs.float().clamp(min=torch.finfo().tiny).log()
    if kind == "sigmoids":
        values = values.float().clamp(torch.finfo().tiny, 1 - torch.finfo().eps / 2).logit()
    return torch.cat([-values / 2, values / 2], 1) if values.shape[1] == 1 else values


def as_returned(logits: Tensor) -> Tensor:
    """Give back the one logit that two opposite ones stand for."""
    single = logits.shape[1] == 2 and torch.equal(logits[:, 0], -logits[:, 1])
    return 2 * logits[:, 1:] if single else logits


def is_normalised(logits: Tensor) -> bool:
    """Tell log-probabilities from logits. Only several rows can show it through rounding."""
    slack = 1e-2 if len(logits) >= 4 else 1e-5
    return bool(logits[:64].logsumexp(1).abs().max() < slack)


def two_outputs(head: nn.Linear) -> nn.Linear:
    """Turn a head of one logit z into the head of [-z/2, z/2]."""
    twin = copy.deepcopy(head)
    twin.out_features = 2
    for name, value in head.named_parameters(recurse=False):
        setattr(twin, name, nn.Parameter(torch.cat([-value, value]) / 2, requires_grad=False))
    return twin


def opposite(head: nn.Linear) -> nn.Linear:
    """Turn a head of z into the head of -z."""
    twin = copy.deepcopy(head)
    for name, value in head.named_parameters(recurse=False):
        setattr(twin, name, nn.Parameter(-value, requires_grad=False))
    return twin


def before_squashing(logits: Tensor, at_head: Tensor, kind: Kind | None) -> Tensor:
    """Return what the head gave, if only a softmax or sigmoids lie between it and `logits`."""
    if kind is None and not is_normalised(logits):
        values, inner = as_returned(logits), as_returned(at_head)
        softmax = inner.softmax(1) if inner.shape[1] > 1 else inner.sigmoid()
        forms: dict[Kind, Tensor] = {"probs": softmax, "sigmoids": inner.sigmoid()}
        for form, made in forms.items() if values.shape == inner.shape else ():
            if torch.allclose(values, made, rtol=0.01) and not torch.allclose(values, inner, 0.01):
                raise squashed(form).refusal("the model")
        return logits
    both = logits, at_head
    ours, theirs = (logsigmoid(z) if kind == "sigmoids" else z.log_softmax(1) for z in both)
    # Near 1 a float32 probability holds nothing of what is left for the other classes.
    telling = torch.maximum(ours, theirs) > -10
    close = torch.isclose(ours, theirs, rtol=0.02, atol=0.02)
    return at_head if (close | ~telling).all() else logits
