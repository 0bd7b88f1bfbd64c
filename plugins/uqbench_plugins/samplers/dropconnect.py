"""DropConnect at test time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import Field
from torch import nn
from torch.func import functional_call

from uqbench import Sampler, hookimpl


class DropConnect(Sampler):
    """Zeroes each weight of the linear layers with probability `rate`, anew in every pass.

    Mobiny et al., "DropConnect Is Effective in Modeling Uncertainty of Bayesian Deep Networks",
    2021. They also train with it; here it is applied to a model as it is.
    """

    name = "dropconnect"
    citation = "Mobiny et al. 2021, arXiv:1906.04569"

    rate: Annotated[float, Field(gt=0, lt=1)] = 0.1
    convolutions: bool = False
    """Drop their weights too, which makes every pass a whole one."""

    def layers(self, module: nn.Module) -> list[nn.Module]:
        kinds = (nn.Linear, nn.Conv2d) if self.convolutions else (nn.Linear,)
        return [layer for layer in module.modules() if isinstance(layer, kinds)]

    @contextmanager
    def randomised(self, module: nn.Module) -> Iterator[Callable[[Any], Any]]:
        chosen = {id(w) for layer in self.layers(module) for w in layer.parameters() if w.ndim > 1}
        weights = {name: w for name, w in module.named_parameters() if id(w) in chosen}

        def draw(hidden: Any) -> Any:
            dropped = {name: nn.functional.dropout(w, self.rate) for name, w in weights.items()}
            return functional_call(module, dropped, (hidden,))

        yield draw


@hookimpl
def uqbench_samplers() -> list[type[Sampler]]:
    return [DropConnect]
