"""Metrics of segmenters and detectors, gathered batch by batch."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from uqbench import Batch, Metric, Outcomes, Skip, hookimpl

_PLACE_BINS = 5


class _Dense(Metric):
    scope = "model"
    loss_kinds = frozenset({"bounded"})
    higher_is_better: ClassVar[bool | None] = False


class MeanIou(_Dense):
    """The usual mIoU: each class's IoU over all pixels of the split, averaged over those seen."""

    name = "miou"
    tasks = frozenset({"segmentation"})
    needs = frozenset({"overlaps", "pixel_logits"})
    higher_is_better = True

    def tally(self, batch: Batch, bins: int) -> Tensor:
        summed = batch.overlaps.sum(0)
        return pad(summed, (0, batch.pixel_logits.shape[1] - summed.shape[1]))

    def compute(self, outcomes: Outcomes) -> float:
        both, either = outcomes.tally
        if not either.any():
            raise Skip("every pixel is void")
        return float(np.mean(both[either > 0] / either[either > 0]))


class PixelEce(_Dense):
    """The top-label ECE of all pixels that are not void."""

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

        if len(outcomes.tally) <= 1:
            raise Skip("fewer than two boxes reach the cut")
        right, features = outcomes.tally[:, 0].astype(int), outcomes.tally[:, 1:]
        bins = [outcomes.bins, *[_PLACE_BINS] * len(self.also_by)]
        return float(ECE(bins, detection=True).measure(features, right))


class BoxEceByPosition(BoxEce):
    """The same, also over 5 x 5 bins of the boxes' centres."""

    name = "box_ece_position"
    also_by = (0, 1)


class BoxEceBySize(BoxEce):
    """The same, also over 5 x 5 bins of their widths and heights."""

    name = "box_ece_size"
    also_by = (2, 3)


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    return [MeanIou, PixelEce, BoxEce, BoxEceByPosition, BoxEceBySize]
