"""One .npz with all the splits, as MedMNIST publishes them."""

from pathlib import Path

import numpy as np
import pytest

from support import matched_filter, run
from uqbench import Dataset, InputError, Registry
from uqbench_plugins.datasets.files import Files

SIZES = {"train": 40, "val": 12, "test": 16}


def write(shape=(8, 8), columns=1, path="med.npz", **changes):
    rng, arrays = np.random.default_rng(0), {}
    for name, count in SIZES.items():
        arrays[f"{name}_images"] = rng.integers(256, size=(count, *shape), dtype=np.uint8)
        arrays[f"{name}_labels"] = rng.integers(2, size=(count, columns), dtype=np.uint8)
    np.savez_compressed(path, **{k: v for k, v in (arrays | changes).items() if v is not None})
    return arrays


def load():
    return Registry().create(Dataset, "med.npz").load(Path())


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)], ids=["grey", "colour"])
def test_each_split_has_its_own_pixels_and_labels(shape):
    arrays = write(shape, classes=["normal", "ill"])
    data = load()
    assert list(data.classes) == ["normal", "ill"]
    for role, name in {"train": "train", "probe": "val", "test": "test"}.items():
        pixels = data.splits[role].images.pixels.permute(0, 2, 3, 1).squeeze(3)
        np.testing.assert_array_equal(pixels, arrays[f"{name}_images"])
        np.testing.assert_array_equal(data.splits[role].labels, arrays[f"{name}_labels"][:, 0])


def test_a_run_trains_on_it_and_takes_the_test_images_of_another_as_ood():
    write(), write((6, 6, 3), columns=14, path="chest.npz")
    result = run(dataset="med.npz", ood="chest.npz", scorers=["temperature"])
    counts = {role: split["samples"] for role, split in result.manifest["splits"].items()}
    assert counts == {"train": 36, "probe": 12, "calibration": 4, "test": 16, "ood:chest": 16}
    assert not result.failures


def test_a_gate_reads_its_test_images():
    expected = write()["test_images"]
    np.testing.assert_array_equal(
        Files.read_inputs("med.npz").readable.images.pixels[:, 0], expected
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"shape": (8, 8, 8)}, "3D volumes of 8 x 8 x 8"),
        ({"val_labels": None}, "val split of .*med.npz has no column named labels"),
        ({"val_images": None}, "val split of .*med.npz has no column 'images'"),
        ({"val_labels": np.zeros((5, 1))}, "val split .* has 12 images and labels of shape"),
        ({"val_labels": np.array([{}] * 12)}, "val_labels holds pickled objects"),
        ({"probe_images": np.zeros((3, 8, 8))}, "both probe and val"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(settings, message):
    write(**settings)
    with pytest.raises(InputError, match=message):
        load()


def test_chestmnist_is_refused_as_single_label_and_runs_as_multi_label():
    write(columns=14)
    with pytest.raises(InputError, match=r"marks \d+ of the 14 classes.* add --task multi-label"):
        run(dataset="med.npz")
    result = run(dataset="med.npz", task="multi-label", scorers=["label-margin"])
    assert len(result.manifest["classes"]) == 14


def test_volumes_are_no_ood_set_either():
    write((8, 8, 8))
    with pytest.raises(InputError, match="3D volumes"):
        run(model=matched_filter(), ood="med.npz", scorers=["sr"])
