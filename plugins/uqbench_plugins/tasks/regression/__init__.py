"""Regression of one target or several."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn.functional import mse_loss, softplus

from uqbench import (
    Data,
    DataError,
    InputError,
    Model,
    Objective,
    Rule,
    Split,
    Supervised,
    Table,
    Task,
    hookimpl,
    is_labelled,
)

from ._saved import NAMES, read_saved, read_split

_LEAST_VARIANCE = 1e-6


class Regression(Task):
    """The loss is the absolute error. Of several targets it is the mean, each in its own spread.

    `moments` is N x 2 x targets: the standardised mean and variance, the latter 0 if there is none.
    """

    name = "regression"
    loss_kind = "unbounded"
    loss_options = ("variance", "standardised", "centre", "spread")
    kept = ("mean", "std", "input", "seen")
    defaults = {  # noqa: RUF012
        "scorers": ["random", "predicted-std", "epistemic-variance", "total-variance", "metaerr"],
        "baseline": "predicted-std",
        "headline": ["mean_loss", "aurc", "eaurc", "risk@50", "gaussian_nll", "coverage@90"],
    }

    variance: bool = True
    """Whether a model that is trained here also predicts its variance."""
    standardised: bool | None = None
    """Whether the model's outputs are in units of `spread`, as those of one trained here are."""
    centre: list[float] | None = None
    spread: list[PositiveFloat] | None = None
    """By default each target's standard deviation on `train`, or else on `probe` or `test`."""

    @classmethod
    def suits(cls, keys: Collection[str]) -> bool:
        if "images" in keys:
            return "targets" in keys and "labels" not in keys
        stems = {key.rstrip("0123456789") for key in keys}
        outputs = any(
            re.fullmatch(r"(log)?(logit|prob)s?|probabilit.*|confidence|y?pred.*", s) for s in stems
        )
        return not outputs and bool(stems & {"mean", "mu"}) and bool(stems & set(NAMES["targets"]))

    @property
    def rules(self) -> Sequence[Rule]:  # type: ignore[override]
        return (
            Rule("predictions", ("mean",), lambda mean: mean.squeeze(1)),
            Rule("meta_labels", ("mean", "labels"), self._errors),
            Rule("loss", ("meta_labels",), lambda errors: errors.mean(1)),
            Rule("residuals", ("mean", "std", "labels"), _residuals),
            Rule("moments", ("mean", "std"), self._moments),
        )

    def settle(self, data: Data, model: Model | None, size: tuple[int, int] | None) -> None:
        for role, split in data.splits.items():
            if is_labelled(role) and not split.labels.is_floating_point():
                raise InputError(
                    f"regression needs numbers called `targets`, and {role} has classes"
                )
        if self.standardised and model and model.supplied and not (self.centre and self.spread):
            raise InputError(
                "standardised outputs need the task.centre and task.spread of training"
            )
        known = next(
            data.splits[role] for role in ("train", "probe", "test") if role in data.splits
        )
        targets = known.labels.reshape(len(known), -1)
        spread = targets.std(0, correction=0)
        self.centre = self.centre or targets.mean(0).tolist()
        self.spread = self.spread or spread.where(spread > 0, 1).tolist()
        if {len(self.centre), len(self.spread)} != {targets.shape[1]}:
            raise InputError(f"task.centre and task.spread need {targets.shape[1]} values each")
        if self.standardised is None:
            self.standardised = model is not None and not model.supplied

    def loss_definition(self) -> dict[str, Any]:
        return {"spread": self.spread} if len(self.spread or ()) > 1 else {}

    def outputs(self, data: Data) -> int:
        return len(self.spread or [1]) * (1 + bool(self.variance and self.standardised))

    def objective(self, network: nn.Module) -> Objective:
        return Supervised(network, partial(_criterion, self))

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and "samples" in output:
            return dict(output)
        mean, std = self._parts(output)
        if self.standardised:
            centre, spread = self._scale(mean)
            mean, std = centre + spread * mean, None if std is None else spread * std
        fields = {"moments": self._moments(mean, torch.zeros_like(mean) if std is None else std)}
        return fields | {"mean": mean} | ({} if std is None else {"std": std})

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        means, variances = samples.unbind(2)
        mean, variance = means.mean(1), variances.mean(1) + means.var(1, correction=0)
        centre, spread = self._scale(mean)
        std = spread * variance.clamp(min=_LEAST_VARIANCE**2).sqrt()
        return {
            "moments": torch.stack([mean, variance], 1),
            "mean": centre + spread * mean,
            "std": std,
        }

    def column_names(self) -> list[str]:
        return [name for names in NAMES.values() for name in names]

    def read(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        return read_saved(tables, known, self.columns)

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        split = read_split(table, "row", self.columns, labelled=False)
        if split.saved["mean"].shape[1] != len(self.spread or ()):
            raise InputError(f"{table.source} is of another model: it has other targets")
        return split, classes

    def _parts(self, output: Any) -> tuple[Tensor, Tensor | None]:
        """Find the mean and any standard deviation in what a module returned, each N x targets."""
        width = len(self.spread or [1])
        if isinstance(output, Mapping):
            output = (
                (output["mean"], output["std"])
                if "std" in output
                else output.get("mean", output.get("logits"))
            )
        parts = [
            part.float().reshape(len(part), -1)
            for part in (output if isinstance(output, tuple | list) else [output])
        ]
        if self.standardised and len(parts) == 1 and parts[0].shape[1] == 2 * width:
            mean, raw = parts[0].chunk(2, 1)
            return mean, (softplus(raw) + _LEAST_VARIANCE).sqrt()
        if any(part.shape[1] != width for part in parts) or (parts[1:] and (parts[1] <= 0).any()):
            raise DataError(
                f"a regression model must return N x {width} means, or those and positive standard "
                "deviations as a pair"
            )
        return parts[0], parts[1] if parts[1:] else None

    def _scale(self, like: Tensor) -> tuple[Tensor, Tensor]:
        return like.new_tensor(self.centre), like.new_tensor(self.spread)

    def _moments(self, mean: Tensor, std: Tensor) -> Tensor:
        centre, spread = self._scale(mean)
        return torch.stack([(mean - centre) / spread, (std / spread).square()], 1)

    def _errors(self, mean: Tensor, labels: Tensor) -> Tensor:
        errors = (mean - labels.reshape(mean.shape)).abs()
        return errors if errors.shape[1] == 1 else errors / self._scale(errors)[1]


def _residuals(mean: Tensor, std: Tensor, labels: Tensor) -> Tensor:
    return (labels.reshape(mean.shape) - mean) / std


def _criterion(task: Regression, output: Any, labels: Tensor) -> Tensor:
    """The Gaussian NLL, weighted by the standard deviation so that noisy regions still learn.

    Seitzer et al., "On the Pitfalls of Heteroscedastic Uncertainty Estimation with Probabilistic
    Neural Networks", 2022.
    """
    mean, std = task._parts(output)  # noqa: SLF001
    centre, spread = task._scale(mean)  # noqa: SLF001
    wanted = ((labels.reshape(mean.shape) - centre) / spread).to(mean)
    if std is None:
        return mse_loss(mean, wanted)
    misfit = ((mean - wanted) / std).square() / 2 + std.log()
    return (misfit * std.detach()).mean()


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Regression]
