"""What objectives on labelled and unlabelled images share."""

import torch
from torch import Tensor

from uqbench import Lesson, Network, Objective


class TwoStreams(Objective):
    """Gets labelled batches from the loop, and fills each up with unlabelled images."""

    def __init__(self, network: Network, lesson: Lesson, labelled_share: float) -> None:
        super().__init__()
        self.network, self.pool, self.classes = network, lesson.pool(), lesson.classes
        self.drawn = max(2, round((1 - labelled_share) * lesson.recipe.batch_size))


def mixup(alpha: float, *batches: Tensor) -> list[Tensor]:
    """Blend each of these batches with one shuffle of itself, by one draw of Beta(alpha, alpha)."""
    share = float(torch.distributions.Beta(alpha, alpha).sample())
    order = torch.randperm(len(batches[0]), device=batches[0].device)
    return [batch.lerp(batch[order], share) for batch in batches]
