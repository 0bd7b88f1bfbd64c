"""Deep ensembles."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from uqbench import InputError, Model, Network, Training, hookimpl

from ._committee import CommitteeModel


class Ensemble(CommitteeModel):
    """The mean prediction of members trained from different seeds, or loaded from checkpoints.

    Lakshminarayanan, Pritzel and Blundell, "Simple and Scalable Predictive Uncertainty
    Estimation using Deep Ensembles", 2017.
    """

    name = "ensemble"
    citation = "Lakshminarayanan, Pritzel and Blundell 2017, arXiv:1612.01474"

    members: Annotated[int, Field(ge=2, le=100)] = 5
    checkpoints: Annotated[list[Path], Field(min_length=2, max_length=100)] | None = None

    @property
    def title(self) -> str:
        return f"{len(self.checkpoints or range(self.members))} x {self.architecture.title}"

    @property
    def supplied(self) -> bool:
        return self.checkpoints is not None

    def fit(self, training: Training) -> Network:
        if self.checkpoints:
            members = [self.architecture.with_options(weights=path) for path in self.checkpoints]
        elif self.architecture.supplied:
            raise InputError(
                "the members would all be alike; give model.checkpoints, or set model.member.train"
            )
        else:
            members = [self.architecture] * self.members
        return self.committee([member.fit(training) for member in members], training.task)


@hookimpl
def uqbench_models() -> list[type[Model]]:
    return [Ensemble]
