"""Rounds of pseudo-labelling, in which a scorer chooses what to admit."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch.nn.functional import cross_entropy

from uqbench import Learner, Lesson, Network, Split, Supervised, hookimpl


class Curriculum(Learner):
    """Each round trains fresh weights on the labels and the most trusted pseudo-labels.

    Round r of `rounds` admits the share r / rounds of the unlabelled images, chosen and labelled
    anew by the network before it. Cascante-Bonilla et al., "Curriculum Labeling: Revisiting
    Pseudo-Labeling for Semi-Supervised Learning", 2021.
    """

    name = "curriculum"
    citation = "Cascante-Bonilla et al. 2021, arXiv:2001.06001"

    scorer: str = "sr"
    rounds: Annotated[int, Field(ge=1, le=100)] = 5
    early_share: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the budget of steps that each round but the last gets. A short
    round leaves a poor teacher, whose errors the next one inherits."""

    @property
    def scorers(self) -> list[str]:
        return [self.scorer]

    def _parts(self, lesson: Lesson) -> tuple[Split, Split | None]:
        """Return the labels for the base model, and those for the scorer."""
        return lesson.labelled, None

    def fit(self, lesson: Lesson) -> Network:
        own, probe = self._parts(lesson)
        rows = labels = torch.zeros(0, dtype=torch.long)
        for number in range(self.rounds + 1):
            # After the last round no scorer is fitted, so the probe's labels are free.
            last = number == self.rounds
            network = lesson.new_network() if last else lesson.new_network(number)
            train = lesson.with_pseudo_labels(lesson.labelled if last else own, rows, labels)
            objective = Supervised(network, cross_entropy)
            lesson.train(objective, train, share=1 if last else self.early_share)
            lesson.record(network, rows, labels)
            if not last:
                scores, predictions = lesson.rank(self.scorer, network, train, probe)
                order = scores.argsort(descending=True, stable=True)
                rows = order[: len(scores) * (number + 1) // self.rounds].sort().values
                labels = predictions[rows]
        return network


class Guided(Curriculum):
    """`guided:SCORER`: the same, with half of the labels held out to fit the scorer on.

    With `metaerr` it is the second experiment of "MetaErr: Towards Predicting Error Patterns in
    Deep Neural Networks".
    """

    name = "guided"
    citation = "MetaErr: Towards Predicting Error Patterns in Deep Neural Networks"

    scorer: str = "metaerr"

    @classmethod
    def claim(cls, spec: object) -> dict[str, Any] | None:
        return cls.after_name(spec, "scorer")

    def _parts(self, lesson: Lesson) -> tuple[Split, Split | None]:
        return lesson.halves()


@hookimpl
def uqbench_learners() -> list[type[Learner]]:
    return [Curriculum, Guided]
