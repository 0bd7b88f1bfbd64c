import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset, random_split
from torchvision import datasets, transforms

from support import WHOLE_TEST, blobs, matched_filter, run, scores, value, write_folders
from uqbench import Dataset, InputError, Preprocessing, Registry
from uqbench.data.preprocessing import Preprocess

CPU = torch.device("cpu")


def load(spec, **options):
    return Registry().create(Dataset, spec, options).load(Path())


def pixels(split, frame=None):
    images = split.images.framed(frame) if frame else split.images
    return torch.cat(list(images.batches(split.rows(), 3, CPU)))


def supplied(dataset, model=None, **settings):
    model = matched_filter() if model is None else model
    return run(dataset=dataset, model=model, splits=WHOLE_TEST, scorers=["sr"], **settings)


def test_a_torch_dataset_may_have_one_hot_labels():
    images, labels = torch.rand(6, 1, 4, 4), torch.tensor([2, 0, 1, 1, 0, 2])
    one_hot = torch.eye(3)[labels]
    assert load(TensorDataset(images, one_hot)).splits["all"].labels.equal(labels)
    with pytest.raises(InputError, match="marks 2 of the 3 classes"):
        run(dataset=TensorDataset(images, 1 - one_hot))


def test_folders_npz_and_torch_datasets_give_the_same_scores(tmp_path):
    split = write_folders(tmp_path / "set", test=40)["test"]
    images, labels = split.images.pixels, split.labels
    np.savez("nhw.npz", images=images[:, 0], labels=labels)
    np.savez("nhwc.npz", images=images.permute(0, 2, 3, 1).long(), labels=labels[:, None])
    np.savez("nchw.npz", images=images / 255, labels=np.array(list("abc"))[labels])

    class Stream(IterableDataset):
        def __iter__(self):
            return ({"image": i.numpy(), "label": y} for i, y in zip(images, labels, strict=True))

    grey = {"loader": Image.open}
    sources = ["set", tmp_path / "set/test", "nhw.npz", "nhwc.npz", "nchw.npz", Stream()]
    sources += [
        TensorDataset(images / 255, labels),
        {"test": datasets.ImageFolder("set/test", **grey)},
    ]
    with torch.no_grad():
        logits = matched_filter().eval()(images / 255)
    for source in sources:
        result = supplied(source)
        assert value(result, "accuracy") == pytest.approx(
            (logits.argmax(1) == labels).float().mean()
        )
        found = np.sort(result.samples["probability:sr"])
        np.testing.assert_allclose(found, logits.softmax(1).amax(1).sort().values, atol=1e-4)


def test_a_model_trains_from_folders_and_val_is_the_probe(tmp_path):
    write_folders(tmp_path / "set", train=200, Val=50, test=60)
    result = run(dataset="set")
    sizes = {role: split["samples"] for role, split in result.manifest["splits"].items()}
    assert sizes == {"train": 180, "probe": 50, "calibration": 20, "test": 60}
    assert value(result, "accuracy") > 0.55
    assert result.leaderboard["aurc"].notna().all()


def test_a_folder_of_npz_files(tmp_path):
    for role, split in {"train": blobs(9), "test": blobs(5, 1)}.items():
        np.savez(
            tmp_path / role, images=split.images.pixels, labels=split.labels, groups=split.labels
        )
    assert list(load(tmp_path).splits["test"].groups) == list(map(str, blobs(5, 1).labels.tolist()))


def test_a_class_keeps_its_index_where_a_split_lacks_another(tmp_path):
    write_folders(tmp_path / "set", train=30, test=30)
    shutil.rmtree(tmp_path / "set/test/b")
    folders = {role: datasets.ImageFolder(f"set/{role}") for role in ("train", "test")}
    for data in (load("set"), load(folders)):
        assert list(data.classes) == ["a", "b", "c"]
        assert set(data.splits["test"].labels.tolist()) == {0, 2}


