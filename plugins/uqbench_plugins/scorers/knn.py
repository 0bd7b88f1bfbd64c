"""Deep nearest neighbours."""

from pydantic import PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from uqbench import Batch, FitData, Scorer, hookimpl

from ._fitted import OfClassFeatures
from ._neighbours import nearest, squared_distances


class Knn(OfClassFeatures):
    """How near the input's features are to those of its nearest training images.

    Minus the distance to the k-th nearest training features, all scaled to length 1.
    Sun et al., "Out-of-Distribution Detection with Deep Nearest Neighbors", 2022.
    """

    name = "knn"
    citation = "Sun et al. 2022, arXiv:2204.06507"
    learnt = ("bank", "k")

    k: PositiveInt | None = None
    """By default the paper's 50, or a fifth of the mean class size if that is less."""

    def fit(self, data: FitData) -> None:
        features = data.gather("features")
        self._bank = normalize(features, out=features)
        # A neighbour beyond the sample's own class would turn the score upside down.
        per_class = len(data) // len(data.gather("labels").unique())
        self._k = min(self.k or min(50, max(1, per_class // 5)), len(data))
        data.notes.append(f"k={self._k}")

    def score(self, batch: Batch) -> Tensor:
        queries = normalize(batch.features)
        kth = nearest(queries, self._bank, self._k)[:, -1]
        return -squared_distances(queries, self._bank[kth]).sqrt()


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [Knn]
