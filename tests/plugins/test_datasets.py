from urllib.error import URLError

import pytest
import torch
import torchvision

import official_files
from uqbench import Dataset, InputError, Registry

FILES = {
    "cifar10": "cifar-10-batches-py",
    "cifar100": "cifar-100-python",
    "svhn": "test_32x32.mat",
    "mnist": "t10k-images-idx3-ubyte.gz.*MNIST.raw",
    "fashion-mnist": "train-labels-idx1-ubyte.gz.*FashionMNIST.raw",
}


@pytest.mark.parametrize("name", FILES)
def test_the_official_files_are_read_pixel_for_pixel(name, tmp_path, monkeypatch):
    written = official_files.write(name, tmp_path, monkeypatch)
    data = Registry().create(Dataset, name, {"download": False}).load(tmp_path)
    assert torch.equal(data.splits["test"].images.pixels, written.images.pixels)
    assert torch.equal(data.splits["test"].labels, written.labels)
    assert len(data.classes) == (100 if name == "cifar100" else 10)


@pytest.mark.parametrize(("name", "files"), FILES.items())
def test_a_failed_download_says_which_files_to_put_where(name, files, tmp_path, monkeypatch):
    def offline(self):
        raise URLError("no network")

    dataset = Registry().create(Dataset, name)
    monkeypatch.setattr(getattr(torchvision.datasets, dataset.loader), "download", offline)
    with pytest.raises(InputError, match=f"no network.*by hand.*{files}") as caught:
        dataset.load(tmp_path)
    assert str(tmp_path) in str(caught.value)