def test_names_that_sort_two_ways_need_a_class_map(tmp_path):
    write_folders(tmp_path / "set", classes=("2", "10", "11"), train=40, test=60)
    with pytest.raises(InputError, match="timm sorts the class '2' before '10'.*--class-map"):
        supplied("set")
    result = supplied("set", class_map="timm")
    assert value(result, "accuracy") > 0.7
    assert result.manifest["class_map"] == {"2": 0, "10": 1, "11": 2}
    wrong = supplied("set", class_map="torchvision")
    assert value(wrong, "accuracy") < 0.4
    assert not run(dataset="set", scorers=["sr"]).failures


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("map.json", json.dumps({"z": 0, "x": 2})),
        ("map.json", json.dumps(["z", "y", "x"])),
        ("map.json", json.dumps({"0": "z", "1": "y", "2": "x"})),
        ("map.json", json.dumps({"0": ["z", "zebra"], "2": ["x", "xerus"]})),
        ("map.txt", "\ufeffz\r\ny\r\nx\r\n\r\n"),
        ("map.csv", "Index;Name\n2;x\n0;z\n"),
    ],
)
def test_a_class_map_ties_some_folders_to_a_wider_head(name, content, tmp_path):
    split = write_folders(tmp_path / "set", classes="zyx", test=60)["test"]
    right = matched_filter().eval()(split.images.pixels / 255).argmax(1) == split.labels
    shutil.rmtree(tmp_path / "set/test/y")
    with pytest.raises(InputError, match="3 outputs but the data 2 classes"):
        supplied("set")
    (tmp_path / name).write_text(content, encoding="utf-8")
    found = value(supplied("set", class_map=name), "accuracy")
    assert found == pytest.approx(right[split.labels != 1].double().mean().item())


def test_a_class_map_that_lacks_a_folder_is_refused(tmp_path):
    write_folders(tmp_path / "set", test=20)
    with pytest.raises(InputError, match="lacks 1 of the classes, such as 'c'"):
        supplied("set", class_map={"a": 0, "b": 1})


def test_images_as_people_have_them(tmp_path):
    folder = tmp_path / "set/thing"
    (folder / "nested").mkdir(parents=True)
    ramp = np.tile(np.linspace(0, 255, 40).round().astype(np.uint8), (30, 1))
    upright = Image.fromarray(ramp)
    upright.save(folder / "grey.PNG")
    upright.convert("RGB").save(folder / "nested/colour.JPEG", quality=95)
    upright.convert("RGBA").save(folder / "alpha.png")
    upright.convert("LA").save(folder / "grey-alpha.png")
    upright.convert("P").save(folder / "palette.gif")
    upright.convert("CMYK").save(folder / "print.jpg", quality=95)
    upright.resize((120, 90)).save(folder / "large.bmp")
    Image.fromarray(ramp.astype(np.uint16) * 257).save(folder / "deep.png")
    exif = Image.Exif()
    exif[274] = 6
    for suffix in ("jpg", "png"):
        upright.transpose(Image.Transpose.ROTATE_90).save(folder / f"turned.{suffix}", exif=exif)
    for stray in (".DS_Store", "._grey.PNG", "Thumbs.db", "notes.txt", "../.DS_Store", "../README"):
        (folder / stray).write_text("not an image")
    (folder / "nested/loop").symlink_to(folder)

    data = load("set")
    found = pixels(data.splits["all"], Preprocessing(size=(30, 40), channels=3))
    assert found.shape == (10, 3, 30, 40)
    assert (found - torch.tensor(ramp) / 255).abs().max() < 0.03
    assert "ignored as no images: 1, such as thing/notes.txt" in data.notes[-1]


def test_sixteen_bits_are_kept(tmp_path):
    (tmp_path / "set/scan").mkdir(parents=True)
    faint = np.arange(64, dtype=np.uint16).reshape(8, 8)
    Image.fromarray(faint).save(tmp_path / "set/scan/a.png")
    np.testing.assert_allclose(pixels(load("set").splits["all"])[0, 0] * 65535, faint, atol=1e-3)


