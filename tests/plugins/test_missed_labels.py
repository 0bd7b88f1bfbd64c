import numpy as np
import pytest

from support import value
from taggers import NAMES, evaluate, missed_by_gates, missed_by_sets, tagged
from uqbench import Gate

CASES = [{"count": 400}, {"count": 400, "step": 1.0}, {"count": 2000, "group": 5}]


def rare(count, seed):
    """Four of five images have no label, and the model is sure of that."""
    data, empty = tagged(count, seed), np.arange(count)[:, None] % 5 > 0
    return {"logits": data["logits"] - 20 * empty, "labels": data["labels"] * ~empty}


@pytest.mark.parametrize("case", CASES)
def test_sets_miss_their_share_of_labels_on_average(case):
    assert 0.05 < missed_by_sets("label-crc", 60, **case)[:, 0].mean() < 0.107
    assert missed_by_sets("label-crc-by-label", 60, **case)[:, 1:].mean(0).max() < 0.115


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_gate_seldom_misses_more_than_its_limit(case):
    missed, deferred = missed_by_gates(40, **case).T
    assert (missed > 0.1).mean() <= 0.05
    assert deferred.mean() < 0.8


def test_images_without_labels_dilute_neither_bound():
    test, names = rare(5000, 0), {"classes": NAMES}
    sets = ["label-crc", "label-crc-by-label"]
    result = evaluate(test | names, calibration=rare(5000, 1), sets=sets, out="out", resamples=100)
    assert not result.failures
    row = result.tables["sets"].set_index("scorer").loc["label-crc"]
    assert 0.85 < row["set_coverage_low"] < row["set_coverage"] < row["set_coverage_high"] < 0.95
    assert not row["falls_short"]
    assert value(result, "missed_labels") > 0.2

    Gate.fit("out", "label-margin", miss_rate=0.1, sets="label-crc").save("gate")
    rows, some = Gate.load("gate").apply({"logits": test["logits"]}), test["labels"].any(1)

    def missed(column):
        said = np.array([np.isin(NAMES, labels) for labels in rows[column]])
        return (test["labels"] * ~said).sum(1)[some] / test["labels"].sum(1)[some]

    assert 0.04 < np.mean(missed("prediction") * (rows["decision"] == "accept")[some]) < 0.1
    assert missed("set").mean() == pytest.approx(1 - row["set_coverage"])
