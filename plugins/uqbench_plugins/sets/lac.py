"""Sets of all classes above a probability."""

from torch import Tensor

from uqbench import SetMethod, hookimpl

from ._classes import ClassSets


class Lac(ClassSets):
    """Every class whose probability reaches a threshold: the smallest sets, on average.

    Sadinle, Lei and Wasserman, "Least Ambiguous Set-Valued Classifiers with Bounded Error
    Levels", 2019. The score is -p, since 1 - p rounds small probabilities into one tie.
    """

    name = "lac"
    citation = "Sadinle, Lei and Wasserman 2019, arXiv:1609.00451"

    def _scores(self, probs: Tensor, labels: Tensor) -> Tensor:
        return -probs.gather(1, labels[:, None])[:, 0]

    def _within(self, probs: Tensor, thresholds: Tensor) -> Tensor:
        return probs >= -thresholds.to(probs.dtype).to(probs.device)


class ClasswiseLac(Lac):
    """`lac` with a threshold for each class."""

    name, by_class = "lac-classwise", True


class Fused(Lac):
    """`lac` on the probabilities that a second opinion has fused with the model's."""

    name, citation = "fused", ""
    of: str | None = "second-opinion"


class ClasswiseFused(Fused):
    """`fused` with a threshold for each class."""

    name, by_class = "fused-classwise", True


@hookimpl
def uqbench_set_methods() -> list[type[SetMethod]]:
    return [Lac, ClasswiseLac, Fused, ClasswiseFused]