@pytest.mark.parametrize("size", [(131, 200), (300, 157), (100, 100), (36, 36), (37, 36), (20, 25)])
def test_resize_and_crop_are_torchvisions_to_the_pixel(size, tmp_path):
    (tmp_path / "set/a").mkdir(parents=True)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8))
    image.save(tmp_path / "set/a/a.png")
    settings = Preprocessing(size=31, channels=3, crop=0.85, interpolation="bicubic")
    steps = [transforms.Resize(36, transforms.InterpolationMode.BICUBIC), transforms.CenterCrop(31)]
    expected = transforms.Compose([*steps, transforms.ToTensor()])(image)
    assert torch.equal(
        Preprocess(settings)(pixels(load("set").splits["all"], settings))[0], expected
    )


@pytest.mark.parametrize("keep", [0, 20, 70])
def test_a_broken_image_is_named(keep, tmp_path):
    write_folders(tmp_path / "set", train=30, test=30)
    victim = next(tmp_path.glob("set/train/b/*"))
    victim.write_bytes(victim.read_bytes()[:keep])
    with pytest.raises(InputError, match=f"{victim.name} is broken"):
        run(dataset="set", model=matched_filter(), scorers=["ddu"])


def test_a_changed_file_is_noticed_and_a_warm_run_decodes_nothing(tmp_path, monkeypatch):
    write_folders(tmp_path / "set", test=20)
    before = scores(supplied("set"), "sr")
    with monkeypatch.context() as patch:
        patch.setattr(Image.Image, "convert", lambda *_: pytest.fail("it decoded an image"))
        np.testing.assert_array_equal(scores(supplied("set"), "sr"), before)
    Image.new("L", (8, 8)).save(min(tmp_path.glob("set/test/a/*")))
    assert (scores(supplied("set"), "sr") != before).sum() == 1


@pytest.mark.parametrize("name", ["copy.png", "copy.bmp"])
def test_an_image_of_test_is_dropped_from_probe_in_any_container(name, tmp_path):
    write_folders(tmp_path / "set", probe=20, test=20)
    with Image.open(min(tmp_path.glob("set/test/a/*"))) as original:
        original.save(tmp_path / "set/probe/a" / name)
    (note,) = supplied("set").manifest["notes"]
    assert note.startswith("Dropped 1 of the 21 probe samples")
    assert note.endswith(f"such as probe/a/{name}.")


def write_frames(root, names):
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(root / name)


def test_blocks_of_frames_follow_their_numbers_across_class_folders(tmp_path):
    names = [f"{'ab'[n % 3 > 0]}/frame{n + 1}.png" for n in range(120)]
    write_frames(tmp_path / "set", names)
    pool = load("set", group_size=25).splits["all"]
    expected = {name: f"block {n // 25}" for n, name in enumerate(names)}
    assert dict(zip(pool.ids, pool.groups, strict=True)) == expected


def test_blocks_reach_into_no_other_video_or_split(tmp_path):
    names = [
        f"{r}/a/clip{v}/{n}.png" for r in ("train", "test") for v in (2, 10) for n in range(12)
    ]
    write_frames(tmp_path / "set", names[:22] + names[24:])
    splits = load("set", group_size=6).splits.values()
    found = {name: group for s in splits for name, group in zip(s.ids, s.groups, strict=True)}
    blocks = pd.Series(names, names).index.get_indexer(list(found)) // 6
    assert len(set(zip(blocks, found.values(), strict=True))) == len(set(found.values())) == 8


def test_a_class_may_begin_with_a_dot_and_hidden_folders_are_named(tmp_path):
    names = [".22 LR/a.png", "9 mm/b.png", ".ipynb_checkpoints/c.png", "9 mm/.cache/d.png"]
    write_frames(tmp_path / "set", names)
    data = load("set")
    assert list(data.classes) == [".22 LR", "9 mm"]
    assert list(data.splits["all"].ids) == names[:2]
    assert data.notes == ["Hidden folders with images ignored: 1, such as .ipynb_checkpoints."]


class Wrapper(torch.utils.data.Dataset):
    def __init__(self, inner, shift=0):
        self.inner, self.shift = inner, shift

    def __len__(self):
        return len(self.inner)

    def __getitem__(self, index):
        image, label = self.inner[index]
        return image, (label + self.shift) % 3


