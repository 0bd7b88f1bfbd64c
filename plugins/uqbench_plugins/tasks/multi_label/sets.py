"""Conformal risk control for images with several labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from uqbench import Batch, Calibration, SetMethod, hookimpl


class LabelRiskControl(SetMethod):
    """The set has every label whose probability reaches a threshold.

    The threshold holds the mean share of an image's true labels that its set misses to
    1 - coverage, over the images that have any.

    Angelopoulos et al., "Conformal Risk Control", 2024.
    """

    name = "label-crc"
    citation = "Angelopoulos et al. 2024, arXiv:2208.02814"
    tasks = frozenset({"multi-label"})
    needs = frozenset({"label_logits"})

    def nonconformity(self, batch: Batch) -> Tensor:
        logits: Tensor = batch.label_logits
        return (-logits).where(batch.labels == 1, torch.nan)

    def predict(self, batch: Batch) -> Tensor:
        logits: Tensor = batch.label_logits
        return -logits <= torch.tensor(self.thresholds, dtype=logits.dtype, device=logits.device)


class EachLabel(LabelRiskControl):
    """A threshold for each label, so that each is found in at least this share of its images.

    Vovk, "Conditional Validity of Inductive Conformal Predictors", 2012.
    """

    name = "label-crc-by-label"
    citation = "Vovk 2012, arXiv:1209.2673"

    def calibrate(self, data: Calibration) -> None:
        columns = (replace(data, scores=column[:, None]) for column in data.scores.T)
        self.thresholds = np.array([column.threshold(self.coverage) for column in columns])
        if rare := int(np.isposinf(self.thresholds).sum()):
            data.note_too_few(f"{rare} of the labels are in every set", self.coverage)


@hookimpl
def uqbench_set_methods() -> list[type[SetMethod]]:
    return [LabelRiskControl, EachLabel]
