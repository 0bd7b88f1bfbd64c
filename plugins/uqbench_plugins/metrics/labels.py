"""Metrics of a multi-label model. Those of single labels are summed up batch by batch."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from uqbench import Batch, Counts, Floats, Metric, Outcomes, Skip, hookimpl, precise

from .._shared.label_losses import UNKNOWN, Loss, label_loss
from .._shared.label_tallies import auroc, average_precision, ece, f1, ratio
from ._means import Mean

_MOST_CELLS, _MOST_STEPS = 1 << 17, 2048
_HALFWAY = 10.0
"""Half of the steps of a logit lie within this distance of 0."""
_NO_LABEL = 1e-300
"""The share missed of an image without labels: 0 in any sum, yet told from a true 0."""


class _OfLabels(Metric):
    scope = "model"
    tasks = frozenset({"multi-label"})
    loss_kinds = frozenset({"bounded"})
    needs = frozenset({"predictions", "labels", "loss_number"})
    higher_is_better: ClassVar[bool | None] = False


class HammingLoss(_OfLabels, Mean):
    """The mean share of an image's labels that are wrong, present or absent."""

    name = "hamming_loss"
    kind: ClassVar[Loss] = "hamming"

    def per_sample(self, batch: Batch) -> Tensor:
        return label_loss(self.kind, batch.predictions, batch.labels)


class ExactMatch(HammingLoss):
    """The share of images whose labels are all right."""

    name, kind, higher_is_better = "exact_match", "exact", True

    def per_sample(self, batch: Batch) -> Tensor:
        return 1 - super().per_sample(batch)


class MissedLabels(_OfLabels):
    """The mean share of an image's true labels that are not predicted, where it has any."""

    name = "missed_labels"
    needs = frozenset({"missed"})

    def per_sample(self, batch: Batch) -> Tensor:
        return precise(batch.missed).nan_to_num(_NO_LABEL)

    def compute(self, outcomes: Outcomes) -> float:
        if not (counted := outcomes.values != _NO_LABEL).any():
            raise Skip("no image has a label")
        return float(outcomes.values[counted].mean())

    def weighted(self, outcomes: Outcomes, counts: Counts) -> Floats:
        weights = counts.astype(float)
        return ratio(weights @ outcomes.values, weights @ (outcomes.values != _NO_LABEL))


class ByLabel(_OfLabels):
    """The mean of a value for each label, over the labels that have one."""

    def by_label(self, tally: Floats) -> Floats:
        """Return each label's value, or NaN."""
        raise NotImplementedError

    def compute(self, outcomes: Outcomes) -> float:
        if np.isnan(values := self.by_label(outcomes.tally)).all():
            raise Skip("it is undefined for every label")
        return float(np.nanmean(values))


class MacroF1(ByLabel):
    """Each label's F1, averaged over those that are ever true or predicted."""

    name, higher_is_better = "macro_f1", True

    def tally(self, batch: Batch, bins: int) -> Tensor:
        """Count for each label how often it is found, true and predicted."""
        true, said = batch.labels == 1, batch.predictions & (batch.labels != UNKNOWN)
        return torch.stack([true & said, true, said]).sum(1)

    def by_label(self, tally: Floats) -> Floats:
        return f1(tally)


class MicroF1(MacroF1):
    """The F1 of all labels together."""

    name = "micro_f1"

    def by_label(self, tally: Floats) -> Floats:
        return super().by_label(tally.sum(1, keepdims=True))


class MeanAp(ByLabel):
    """The mAP: each label's average precision, averaged over those that are ever true."""

    name, higher_is_better = "mean_ap", True
    needs = frozenset({"label_logits", "labels"})

    def tally(self, batch: Batch, bins: int) -> Tensor:
        """Count absent and present labels in fine steps of the logit, which are finest near 0."""
        logits, labels = batch.label_logits.cpu(), batch.labels.cpu()
        steps = min(_MOST_STEPS, max(64, _MOST_CELLS // logits.shape[1]))
        falling = (1 - logits / (logits.abs() + _HALFWAY)) / 2
        return _sums(falling, steps, labels == 0, labels == 1).long()

    def by_label(self, tally: Floats) -> Floats:
        return average_precision(tally)


class MacroAuroc(MeanAp):
    """Each label's AUROC, averaged over those that are both present and absent."""

    name = "macro_auroc"

    def by_label(self, tally: Floats) -> Floats:
        return auroc(tally)


class LabelEce(ByLabel):
    """Each label's gap between its probability and how often it is present, averaged."""

    name = "label_ece"
    needs = frozenset({"label_probs", "labels"})

    def tally(self, batch: Batch, bins: int) -> Tensor:
        """Sum for each label and bin: the samples, their probabilities, and those present."""
        probs, labels = batch.label_probs.cpu(), batch.labels.cpu()
        known = labels != UNKNOWN
        return _sums(probs, bins, known, probs * known, labels == 1)

    def by_label(self, tally: Floats) -> Floats:
        return ece(tally)

    def if_calibrated(self, outcomes: Outcomes, draws: int, rng: np.random.Generator) -> Floats:
        sizes, expected, _ = outcomes.tally
        chances, values = (expected / sizes.clip(1)).clip(0, 1), []
        for _ in range(draws):
            drawn = np.stack([sizes, expected, rng.binomial(sizes.astype(int), chances)])
            values.append(self.compute(Outcomes(tally=drawn)))
        return np.array(values)


class WorstLabelEce(LabelEce):
    """The ECE of the label that is calibrated worst."""

    name = "worst_label_ece"

    def compute(self, outcomes: Outcomes) -> float:
        return float(np.nanmax(self.by_label(outcomes.tally)))


def _sums(shares: Tensor, bins: int, *weights: Tensor) -> Tensor:
    """Sum each of the N x K `weights` by label and by the bin of `shares`, which lie in [0, 1]."""
    count = shares.shape[1]
    cells = ((shares * bins).long().clamp(max=bins - 1) + bins * torch.arange(count)).flatten()
    sums = [cells.bincount(one.flatten().double(), count * bins) for one in weights]
    return torch.stack(sums).view(-1, count, bins)


@hookimpl
def uqbench_metrics() -> list[type[Metric]]:
    of_images = [HammingLoss, ExactMatch, MissedLabels]
    return [*of_images, MacroF1, MicroF1, MeanAp, MacroAuroc, LabelEce, WorstLabelEce]
