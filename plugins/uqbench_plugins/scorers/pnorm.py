"""MaxLogit-pNorm."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt
from torch import Tensor

from uqbench import Batch, FitData, Scorer, hookimpl, precise

from ._tuning import least_aurc

_ORDERS = range(11)


class PNorm(Scorer):
    """How far the predicted class stands out, whatever the overall scale of the logits.

    The largest centred logit over the p-norm of all: max(z - mean z) / ||z - mean z||_p.
    As in the authors' code, p = 0 divides by nothing. Unless it is given, p is the one in 0 to 10
    with the least AURC on probe, with softmax response as the fallback.
    Cattelan and Silva, "How to Fix a Broken Confidence Estimator", 2024.
    """

    name = "pnorm"
    citation = "Cattelan and Silva 2024, arXiv:2305.15508"
    needs = frozenset({"logits", "log_odds"})
    fit_needs = frozenset({"loss"})

    p: NonNegativeInt | Literal["sr"] | None = None

    @property
    def fits(self) -> bool:
        return self.p is None

    def fit(self, data: FitData) -> None:
        orders: list[Any] = ["sr", *_ORDERS]
        scores = torch.cat(
            [torch.stack([_score(batch, p).cpu() for p in orders]) for batch in data], 1
        )
        self.p = least_aurc(orders, scores, data.gather("loss"))
        data.notes.append(f"p={self.p} chosen on probe")

    def score(self, batch: Batch) -> Tensor:
        return _score(batch, self.p)

    def state_dict(self) -> dict[str, Any]:
        return {"p": self.p}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.p = state["p"]


def _score(batch: Batch, p: int | str | None) -> Tensor:
    if not isinstance(p, int):
        return batch.log_odds
    logits = precise(batch.logits)
    # A class that is ruled out, with a logit of -inf, takes no part.
    logits = logits.where(logits.isfinite(), torch.nan)
    centred = (logits - logits.nanmean(1, keepdim=True)).nan_to_num(0)
    if p == 0:
        return centred.amax(1)
    norm: Tensor = torch.linalg.vector_norm(centred, p, dim=1)
    return centred.amax(1) / norm.clamp(min=1e-300)


@hookimpl
def uqbench_scorers() -> list[type[Scorer]]:
    return [PNorm]
