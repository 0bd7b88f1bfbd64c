"""Regression of one target or several."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from uqbench import (
    Data,
    DataError,
    Excerpt,
    Fields,
    InputError,
    Misreading,
    ModelFacts,
    Objective,
    Rule,
    Split,
    Supervised,
    Table,
    Task,
    hookimpl,
)

from ._misreadings import against_median, excerpt_of, misreadings_of
from ._names import NAMES, RARER_NAMES, may_be_means, named_as_means
from ._options import Reading
from ._outputs import estimate_in
from ._saved import Unread, by_rows, is_continuous, read_saved, read_unlabelled
from ._uncertainty import FORMS, LEAST_VARIANCE, TO_STD, Estimate, is_usable
from ._void import without_void


class Regression(Reading):
    """The loss is the absolute error. Of several targets it is the mean, each in its own spread.

    `moments` is N x 2 x targets: the standardised mean and variance, the latter 0 if there is none.
    """

    name = "regression"
    loss_kind = "unbounded"
    kept = ("mean", "std", "input", "seen")
    defaults = {  # noqa: RUF012
        "scorers": ["random", "predicted-std", "epistemic-variance", "total-variance", "metaerr"],
        "baseline": "predicted-std",
        "headline": ["mean_loss", "aurc", "eaurc", "risk@50", "gaussian_nll", "coverage@90"],
    }

    _unread: Unread | None = None
    _trained_here = False
    _our_head = True
    """Whether one standardised tensor of twice the width is that of a model trained here."""
    _units_known = True

    @classmethod
    def suits(cls, keys: Collection[str]) -> bool:
        if "images" in keys:
            return "targets" in keys and "labels" not in keys
        return named_as_means(keys)

    def suits_values(self, keys: Collection[str], source: object) -> bool:
        """Tell by its values that a table such as `y_true`, `y_pred` holds no classes."""
        return may_be_means(keys) and is_continuous(
            self.open_predictions(source, "test", None), self
        )

    @property
    def rules(self) -> Sequence[Rule]:  # type: ignore[override]
        return (
            Rule("predictions", ("mean",), lambda mean: mean.squeeze(1)),
            Rule("meta_labels", ("mean", "labels"), self._errors),
            Rule("loss", ("meta_labels",), lambda errors: errors.mean(1)),
            Rule("residuals", ("mean", "std", "labels"), _residuals),
            Rule("moments", ("mean", "std"), self._moments),
            Rule("set_loss", ("sets", "labels"), _outside),
            Rule("set_size", ("sets",), lambda ends: self._comparable(ends.diff()[..., 0]).mean(1)),
        )

    def clean_labels(self, data: Data) -> Data:
        return without_void(data, self.void)

    def infer_options(
        self, data: Data, model: ModelFacts | None, size: tuple[int, int] | None
    ) -> None:
        for role, split in data.labelled.items():
            if not split.labels.is_floating_point():
                raise InputError(
                    f"regression needs numbers called `targets`, and {role} has classes"
                )
        known = next(
            data.splits[role] for role in ("train", "probe", "test") if role in data.splits
        )
        self._refuse_unread(data.splits["test"])
        targets = known.labels.reshape(len(known), -1)
        self._trained_here = model is not None and not model.supplied
        if model and model.supplied:
            self.require_scale(targets.shape[1])
            self._our_head = model.from_a_run
        spread = targets.std(0, correction=0)
        self.centre = self.centre or targets.mean(0).tolist()
        self.spread = self.spread or spread.where(spread > 0, 1).tolist()
        self.require_scale(targets.shape[1])
        self._units_known = self.standardised is not None
        if self.standardised is None:
            self.standardised = self._trained_here

    def loss_definition(self) -> dict[str, Any]:
        return {"spread": self.spread} if len(self.spread or ()) > 1 else {}

    def outputs(self, data: Data) -> int:
        return len(self.spread or [1]) * (1 + bool(self.variance and self.standardised))

    def objective(self, network: nn.Module) -> Objective:
        return Supervised(network, _Criterion(self))

    def reduce(self, output: Any) -> dict[str, Tensor]:
        if isinstance(output, Mapping) and {"samples", "moments"} <= output.keys():
            return dict(output)
        # What an uncertainty of no known form is, the targets will tell at the end of the pass.
        return self._fields(self._estimate(output, strict=self.output is not None))

    def primary(self, output: Any) -> Tensor:
        if isinstance(output, Mapping) and "moments" in output:
            return super().primary(output)
        return self._fields(self._estimate(output, strict=True))["moments"]

    def combine(self, samples: Tensor) -> dict[str, Tensor]:
        means, variances = samples.unbind(2)
        mean, variance = means.mean(1), variances.mean(1) + means.var(1, correction=0)
        centre, spread = self.scale(mean)
        std = spread * variance.clamp(min=LEAST_VARIANCE**2).sqrt()
        moments = torch.stack([mean, variance], 1)
        return {"moments": moments, "mean": centre + spread * mean, "std": std}

    def column_names(self) -> list[str]:
        chosen = ",".join(self.columns[role] for role in NAMES if role in self.columns)
        given = [Table.plain_name(name) for name in chosen.split(",") if name]
        stems = [name.rstrip("0123456789") or name for name in given]
        return [*given, *stems, *NAMES["targets"], *NAMES["mean"], *RARER_NAMES["mean"]]

    def open_predictions(self, source: object, role: str, known: Data | None) -> Table:
        table = super().open_predictions(source, role, known)
        return by_rows(table, self, labelled=Data.is_labelled(role) and known is None)

    def read_predictions(self, tables: Mapping[str, Table], known: Data | None) -> Data:
        data, self._unread = read_saved(tables, known, self)
        return data

    def read_inputs(
        self, table: Table, classes: Sequence[str], like: Mapping[str, Sequence[int]]
    ) -> tuple[Split, Sequence[str]]:
        return read_unlabelled(table, self, uncertain="std" in like), classes

    def excerpt(self, fields: Fields, *, labelled: bool) -> dict[str, Tensor]:
        if not labelled:
            return {}
        names = ("labels", "mean", "std", "stated", "unstated")
        on_host = {name: fields[name].cpu() for name in names if name in fields}
        return excerpt_of(Fields(on_host, (), torch.device("cpu")), self)

    def misreadings(self, excerpt: Excerpt) -> Iterable[Misreading]:
        if self._trained_here:
            return ()
        return misreadings_of(excerpt.fields, self, units_known=self._units_known)

    def against_chance(self, excerpt: Excerpt) -> tuple[Tensor, Tensor]:
        return against_median(excerpt.fields["targets"], excerpt.fields["mean"])

    def _refuse_unread(self, test: Split) -> None:
        """An uncertainty that serves as a column of scores is not lost."""
        scores = {Table.plain_name(name.removeprefix("column:")) for name in test.saved}
        if self._unread and scores.isdisjoint(map(Table.plain_name, self._unread.columns)):
            raise self._unread.refusal

    def _estimate(self, output: Any, *, strict: bool) -> Estimate:
        mean, values, form = self.in_order(estimate_in(output, self, len(self.spread or [1])))
        if form is None and self.standardised and self._our_head and isinstance(output, Tensor):
            form = "softplus"
        if strict and values is not None and not is_usable(values, form):
            raise DataError(
                f"the model returns {f'a {form} of 0 or less' if form else 'a second output'}; "
                f"say what it is with task.output, which takes {', '.join(FORMS)}"
            )
        return Estimate(mean, values, form)

    def _fields(self, estimate: Estimate) -> dict[str, Tensor]:
        fields = self.fields_of(estimate)
        std = fields.get("std", torch.zeros_like(fields["mean"]))
        return {"moments": self._moments(fields["mean"], std), **fields}

    def _moments(self, mean: Tensor, std: Tensor) -> Tensor:
        centre, spread = self.scale(mean)
        return torch.stack([(mean - centre) / spread, (std / spread).square()], 1)

    def _errors(self, mean: Tensor, labels: Tensor) -> Tensor:
        return self._comparable(_differences(mean, labels).abs())

    def _comparable(self, lengths: Tensor) -> Tensor:
        """Put several targets in units of their spreads."""
        return lengths if lengths.shape[1] == 1 else lengths / self.scale(lengths)[1]


def _differences(mean: Tensor, labels: Tensor) -> Tensor:
    """On MPS, which has no float64, the labels stay on the CPU."""
    return labels.reshape(mean.shape) - mean.to(labels.device)


def _outside(ends: Tensor, labels: Tensor) -> Tensor:
    """Return the share of targets outside their intervals, which are N x targets x 2."""
    below, above = _differences(ends[..., 0], labels) < 0, _differences(ends[..., 1], labels) > 0
    return (below | above).float().mean(1)


def _residuals(mean: Tensor, std: Tensor, labels: Tensor) -> Tensor:
    return _differences(mean, labels) / std.to(labels.device)


class _Criterion(nn.Module):
    """The Gaussian NLL, weighted by the standard deviation so that noisy regions still learn.

    Seitzer et al., "On the Pitfalls of Heteroscedastic Uncertainty Estimation with Probabilistic
    Neural Networks", 2022.
    """

    centre: Tensor
    spread: Tensor

    def __init__(self, task: Regression) -> None:
        super().__init__()
        self.task = task
        # As buffers they move to the device once, and not in every step.
        for name, values in zip(("centre", "spread"), task.scale(torch.empty(0)), strict=True):
            self.register_buffer(name, values, persistent=False)

    def forward(self, output: Any, labels: Tensor) -> Tensor:
        mean, values, form = self.task._estimate(output, strict=True)  # noqa: SLF001
        wanted = ((labels.reshape(mean.shape) - self.centre) / self.spread).to(mean)
        if values is None or form is None:
            return mse_loss(mean, wanted)
        std = TO_STD[form](values)
        misfit = ((mean - wanted) / std).square() / 2 + std.log()
        return (misfit * std.detach()).mean()


@hookimpl
def uqbench_tasks() -> list[type[Task]]:
    return [Regression]
