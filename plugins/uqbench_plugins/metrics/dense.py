"""Metrics of segmenters and detectors, gathered batch by batch."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import interpolate

from uqbench import Batch, Floats, Metric, Outcomes, Skip, hookimpl

from ._calibrated import calibrated_gaps

_PAPER_BINS = 8
_COUNTED_SHARE = 0.75


class _Dense(Metric):
    scope = "model"
    loss_kinds = frozenset({"bounded"})
    higher_is_better: ClassVar[bool | None] = False


class MeanIou(_Dense):
    """The usual mIoU: each class's IoU over all pixels of the split, averaged over those seen."""

    name = "miou"
    tasks = frozenset({"segmentation"})
    needs = frozenset({"overlaps"})
    higher_is_better = True

    def tally(self, batch: Batch, bins: int) -> Tensor:
        return torch.as_tensor(batch.overlaps).sum(0)

    def compute(self, outcomes: Outcomes) -> float:
        both, either = outcomes.tally
        if not either.any():
            raise Skip("every pixel is void")
        return float(np.mean(both[either > 0] / either[either > 0]))


class PixelEce(_Dense):
    """The mean gap between the pixels' confidence and their accuracy (ECE), without void ones."""

    name = "pixel_ece"
    tasks = frozenset({"segmentation"})
    needs = frozenset({"pixel_logits", "pixel_labels"})

    def tally(self, batch: Batch, bins: int) -> Tensor:
        """Count each bin's pixels, and sum their confidence less their being right."""
        sums = torch.zeros(2, bins, dtype=torch.float64)
        for logits, labels in zip(batch.pixel_logits, batch.pixel_labels, strict=True):
            whole = interpolate(logits[None], labels.shape, mode="bilinear")[0]
            confidence, predicted = (part[labels >= 0] for part in whole.softmax(0).max(0))
            right, confidence = (predicted == labels[labels >= 0]).cpu(), confidence.cpu().double()
            places = (confidence * bins).long().clamp(max=bins - 1)
            sums[0] += places.bincount(minlength=bins)
            sums[1] += places.bincount(confidence - right.double(), minlength=bins)
        return sums

    def compute(self, outcomes: Outcomes) -> float:
        if not outcomes.tally[0].any():
            raise Skip("every pixel is void")
        return float(abs(outcomes.tally[1]).sum() / outcomes.tally[0].sum())


class BoxEce(_Dense):
    """netcal's detection ECE of the boxes that reach the cut, by their confidence.

    Küppers et al., "Multivariate Confidence Calibration for Object Detection", 2020.
    """

    name = "box_ece"
    citation = "Küppers et al. 2020, arXiv:2004.13546"
    tasks = frozenset({"detection"})
    needs = frozenset({"detections", "box_matches"})
    also_by: ClassVar[tuple[int, ...]] = ()
    """Further columns of (centre x, centre y, width, height) to bin by."""
    fewest: ClassVar[int] = 1
    """How many boxes a bin needs to count."""

    def tally(self, batch: Batch, bins: int) -> Tensor:
        boxes, right = (
            one[batch.box_matches >= 0].cpu() for one in (batch.detections, batch.box_matches)
        )
        geometry = torch.cat([boxes[:, :2] + boxes[:, 2:4] / 2, boxes[:, 2:4]], 1).clamp(0, 1)
        return torch.column_stack([right, boxes[:, -1], geometry[:, list(self.also_by)]]).double()

    def join(self, earlier: Any, new: Any) -> Any:
        return np.concatenate([earlier, new])

    def compute(self, outcomes: Outcomes) -> float:
        from netcal.metrics import ECE

        if len(outcomes.tally) < max(2, self.fewest):
            raise Skip(f"fewer than {max(2, self.fewest)} boxes reach the cut")
        right, features = outcomes.tally[:, 0].astype(int), outcomes.tally[:, 1:]
        measure = ECE(self._bins(outcomes), detection=True, sample_threshold=self.fewest).measure
        return float(measure(features, right))

    def if_calibrated(self, outcomes: Outcomes, draws: int, rng: np.random.Generator) -> Floats:
        cells = _cells(outcomes.tally[:, 1:], self._bins(outcomes))
        gaps, shares = calibrated_gaps(outcomes.tally[:, 1], cells, draws, rng)
        return np.asarray(gaps @ (shares * (np.bincount(cells) >= self.fewest)))

    def _bins(self, outcomes: Outcomes) -> int:
        return outcomes.bins


class _BoxEceOnGrid(BoxEce):
    """As in the paper, there are 8 bins along each axis, and those under 8 boxes count as 0."""

    version = "2"
    fewest = 8

    def _bins(self, outcomes: Outcomes) -> int:
        """Use fewer where most bins would be too empty, or any detector would look calibrated."""
        for bins in range(_PAPER_BINS, 1, -1):
            sizes = np.bincount(_cells(outcomes.tally[:, 1:], bins))
            if sizes[sizes >= self.fewest].sum() >= _COUNTED_SHARE * sizes.sum():
                return bins
        return 1


class BoxEceByPosition(_BoxEceOnGrid):
    """The detection ECE over bins of confidence and of the boxes' centres."""

    name = "box_ece_position"
    also_by = (0, 1)


class BoxEceBySize(_BoxEceOnGrid):
    """The detection ECE over bins of confidence, width and height."""

    name = "box_ece_size"
    also_by = (2, 3)


def _cells(features: Floats, bins: int) -> NDArray[np.intp]:
    """Number the non-empty cells of a grid of equal bins, and return each row's."""
    places = np.linspace(0, 1, bins + 1)[1:-1].searchsorted(features, "right")
    return np.unique(places @ bins ** np.arange(features.shape[1]), return_inverse=True)[1]


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [MeanIou, PixelEce, BoxEce, BoxEceByPosition, BoxEceBySize]
