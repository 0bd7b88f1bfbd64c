"""The floor and the ceiling of the semi-supervised benchmark."""

from torch.nn.functional import cross_entropy

from uqbench import Learner, Lesson, Network, Supervised, hookimpl


class LabelledOnly(Learner):
    """Cross-entropy on the labelled images alone."""

    name = "supervised"

    def fit(self, lesson: Lesson) -> Network:
        network = lesson.new_network()
        lesson.train(Supervised(network, cross_entropy), lesson.labelled)
        return network


class AllLabels(LabelledOnly):
    """The same with the hidden labels too."""

    name = "all-labels"
    ceiling = True


@hookimpl
def uqbench_learners() -> list[type[Learner]]:
    return [LabelledOnly, AllLabels]
