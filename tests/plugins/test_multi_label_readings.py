import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

import uqbench
from advice import following_advice
from support import WHOLE_TEST, Tiny, run, saved, value
from taggers import NAMES, evaluate, frame, losses, reader, sigmoid, tagged, write_images
from uqbench import InputError

DATA = tagged()
LOGITS, TRUE, PROBS = DATA["logits"], DATA["labels"], sigmoid(DATA["logits"])
LISTS = [[name for name, one in zip(NAMES, row, strict=True) if one] for row in TRUE]
SINGLE = saved(classes=5)
ONE_HOT = np.eye(5)[SINGLE["labels"]]
SOFTMAX = torch.tensor(SINGLE["logits"]).softmax(1).numpy()


def loss_of(logits=LOGITS, true=TRUE):
    wrong, both = ((logits >= 0) != true).sum(1), (logits >= 0).sum(1) + true.sum(1)
    return wrong / both.clip(1)


def listed(cells):
    return frame(DATA, labels="").assign(labels=list(cells))


def supplied(dataset, *overrides, **settings):
    usual = {"model": reader(), "splits": WHOLE_TEST, "scorers": ["label-margin"]}
    return run({"task": "multi-label"}, *overrides, dataset=dataset, **usual | settings)


@pytest.mark.parametrize(
    "source",
    [
        {"probs": PROBS, "labels": TRUE.astype(bool)},
        {"y_pred": PROBS, "y_true": TRUE.astype(float)},
        {"y_pred": LOGITS > 0, "y_true": TRUE},
        {"logits": LOGITS, "predictions": LOGITS > 0, "labels": TRUE},
        {"probs": PROBS, "labels": pd.DataFrame(TRUE, columns=NAMES)},
        {"logits": LOGITS, "labels": [" ".join(map(str, np.flatnonzero(row))) for row in TRUE]},
    ],
)
def test_arrays_are_read(source):
    np.testing.assert_allclose(losses(evaluate(source)), loss_of())


@pytest.mark.parametrize(
    "table",
    [
        frame(DATA),
        frame(DATA, "{}_prob", "{}_true"),
        frame(DATA, "score_{}", "gt_{}"),
        frame(DATA, "pred_{}", "{}"),
        frame(DATA | {"labels": TRUE == 1}, labels="true_{}"),
        listed(map("|".join, LISTS)),
        listed(map(" ".join, LISTS)),
        listed(map(str, LISTS)),
    ],
)
def test_tables_are_read_by_name(table):
    table.to_csv("saved.csv", index=False)
    result = evaluate("saved.csv")
    assert result.manifest["classes"] == NAMES
    np.testing.assert_allclose(losses(result), loss_of())


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (DATA | {"logits": PROBS}, "logits are probabilities"),
        ({"probs": LOGITS, "labels": TRUE}, "these are logits"),
        (DATA | {"logits": -LOGITS}, "absence"),
        (DATA | {"logits": LOGITS[:, [1, 2, 3, 4, 0]]}, "another order"),
        (DATA | {"logits": LOGITS[:, [0, 3, 2, 1, 4]]}, "another order"),
        (DATA | {"logits": LOGITS[:, np.argsort(NAMES)], "classes": NAMES}, "another order"),
        (DATA | {"labels": 2 * TRUE - 1}, "-1 means absent"),
        (DATA | {"labels": 0.05 + 0.9 * TRUE}, "labels are soft"),
    ],
)
def test_another_convention_is_refused_and_the_advice_mends_it(source, cause):
    result, (refusal,) = following_advice(evaluate, source)
    assert cause in refusal
    np.testing.assert_allclose(losses(result), loss_of())


def test_two_swapped_labels_show_among_forty():
    data = tagged(2000, classes=40)
    source = data | {"logits": data["logits"][:, [1, 0, *range(2, 40)]]}
    result, (_,) = following_advice(evaluate, source)
    np.testing.assert_allclose(losses(result), loss_of(data["logits"], data["labels"]))


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_guesses_is_not_refused_but_gets_a_caution(seed):
    result = evaluate(tagged(seed=seed) | {"labels": tagged(seed=seed + 9)["labels"]})
    assert "near chance" in " ".join(result.manifest["notes"])


