"""Batch normalisation as a source of randomness."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call

from uqbench import Images, Network, Sampler, hookimpl

_STATISTICS = ("running_mean", "running_var")


class BatchNorm(Sampler):
    """Normalises each pass with the statistics of another batch of training images.

    The test batch never supplies them, so no sample's score depends on its neighbours. Teye,
    Azizpour and Smith, "Bayesian Uncertainty Estimation for Batch Normalized Deep Networks", 2018.
    """

    name = "batchnorm"
    citation = "Teye, Azizpour and Smith 2018, arXiv:1802.06455"

    batch_size: Annotated[int, Field(ge=2)] = 128
    """That of the model's training."""

    def layers(self, module: nn.Module) -> list[nn.Module]:
        kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
        return [m for m in module.modules() if isinstance(m, kinds) and m.running_mean is not None]

    def prepare(self, network: Network, images: Images, device: torch.device) -> None:
        twin = copy.deepcopy(network)
        pairs = list(zip(self.layers(network), self.layers(twin), strict=True))
        for _, layer in pairs:
            # With a momentum of 1 the running statistics become those of the last batch.
            vars(layer).update(training=True, momentum=1.0)
        rows = torch.randint(len(images), (self.passes * self.batch_size,))
        self._statistics: list[dict[nn.Module, list[Tensor]]] = []
        for batch in images.batches(rows, self.batch_size, device):
            twin(batch)
            self._statistics.append(
                {
                    own: [layer.get_buffer(name).clone() for name in _STATISTICS]
                    for own, layer in pairs
                }
            )

    @contextmanager
    def randomised(self, module: nn.Module) -> Iterator[Callable[[Any], Any]]:
        order = cycle(torch.randperm(self.passes).tolist())
        layers = dict(module.named_modules())

        def draw(hidden: Any) -> Any:
            statistics = self._statistics[next(order)]
            buffers = {
                f"{path}.{name}".lstrip("."): value
                for path, layer in layers.items()
                for name, value in zip(_STATISTICS, statistics.get(layer, ()), strict=False)
            }
            return functional_call(module, buffers, (hidden,))

        yield draw


@hookimpl
def uqbench_samplers() -> list[type[Sampler]]:
    return [BatchNorm]
