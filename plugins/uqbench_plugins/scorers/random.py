"""The floor of every leaderboard."""

import torch

from uqbench import Batch, Scorer, hookimpl


class Random(Scorer):
    """A random order, which shows what deferring gives without any skill.

    The score is uniform from 0 to 1.
    Its accuracy is the model's at every declaration rate. The first baseline of "MetaErr:
    Towards Predicting Error Patterns in Deep Neural Networks".
    """

    name = "random"

    def score(self, batch: Batch) -> torch.Tensor:
        return torch.rand(len(batch), dtype=torch.float64)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Random]
