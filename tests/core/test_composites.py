"""Members, out-of-fold scores, grids and labels."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from support import Toy, run, scores
from uqbench import InputError, Scorer


class Memory(Scorer):
    """Scores 1 for an image that it was fitted on."""

    name = "memory"
    needs = frozenset({"inputs"})

    def fit(self, data):
        self.seen = data.gather("inputs").flatten(1)

    def score(self, batch):
        return (batch.inputs.flatten(1)[:, None] == self.seen).all(2).any(1).float()


def stacker(fitted_on, *members):
    class Stack(Scorer):
        name = "stack"
        fit_needs = frozenset({"members", "log_odds"})

        def fit(self, data):
            for batch in data:
                fitted_on.append((batch.log_odds, batch.members))

        def score(self, batch):
            return batch.members["sr"].score

    Stack.members = members
    return Stack


def test_members_are_scored_out_of_fold_and_in_row_order():
    fitted_on = []
    result = run(scorers=[stacker(fitted_on, "memory", "sr", "bald"), Memory])
    assert not result.failures
    assert sum(len(odds) for odds, _ in fitted_on) == 96
    for odds, members in fitted_on:
        assert not members["memory"].score.any()
        assert torch.equal(members["sr"].score, odds)


@pytest.mark.parametrize("grouped", [True, False])
def test_folds_keep_a_group_together(grouped):
    probe = Toy().splits["probe"]
    twins = replace(probe.take(torch.arange(96) // 2), ids=probe.ids)
    twins = replace(twins, groups=np.arange(96) // 2 if grouped else None)
    fitted_on = []
    run(dataset=Toy(probe=twins), scorers=[stacker(fitted_on, "memory", "sr"), Memory])
    assert any(members["memory"].score.any() for _, members in fitted_on) != grouped


def test_a_member_is_fitted_once_for_all_that_use_it():
    fits = []

    class Counted(Memory):
        def fit(self, data):
            fits.append(len(data))
            super().fit(data)

    class Echo(Scorer):
        name, members = "echo", ("memory",)

        def score(self, batch):
            return batch.members["memory"].score

    run(scorers=[Echo, Counted, "again"], scorer={"again": {"use": Echo}})
    assert fits == [96]


class Signed(Scorer):
    name = "signed"
    needs = frozenset({"log_odds"})
    sign: int = 0

    def score(self, batch):
        return self.sign * batch.log_odds


def test_a_grid_is_chosen_on_probe_and_never_on_test():
    test = Toy().splits["test"]
    reversed_test = Toy(test=replace(test, labels=(test.labels + 1) % 3))
    grid = {"signed": {"grid": {"sign": [-1, 1, 0]}}}
    result = run(dataset=reversed_test, scorers=[Signed], scorer=grid)
    assert "sign=1 chosen on probe" in result.leaderboard["note"][0]
    assert result.manifest["jobs"][0]["scorer_options"] == {"signed": {"sign": 1}}


def test_one_scorer_can_run_under_two_labels():
    result = run(scorers=["energy", "hot"], scorer={"hot": {"use": "energy", "temperature": 9}})
    assert (scores(result, "hot") > scores(result, "energy")).all()


def test_a_circle_of_members_is_refused():
    class Loop(Signed):
        name, members = "loop", ("loop",)

    with pytest.raises(InputError, match="member of itself"):
        run(scorers=[Loop])


def test_without_a_probe_split_a_fitted_scorer_is_skipped():
    result = run(dataset=Toy(probe=None), splits={"probe": 0}, scorers=[Memory, "sr"])
    assert result.skipped == {"memory": "needs a probe split to fit on"}
