"""What is known about a batch of samples, and the part of it that a plugin may see."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from uqbench.base.errors import Skip
from uqbench.data.scores import Scores

SAMPLES = "samples:"
"""Before a sampler's name: the field of its draws."""
POOLED, MAPS = "pooled:", "maps:"
"""Before a layer's name: the fields of its output."""
OF_LAYERS = frozenset({"pooled", "maps"})
ANSWERS = frozenset({"labels", "loss", "soft_labels", "meta_labels"})
INTERNALS = frozenset({"features", "samples", "head", "model", *OF_LAYERS})


class Rule(NamedTuple):
    """One way to compute `field` from the fields named in `sources`."""

    field: str
    sources: tuple[str, ...]
    compute: Callable[..., Tensor]


class Fields:
    """The values of one batch. Derived ones are computed once, on first use.

    A value that is an exception says why the field is missing, and is raised in its place.
    """

    def __init__(
        self, values: Mapping[str, Any], rules: Sequence[Rule], device: torch.device
    ) -> None:
        self._given = values
        self._rules = rules
        self._device = device
        self._ready: dict[str, Tensor] = {}

    def __len__(self) -> int:
        return len(self._given["labels"])

    def reads_answers(self, name: str) -> bool:
        """Tell whether a field is, or is computed from, what only fitting and metrics may see."""
        rule = None if name in self._given else next(self._usable_rules(name), None)
        return name in ANSWERS or any(map(self.reads_answers, rule.sources if rule else ()))

    def __contains__(self, name: str) -> bool:
        return name in self._given or any(self._usable_rules(name))

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._ready:
            self.require([name])
            if name in self._given:
                value = self._given[name]
            else:
                rule = next(self._usable_rules(name))
                value = rule.compute(*(self[source] for source in rule.sources))
            if self._device.type == "mps" and value.dtype == torch.float64:
                # Apple's GPUs have no float64. Only the scores need it, and they stay behind.
                self._ready[name] = value.float().to(self._device) if value.ndim > 1 else value
            else:
                self._ready[name] = value.to(self._device)
        return self._ready[name]

    def take(self, rows: slice) -> "Fields":
        """Select some samples."""
        if rows == slice(0, len(self)):
            return self
        values = {k: v[rows] if isinstance(v, Tensor) else v for k, v in self._given.items()}
        return Fields(values, self._rules, self._device)

    def extended(self, **values: Any) -> "Fields":
        """Add fields, from which the rules may derive further ones."""
        fields = Fields({**self._given, **values}, self._rules, self._device)
        fields._ready = dict(self._ready)
        return fields

    def require(self, names: Iterable[str]) -> None:
        """Raise the reason why one of these fields cannot be had, if there is one."""
        for name in sorted(names):
            if name not in self:
                given = ", ".join(sorted(self._given.keys() - ANSWERS - INTERNALS - {"inputs"}))
                raise Skip(f"needs {name}, but there are only {given or 'images'}")
            if isinstance(problem := self._given.get(name), Exception):
                raise problem

    def _usable_rules(self, name: str) -> Iterator[Rule]:
        return (r for r in self._rules if r.field == name and all(s in self for s in r.sources))


class Batch:
    """The fields that a plugin declared, as its own copies. The first dimension is the sample.

    A task's own fields, which its `rules` name, are attributes too.
    """

    inputs: Tensor
    """Images, N x C x H x W, float32 in [0, 1], before the model's normalisation."""
    predictions: Tensor
    logits: Tensor
    probs: Tensor
    log_probs: Tensor
    confidence: Tensor
    """The probability of the predicted class, float64."""
    log_odds: Tensor
    """The same as log-odds, which do not saturate; float64."""
    features: Tensor
    samples: Tensor
    """Sampled outputs, N x passes x classes."""
    pooled: Mapping[Any, Tensor]
    """For each of the scorer's `layers`, its output averaged over the positions: N x channels."""
    maps: Mapping[Any, Tensor]
    """The same before averaging: N x channels x H x W, or N x channels x tokens."""
    head: nn.Linear
    model: nn.Module
    """Maps `inputs` to logits."""
    members: Mapping[str, Scores]
    labels: Tensor
    """Only in `fit`, and for metrics."""
    loss: Tensor
    """Only in `fit`, and for metrics."""

    def __init__(self, size: int, declared: Iterable[str], fetch: Callable[[str], Any]) -> None:
        self._size = size
        self._declared = frozenset(declared)
        self._fetch = fetch

    @classmethod
    def of(cls, **fields: Any) -> "Batch":
        """Make a batch by hand, to test a plugin."""
        layers = (one for name in OF_LAYERS for one in fields.get(name, {}).values())
        size = next(len(one) for one in (*fields.values(), *layers) if isinstance(one, Tensor))
        return cls(size, fields, fields.__getitem__)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, name: str) -> bool:
        return name in self._declared

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._declared:
            raise AttributeError(f"{name!r} is not among the fields declared in `needs`")
        value = self._fetch(name)
        if isinstance(value, Tensor):
            wide = value.is_floating_point() and value.ndim > 1
            value = value.to(torch.float32 if wide else value.dtype, copy=True)
        setattr(self, name, value)
        return value