def test_class_names_survive_wrappers(tmp_path):
    write_folders(tmp_path / "set", train=30, test=30)
    shutil.rmtree(tmp_path / "set/test/b")
    whole, part = (datasets.ImageFolder(f"set/{role}") for role in ("train", "test"))
    files = [Path(file).parent.name for file, _ in whole.samples + part.samples]
    joined = ConcatDataset([whole, part])
    half = random_split(joined, [0.5, 0.5], torch.Generator().manual_seed(0))[0]
    for wrapped, rows in [
        (Subset(whole, torch.arange(5, 30)), range(5, 30)),
        (joined, range(len(joined))),
        (half, half.indices),
        (Wrapper(half), half.indices),
    ]:
        data = load(wrapped)
        assert [data.classes[n] for n in data.splits["all"].labels] == [files[row] for row in rows]
    assert list(load(Wrapper(whole, shift=1)).classes) == ["0", "1", "2"]


def test_class_names_come_from_features_as_hugging_face_has_them():
    class Rows(list):
        features = {"label": SimpleNamespace(names=["dog", "cat"])}  # noqa: RUF012

    data = load({"test": Rows({"image": torch.rand(1, 4, 4), "label": n} for n in (1, 0))})
    assert (list(data.classes), data.splits["test"].labels.tolist()) == (["dog", "cat"], [1, 0])


def test_negative_labels_are_left_for_the_task_and_are_no_classes():
    labels = [0, -1, 1, -100]
    np.savez("set.npz", images=np.zeros((4, 8, 8)), labels=labels)
    for source in ("set.npz", TensorDataset(torch.zeros(4, 1, 8, 8), torch.tensor(labels))):
        data = load(source)
        assert (list(data.classes), data.splits["all"].labels.tolist()) == (["0", "1"], labels)


@pytest.mark.parametrize("option", [{"groups": "meta.csv"}, {"group_pattern": r"test(\d)"}])
def test_groups_come_from_a_table_or_a_pattern(option, tmp_path):
    write_folders(tmp_path / "set", test=100)
    names = [f"test{row}" for row in range(100)]
    pd.DataFrame({"image_id": names, "Patient ID": [n[4] for n in names]}).to_csv("meta.csv")
    samples = run(dataset={"name": "set", **option}, model=matched_filter(), scorers=["sr"]).samples
    assert (samples["group"] == samples["id"].str.extract(r"test(\d)")[0]).all()
    assert (samples.groupby("group")["split"].nunique() == 1).all()


def test_an_image_without_a_group_is_refused(tmp_path):
    write_folders(tmp_path / "set", test=3)
    (tmp_path / "meta.csv").write_text("file,group\ntest0.png,x\ntest1.png,y\n")
    with pytest.raises(InputError, match="no group for 1 images, such as .*test2.png"):
        load("set", groups="meta.csv")
    with pytest.raises(InputError, match="does not match"):
        load("set", group_pattern="patient")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": [0, 1]}, "no column 'images'"),
        ({"images": np.zeros((3, 8, 8)), "labels": [0, 1]}, "one label per image"),
        ({"images": np.zeros((2, 64)), "labels": [0, 1]}, "is no image"),
        ({"images": np.zeros((2, 3, 8, 3)), "labels": [0, 1]}, "dataset.layout"),
        ({"images": np.full((2, 8, 8), np.nan), "labels": [0, 1]}, "row 0: .* NaN"),
        ({"images": np.zeros((2, 8, 8)), "labels": [0, 0.5]}, "all/1 has the label 0.5"),
        ({"images": np.zeros((2, 8, 8)), "labels": [0, 10**12]}, "all/1 has the label"),
    ],
)
def test_a_faulty_npz_is_refused(arrays, message):
    np.savez("set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load("set.npz")


def test_an_image_folder_that_lacks_a_class_is_not_renumbered(tmp_path):
    write_folders(tmp_path / "set", test=30)
    shutil.rmtree(tmp_path / "set/test/b")
    with pytest.raises(InputError, match="3 outputs but the data 2 classes"):
        supplied(datasets.ImageFolder("set/test", loader=Image.open))


def test_a_class_may_be_called_train(tmp_path):
    write_folders(tmp_path, classes=("bus", "car", "train"), vehicles=30)
    assert list(load("vehicles").classes) == ["bus", "car", "train"]