@pytest.mark.parametrize("mark", [-1, np.nan, 255])
def test_unknown_labels_count_for_nothing(mark):
    unknown = np.random.default_rng(5).random(TRUE.shape) < 0.2
    unknown[0], unknown[1:, 0] = True, False
    result, (_,) = following_advice(evaluate, DATA | {"labels": np.where(unknown, mark, TRUE)})
    expected = loss_of(np.where(unknown, -1, LOGITS), TRUE * ~unknown)[1:]
    np.testing.assert_allclose(losses(result), expected)


def test_a_file_whose_decisions_show_other_thresholds_is_refused():
    said = PROBS >= [0.5, 0.2, 0.5, 0.8, 0.5]
    result, (refusal,) = following_advice(evaluate, DATA | {"predictions": said})
    assert "other thresholds" in refusal
    assert value(result, "hamming_loss") == pytest.approx(np.mean(said != TRUE))


@pytest.mark.parametrize(
    "source",
    [
        SINGLE,
        SINGLE | {"labels": ONE_HOT},
        {"probs": SOFTMAX, "labels": ONE_HOT},
    ],
)
def test_single_label_data_is_not_taken_for_multi_label(source):
    with pytest.raises(InputError, match="single-label data.*task.name=classification"):
        evaluate(source)
    assert len(losses(evaluate(source, task={"exclusive": False}))) == 600
    result, _ = following_advice(evaluate, source, scorers=["sr"])
    assert value(result, "accuracy") > 0.5


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SINGLE | {"labels": SOFTMAX}, "soft labels of one class"),
        ({"probs": SOFTMAX[:400], "labels": TRUE}, "a softmax"),
        ({"logits": SOFTMAX[:400], "labels": TRUE}, "a softmax"),
        ({"logits": np.log(SOFTMAX[:400]), "labels": TRUE}, "a softmax"),
        ({"probs": PROBS[:, 0], "labels": TRUE[:, 0]}, "one class per sample"),
        ({"probs": 100 * PROBS, "labels": TRUE}, "divide percentages"),
        (DATA | {"logits": LOGITS.T}, "transpose"),
        (DATA | {"logits": LOGITS[:, :4]}, "not one for each of 5 labels"),
        (DATA | {"labels": LOGITS.argsort(1)}, "Lists of class numbers"),
        (DATA | {"logits": np.where(TRUE, np.nan, LOGITS)}, "row 0: logits is nan"),
        (DATA | {"predictions": 1 - TRUE}, "no threshold on its outputs"),
        (frame(DATA).drop(columns="label_tv"), "no label column for 'tv'"),
        (frame(DATA).drop(columns="prob_tv"), "no output for label_tv"),
        (frame(DATA).assign(label_tv="maybe"), "row 0: label_tv is 'maybe'"),
        (frame(DATA, labels=""), "no true labels"),
        (listed("|".join(one) or "No Finding" for one in LISTS), "'No Finding', which is not"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(source, message):
    with pytest.raises(InputError, match=message):
        evaluate(source)


@pytest.mark.parametrize(
    "source", [DATA, {"probs": PROBS, "labels": TRUE}, DATA | {"labels": PROBS}, frame(DATA)]
)
def test_multi_label_data_is_not_taken_for_single_label(source):
    with pytest.raises(InputError, match="--task multi-label"):
        uqbench.evaluate(source)


def test_splits_with_their_classes_in_different_orders_are_not_mixed_up():
    back = {key: values[:, ::-1] for key, values in tagged(seed=1).items()}
    with pytest.raises(InputError, match="in another order"):
        evaluate(DATA | {"classes": NAMES}, calibration=back | {"classes": NAMES[::-1]})
    test = DATA | {"logits": pd.DataFrame(LOGITS, columns=NAMES)}
    named = back | {"logits": pd.DataFrame(back["logits"], columns=NAMES[::-1])}
    rows = evaluate(test, calibration=named).samples.query("split == 'calibration'")
    np.testing.assert_allclose(rows["loss"], loss_of(back["logits"], back["labels"]))


def test_some_labels_can_be_chosen():
    expected = loss_of(LOGITS[:, [1, 3]], TRUE[:, [1, 3]])
    for source, classes in [
        (frame(DATA), ["tv", "cat"]),
        (DATA | {"classes": NAMES}, ["", "cat", "", "tv", ""]),
    ]:
        np.testing.assert_allclose(losses(evaluate(source, task={"classes": classes})), expected)


@pytest.mark.parametrize(
    ("model", "cause"),
    [(reader(nn.Sigmoid()), "probabilities"), (reader(order=[4, 3, 2, 1, 0]), "another order")],
)
def test_a_model_of_another_convention_is_refused_and_the_advice_mends_it(model, cause):
    _, data = write_images()
    result, (refusal,) = following_advice(supplied, "tags.npz", model=model)
    assert cause in refusal
    np.testing.assert_allclose(losses(result), loss_of(data["logits"], data["labels"]))


def test_a_models_own_names_order_its_outputs():
    class Named(Tiny):
        supplied = True

        def usual_preprocessing(self, shape):
            return {}

        def build(self, shape, outputs):
            return reader(order=[9, 4, 3, 2, 1, 0])

        def class_names(self):
            return ["cow", *map(str.title, NAMES[::-1])]

    _, data = write_images()
    result = supplied("tags.npz", model=Named())
    np.testing.assert_allclose(losses(result), loss_of(data["logits"], data["labels"]))


def test_images_are_refused_where_the_task_does_not_fit():
    write_images()
    for settings, message in [
        ({"model": reader(nn.Softmax(1))}, "a softmax"),
        ({"model": reader(order=range(6))}, "6 outputs but the data 5 labels"),
        ({"ood": ["classes:cat"]}, "only where each image has one"),
    ]:
        with pytest.raises(InputError, match=message):
            supplied("tags.npz", **settings)
    write_images(count=600, labels=ONE_HOT)
    with pytest.raises(InputError, match="single-label data"):
        supplied("tags.npz")


def write_files(folder, count=60):
    images, data = write_images(count=count)
    folder.mkdir()
    files = [f"{number:02}.png" for number in range(count)]
    for name, pixels in zip(files, images, strict=True):
        Image.fromarray((255 * pixels[0]).round().astype("uint8")).save(folder / name)
    return files, data


@pytest.mark.slow
def test_every_kind_of_dataset_gives_the_same_labels(tmp_path):
    files, data = write_files(tmp_path / "photos")
    true = data["labels"]
    table = pd.DataFrame(true, columns=NAMES).assign(file=files)
    table["tags"] = ["|".join(np.array(NAMES)[row == 1]) for row in true]
    table[::-1].to_csv("photos/images.csv", index=False)
    coco = {
        "images": [{"id": n, "file_name": f, "width": 8, "height": 8} for n, f in enumerate(files)],
        "categories": [{"id": 2 * k + 1, "name": name} for k, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": n, "category_id": 2 * k + 1, "bbox": [0, 0, 2, 2]}
            for n, k in 2 * np.argwhere(true).tolist()
        ],
    }
    (tmp_path / "photos/boxes.json").write_text(json.dumps(coco))
    listing = {"name": "image-table", "path": "photos"}
    for dataset in [
        listing | {"label_columns": NAMES},
        listing | {"label_columns": ["tags"]},
        "photos/boxes.json",
        TensorDataset(torch.tensor(np.load("tags.npz")["images"]), torch.tensor(true)),
    ]:
        result = supplied(dataset, {"task": {"classes": NAMES}}, out="out", overwrite=True)
        assert list(pd.read_csv("out/labels.csv")["present"]) == list(true.sum(0))
        assert value(result, "mean_loss") == pytest.approx(
            loss_of(data["logits"], true).mean(), abs=0.02
        )


def test_a_black_box_is_joined_to_its_images_by_name(tmp_path):
    files, data = write_files(tmp_path / "photos")
    pd.DataFrame(data["labels"], columns=NAMES).assign(file=files).to_csv("photos/images.csv")
    frame(data, labels="").assign(file=files).iloc[::-1, ::-1].to_csv("vendor.csv", index=False)
    dataset = {"name": "image-table", "path": "photos", "label_columns": NAMES}
    result = uqbench.run(
        dataset=dataset, predictions="vendor.csv", splits=WHOLE_TEST, scorers=["label-margin"]
    )
    np.testing.assert_allclose(losses(result), loss_of(data["logits"], data["labels"]))
