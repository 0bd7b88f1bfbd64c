"""Scores of an image's detections, from their confidences.

Where no box reaches the cut, each score is the confidence that there is nothing: 1 less the best.
"""

from torch import Tensor

from uqbench import Batch, Scorer, hookimpl


class BoxMean(Scorer):
    """The model's own confidence: its mean over the boxes that reach the cut."""

    name = "box-mean"
    tasks = frozenset({"detection"})
    needs = frozenset({"box_scores", "box_kept"})

    def score(self, batch: Batch) -> Tensor:
        scores, kept = batch.box_scores, batch.box_kept
        return self._of_kept(scores, kept).where(kept.any(1), 1 - scores.amax(1))

    def _of_kept(self, scores: Tensor, kept: Tensor) -> Tensor:
        return (scores * kept).sum(1) / kept.sum(1)


class BoxMin(BoxMean):
    """The least confidence of the boxes that reach the cut."""

    name = "box-min"

    def _of_kept(self, scores: Tensor, kept: Tensor) -> Tensor:
        return scores.where(kept, 1).amin(1)


class ExpectedF1(BoxMean):
    """The F1 that the confidences imply, where boxes below the cut stand for missed objects."""

    name = "expected-f1"

    def _of_kept(self, scores: Tensor, kept: Tensor) -> Tensor:
        return 2 * (scores * kept).sum(1) / (kept.sum(1) + scores.sum(1))


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [BoxMean, BoxMin, ExpectedF1]
