"""The hooks a plugin module may implement. Each returns plugin classes."""

# mypy: disable-error-code=empty-body

from collections.abc import Iterable

import pluggy

from uqbench.data.dataset import Dataset
from uqbench.kinds.gate_method import GateMethod
from uqbench.kinds.learner import Learner
from uqbench.kinds.metric import Metric
from uqbench.kinds.model import Model
from uqbench.kinds.sampler import Sampler
from uqbench.kinds.scorer import Scorer
from uqbench.kinds.set_method import SetMethod
from uqbench.kinds.shift import Shift
from uqbench.kinds.task import Task
from uqbench.kinds.writer import ReportSection, Writer

PROJECT = "uqbench"

hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def uqbench_scorers() -> Iterable[type[Scorer]]:
    """Offer ways to rank predictions by trust."""


@hookspec
def uqbench_set_methods() -> Iterable[type[SetMethod]]:
    """Offer ways to predict a set that holds the truth with a stated probability."""


@hookspec
def uqbench_datasets() -> Iterable[type[Dataset]]:
    """Offer labelled data."""


@hookspec
def uqbench_metrics() -> Iterable[type[Metric]]:
    """Offer numbers that judge a model or a scorer."""


@hookspec
def uqbench_models() -> Iterable[type[Model]]:
    """Offer networks, for use as base models and as meta-models."""


@hookspec
def uqbench_samplers() -> Iterable[type[Sampler]]:
    """Offer ways to draw several predictions from one network."""


@hookspec
def uqbench_shifts() -> Iterable[type[Shift]]:
    """Offer changes to the test images that keep their labels."""


@hookspec
def uqbench_tasks() -> Iterable[type[Task]]:
    """Offer kinds of prediction problem."""


@hookspec
def uqbench_learners() -> Iterable[type[Learner]]:
    """Offer semi-supervised methods."""


@hookspec
def uqbench_gate_methods() -> Iterable[type[GateMethod]]:
    """Offer ways to set a gate's thresholds."""


@hookspec
def uqbench_report_sections() -> Iterable[type[ReportSection]]:
    """Offer text, tables and figures for the report."""


@hookspec
def uqbench_writers() -> Iterable[type[Writer]]:
    """Offer files for the folder of results."""
