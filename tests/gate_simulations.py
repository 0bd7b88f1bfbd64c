"""Gaussian classes, for which the true rates of any gate, and the best gate, are known."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import ndtr

from uqbench import InputError, Registry
from uqbench.gate.choosing import find_method, solve
from uqbench.gate.terms import Terms

registry = cache(Registry)
CLASSES = ["ok", "defect"]


def fit(table, classes=CLASSES, probe=None, *, risk=None, class_risk=None, miss=None, cost=None):
    """Set thresholds on the column `score:s`, as `gate fit` does."""
    terms = Terms.of(risk, 0.95, class_risk, miss, cost, None)
    request = terms.request(table, probe, "s", classes)
    return solve(find_method(registry(), None, request.kinds), request, "s")


@dataclass
class Parts:
    """Good parts measure N(0, 1), and defects N(apart, 1). The score is the distance from `cut`."""

    count: int = 10_000
    share: float = 0.1
    apart: float = 2.5
    cut: float = 1.25
    step: float = 0
    """Scores are rounded down to multiples of this."""
    group: int = 1
    """The parts of a group have one class, and share 80% of their variance."""

    def draw(self, rng):
        units, shared = np.arange(self.count) // self.group, 0.8 * (self.group > 1)
        labels = (rng.permutation(units[-1] + 1) < self.share * (units[-1] + 1))[units].astype(int)
        noise = rng.normal(size=(2, self.count))
        x = self.apart * labels + shared**0.5 * noise[0, units] + (1 - shared) ** 0.5 * noise[1]
        score, predictions = abs(x - self.cut), (x > self.cut).astype(int)
        columns = {
            "labels": labels,
            "predictions": predictions,
            "loss": 1.0 * (labels != predictions),
        }
        score = score // self.step * self.step if self.step else score
        return pd.DataFrame(columns | {"score:s": score, "group": units if shared else None})

    def truth(self, for_ok, for_defect):
        """Return the true rates under the thresholds of the two predicted classes."""
        low, high = (np.maximum(t, 0) for t in (for_ok, for_defect))
        if self.step:
            low, high = (np.ceil(t / self.step) * self.step for t in (low, high))
        low, high = self.cut - low, self.cut + high
        found = {"ok": ndtr(-high), "defect": ndtr(low - self.apart)}
        right = (1 - self.share) * ndtr(low) + self.share * ndtr(self.apart - high)
        wrong = (1 - self.share) * found["ok"] + self.share * found["defect"]
        return found | {
            "risk": wrong / np.maximum(right + wrong, 1e-300),
            "deferred": 1 - right - wrong,
        }

    def judge(self, rates, risk=None, miss=None, cost=None):
        """Tell whether the limits hold, and what is paid. Without costs, that is the deferred."""
        limits = (miss or {}) | ({"risk": risk} if risk else {})
        holds = np.all(np.broadcast_arrays(True, *(rates[k] <= v for k, v in limits.items())), 0)
        cost, sizes = cost or {"defer": 1}, {"ok": 1 - self.share, "defect": self.share}
        errors = sum(cost.get(name, 0) * size * rates[name] for name, size in sizes.items())
        return holds, cost["defer"] * rates["deferred"] + errors

    def oracle(self, **terms):
        """Return the least that any pair of thresholds within the limits pays."""
        axis = np.linspace(0, 6, 1201)
        holds, paid = self.judge(self.truth(axis[:, None], axis), **terms)
        return np.where(holds, paid, np.inf).min()

    def trials(self, count, seed=0, **terms):
        """Fit so many gates. One that is refused defers everything."""
        rng, rows = np.random.default_rng(seed), []
        for _ in range(count):
            try:
                thresholds, refused = fit(self.draw(rng), **terms).by_class.values(), False
            except InputError:
                thresholds, refused = (np.inf, np.inf), True
            holds, paid = self.judge(self.truth(*thresholds), **terms)
            rows.append({"broken": not holds, "paid": paid, "refused": refused})
        return pd.DataFrame(rows).mean()


def several(rng, count):
    """Five classes of unequal size, of which only the first two are easily confused."""
    centres = np.diag([1.6, 1.6, 4, 4, 4])
    labels = rng.choice(5, count, p=[0.1, 0.1, 0.2, 0.3, 0.3])
    x = centres[labels] + rng.normal(size=(count, 5))
    logits = x @ centres - (centres**2).sum(1) / 2
    *_, second, first = np.sort(logits).T
    predictions = logits.argmax(1)
    columns = {"labels": labels, "predictions": predictions, "loss": 1.0 * (labels != predictions)}
    return pd.DataFrame(columns | {"score:s": first - second, "group": None})
