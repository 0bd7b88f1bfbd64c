from pathlib import PureWindowsPath

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import uqbench
from support import QUICK, WHOLE_TEST, cli, value, write_folders


@pytest.fixture
def truth(tmp_path):
    """A black box that is wrong exactly on the images that have been darkened."""
    write_folders(tmp_path / "set", test=240)
    rows = []
    for index, path in enumerate(sorted(tmp_path.glob("set/test/*/*"))):
        wrong = index % 4 == 0
        if wrong:
            Image.open(path).point(lambda level: level // 2).save(path)
        rows.append((path, "abc"[("abc".index(path.parent.name) + wrong) % 3]))
    return pd.DataFrame(rows, columns=["file", "prediction"]).sample(frac=1, random_state=0)


def run(predictions, **settings):
    usual = {"scorers": ["random"], "splits": WHOLE_TEST}
    return uqbench.run(dataset="set", predictions=predictions, **usual | settings)


def test_metaerr_learns_from_images_and_predicted_labels_alone(truth, tmp_path):
    truth.to_csv("vendor.csv", index=False)
    recipe = [
        f"--set=scorer.metaerr.training.{key}={v}" for key, v in (QUICK | {"epochs": 30}).items()
    ]
    done = cli("run", "--dataset", "set", "--predictions", "vendor.csv", *recipe, "--out", "out")
    assert done.exit_code == 0
    assert "Held out of the 240 test samples: probe (20%) and calibration (10%)" in done.stderr
    board = pd.read_csv(tmp_path / "out/leaderboard.csv").dropna(subset="rank")
    assert list(board["scorer"]) == ["metaerr", "random"]
    assert board["failure_auroc"][0] > 0.95
    assert set(board["model"]) == {"vendor"}


@pytest.mark.parametrize(
    "spell",
    [
        lambda path: path.name,
        lambda path: path.stem,
        lambda path: f"./{path.parent.name}/{path.name}",
        lambda path: str(PureWindowsPath("C:/data", path.parent.name, path.name)),
    ],
)
def test_rows_join_by_file_name_however_it_is_written(truth, spell):
    assert value(run(truth.assign(file=truth["file"].map(spell))), "accuracy") == 0.75


def test_predictions_may_be_names_numbers_or_probabilities(truth):
    numbers = truth["prediction"].map("abc".index)
    probs = {f"prob_{i}": np.where(numbers == i, 0.8, 0.1) for i in range(3)}
    for frame in (
        truth.assign(prediction=truth["prediction"].str.upper()),
        truth.assign(prediction=numbers),
        truth.rename(columns={"prediction": "label"}),
        truth[["file"]].assign(**probs),
    ):
        assert value(run(frame), "accuracy") == 0.75
    mapped = truth.assign(prediction=numbers.map({0: 5, 1: 0, 2: 9}))
    assert value(run(mapped, class_map={"a": 5, "b": 0, "c": 9}), "accuracy") == 0.75


def test_a_class_that_no_folder_has_is_simply_wrong(truth):
    frame = truth.sort_index()
    frame.loc[[1, 2, 3], "prediction"] = "zebra"
    result = run(frame)
    assert value(result, "accuracy") == pytest.approx(0.75 - 3 / 240)
    assert result.manifest["notes"][0].endswith("count as wrong: zebra.")


def test_a_confidence_column_brings_in_softmax_response(truth):
    result = run(truth.assign(confidence=0.75), scorers=["sr"])
    assert value(result, "ece", "sr") == pytest.approx(0, abs=1e-9)


def test_missing_repeated_and_ambiguous_rows_are_refused(truth, tmp_path):
    with pytest.raises(uqbench.InputError, match="no prediction for 2 of the images"):
        run(truth[2:])
    with pytest.raises(uqbench.InputError, match="a second row for"):
        run(pd.concat([truth, truth[:1]], ignore_index=True))
    first = min(tmp_path.glob("set/test/a/*"))
    (tmp_path / "set/test/b" / first.name).write_bytes(first.read_bytes())
    with pytest.raises(uqbench.InputError, match="could be .* give more of its path"):
        run(truth.assign(file=[path.name for path in truth["file"]]))


def test_a_column_of_true_labels_is_never_taken_for_the_predictions(truth):
    true = truth.assign(label=[path.parent.name for path in truth["file"]])
    for frame in (true.drop(columns="prediction"), true.rename(columns={"prediction": "vendor"})):
        with pytest.raises(uqbench.InputError, match="no logits, probabilities or predicted"):
            run(frame)


def test_rows_of_another_split_are_not_joined(truth):
    others = truth.assign(
        file=[str(p).replace("/test/", "/train/") for p in truth["file"]], prediction="a"
    )
    settings = {"dataset": "set/test", "scorers": ["random"], "splits": WHOLE_TEST}
    with pytest.raises(uqbench.InputError, match="no prediction for 240"):
        uqbench.run(predictions=others, **settings)
    both = pd.concat([others, truth], ignore_index=True)
    assert value(uqbench.run(predictions=both, **settings), "accuracy") == 0.75
