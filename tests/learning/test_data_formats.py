"""miniImageNet and CIFAR-100 in each of their distribution formats."""

import functools
import hashlib
import http.server
import io
import os
import pickle
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
import torch

from dcml import registry
from dcml.config.sections import DataConfig
from dcml.data import cache, cifar100
from dcml.data.pickles import load_arrays
from dcml.data.source import load_standard_split
from dcml.errors import InputError
from dcml.specs import DatasetSpec
from tests.hub_tables import encode_png, write_hub_table

MINI_SPLITS = load_standard_split("mini_imagenet")
WORDNET_IDS = sorted(name for names in MINI_SPLITS.values() for name in names)
CIFAR_NAMES = sorted(name for names in load_standard_split("cifar_fs").values() for name in names)
CIFAR_LABELS = {"train": np.arange(200) * 7 % 100, "test": np.arange(100)[::-1]}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def make_pixels(names):
    """An image's red level is the index of its class."""
    return np.uint8([np.full((8, 8, 3), (WORDNET_IDS.index(name), 0, 9)) for name in names])


def write_class_directories(directory, parents=("train", "val")):
    for index, name in enumerate(WORDNET_IDS):
        for number, parent in enumerate(parents):
            write_file(directory / parent / name / f"{number}.png", encode_png(index))


def write_lists(directory):
    write_class_directories(directory, ["images", "images"])
    for split, names in MINI_SPLITS.items():
        rows = "".join(f"{number}.png,{name}\n" for name in names for number in (0, 1))
        (directory / f"{split}.csv").write_text(f"filename,label\n{rows}")


def write_caches(directory):
    for split, names in MINI_SPLITS.items():
        indices = {name: [index, index + len(names)] for index, name in enumerate(names)}
        content = {"image_data": make_pixels(names * 2), "class_dict": indices}
        write_file(directory / f"mini-imagenet-cache-{split}.pkl", pickle.dumps(content))


def write_category_splits(directory, prefix=""):
    for suffix in ("train_phase_train", "train_phase_val", "train_phase_test", "val", "test"):
        names = MINI_SPLITS[suffix.partition("_")[0]]
        content = {
            b"data": make_pixels(names * 2),
            b"labels": [np.int64(WORDNET_IDS.index(name)) for name in names * 2],
            b"catname2label": {f"{prefix}{name}".encode(): WORDNET_IDS.index(name) for name in names},
        }
        write_file(directory / f"miniImageNet_category_split_{suffix}.pickle", pickle.dumps(content, 2))


def write_mini_tables(directory):
    for split in ("train", "validation"):
        images = [encode_png(index) for index in range(100)]
        path = directory / f"data/{split}-00000-of-00001.parquet"
        write_hub_table(path, images, {"label": range(100)}, {"label": WORDNET_IDS})


@pytest.mark.parametrize(
    ("write_data", "subdirectory"),
    [
        (write_class_directories, "."),
        (write_class_directories, "split_minidataset"),
        (functools.partial(write_class_directories, parents=[".", "."]), "miniImageNet/images"),
        (write_lists, "."),
        (write_caches, "."),
        (write_caches, "mini-imagenet"),
        (write_category_splits, "MiniImagenet"),
        (functools.partial(write_category_splits, prefix="named "), "."),
        (write_mini_tables, "."),
        (write_mini_tables, "datasets--timm--mini-imagenet/snapshots/0123abc"),
    ],
)
def test_every_mini_imagenet_format_has_the_standard_split(write_data, subdirectory, tmp_path):
    write_data(tmp_path / subdirectory)
    for name, split in cache.load_dataset(DataConfig("mini_imagenet", str(tmp_path), 16)).splits.items():
        classes = [label.removeprefix("named ") for label in split.classes]
        assert sorted(classes) == sorted(MINI_SPLITS[name])
        assert [WORDNET_IDS[red] for red in split.images[:, 0, 0, 0]] == [
            classes[i] for i in split.true_labels
        ]
    ids = registry.load_module(registry.SOURCES, "mini_imagenet").read(tmp_path).ids
    assert len(ids) == len(set(ids)) == 200


def test_full_imagenet_and_incomplete_copies_are_rejected(tmp_path):
    write_class_directories(tmp_path / "full", ["train"])
    (tmp_path / "full/train/n01440764").mkdir()
    write_caches(tmp_path / "partial")
    (tmp_path / "partial/mini-imagenet-cache-val.pkl").unlink()
    write_file(tmp_path / "other/mini-imagenet-cache-val.pkl", pickle.dumps({"images": []}))
    causes = {
        "full": "miniImageNet not found",
        "partial": "no images of 16",
        "other": "not a miniImageNet cache",
    }
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            cache.load_dataset(DataConfig("mini_imagenet", str(tmp_path / name), 16))


@pytest.mark.parametrize("protocol", range(6))
def test_numeric_arrays_load_from_every_pickle_protocol(protocol):
    array = np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3))
    content = load_arrays(io.BytesIO(pickle.dumps({"array": array}, protocol)), Path("a.pkl"))
    assert content["array"].tolist() == array.tolist()


def test_a_python_2_pickle_loads():
    content = (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x02\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x02\x07\xfftbs."
    )
    assert load_arrays(io.BytesIO(content), Path("a.pkl"))["data"].tolist() == [7, 255]


def test_pickle_with_a_function_call_or_object_array_is_rejected(tmp_path):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    for value, cause in ((DirectoryCreator(), "mkdir"), (np.array([None]), "not numeric")):
        write_file(tmp_path / "mini-imagenet-cache-train.pkl", pickle.dumps({"image_data": value}))
        with pytest.raises(InputError, match=cause):
            cache.load_dataset(DataConfig("mini_imagenet", str(tmp_path), 16))
    assert not (tmp_path / "created").exists()


def write_cifar_batches(directory):
    write_file(directory / "meta", pickle.dumps({"fine_label_names": CIFAR_NAMES}))
    for split, labels in CIFAR_LABELS.items():
        content = {
            "data": np.stack([np.repeat(np.uint8([label, 0, 9]), 1024) for label in labels]),
            "filenames": [f"name{index}.png" for index in range(len(labels))],
            "fine_labels": labels.tolist(),
            "coarse_labels": (labels // 5).tolist(),
        }
        write_file(directory / split, pickle.dumps(content, 2))


def write_cifar_tables(directory):
    names = ["cra" if name == "crab" else name for name in CIFAR_NAMES]  # as on the hub
    for split, labels in CIFAR_LABELS.items():
        images = [encode_png(int(label)) for label in labels]
        columns = {"fine_label": labels, "coarse_label": labels // 5}
        write_hub_table(
            directory / f"{split}-00000-of-00001.parquet", images, columns, {"fine_label": names}, "img"
        )


def check_cifar(root, name="cifar_fs"):
    """Assert that the images match their labels, and return the `CachedDataset`."""
    loaded = cache.load_dataset(DataConfig(name, str(root)))
    assert {key: split.classes for key, split in loaded.splits.items()} == load_standard_split("cifar_fs")
    for split in loaded.splits.values():
        assert [CIFAR_NAMES[red] for red in split.images[:, 0, 0, 0]] == [
            split.classes[i] for i in split.true_labels
        ]
    return loaded


@pytest.fixture
def server_directory(tmp_path, monkeypatch):
    """The files of a loopback server that replaces the hub and the authors' host."""
    directory = tmp_path / "server"
    revision = directory / "datasets/uoft-cs/cifar100/resolve" / cifar100.HUB_REVISION
    write_cifar_tables(revision / "cifar100")
    for path in cifar100.HUB_SHA256:
        monkeypatch.setitem(
            cifar100.HUB_SHA256, path, hashlib.sha256((revision / path).read_bytes()).hexdigest()
        )
    write_cifar_batches(directory / "cifar-100-python")
    with tarfile.open(directory / "cifar-100-python.tar.gz", "w:gz") as archive:
        archive.add(directory / "cifar-100-python", "cifar-100-python")
    md5 = hashlib.md5((directory / "cifar-100-python.tar.gz").read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setattr(
            cifar100, "ARCHIVE", cifar100.ARCHIVE._replace(url=f"{url}/cifar-100-python.tar.gz", md5=md5)
        )
        yield directory
        server.shutdown()


def test_a_torchvision_root_is_read_extracted_or_packed(server_directory):
    shutil.rmtree(server_directory / "datasets")
    digests = {
        check_cifar(server_directory).digest,
        check_cifar(server_directory / "cifar-100-python").digest,
    }
    shutil.rmtree(server_directory / "cifar-100-python")
    assert digests == {check_cifar(server_directory).digest}
    assert os.listdir(server_directory) == ["cifar-100-python.tar.gz"]  # noqa: PTH208


def test_cifar_is_downloaded_from_the_hub_first(server_directory, tmp_path):
    check_cifar(tmp_path / "root")
    assert sorted(cifar100.files(tmp_path / "root")) == sorted((tmp_path / "root").glob("*/*"))
    assert {path.suffix for path in cifar100.files(tmp_path / "root")} == {".parquet"}


def test_checksum_mismatch_falls_back_to_the_archive(server_directory, tmp_path):
    next(server_directory.rglob("test-*.parquet")).write_text("<html>")
    check_cifar(tmp_path / "root")
    assert cifar100.files(tmp_path / "root") == [tmp_path / "root" / cifar100.ARCHIVE.path]
    (server_directory / "cifar-100-python.tar.gz").unlink()
    with pytest.raises(InputError, match=r"(?s)SHA-256 is not.*test-00000.*cifar-100-python.tar.gz"):
        cifar100.files(tmp_path / "other")


def test_cifar100n_checks_the_order_of_the_hub_tables(server_directory, tmp_path):
    root = tmp_path / "root"
    write_cifar_tables(root)
    (root / "cifar100n").mkdir()
    labels = CIFAR_LABELS["train"]
    torch.save({"clean_label": labels, "noisy_label": labels}, root / "cifar100n/CIFAR-100_human.pt")
    check_cifar(root, "cifar100n")
    torch.save({"clean_label": np.sort(labels), "noisy_label": labels}, root / "cifar100n/CIFAR-100_human.pt")
    with pytest.raises(InputError, match="not in the official order"):
        check_cifar(root, "cifar100n")


def test_imbalanced_cifar_subset_is_rejected(server_directory, tmp_path):
    write_cifar_tables(tmp_path / "root")
    columns = {"fine_label": [0], "coarse_label": [0]}
    write_hub_table(tmp_path / "root/train-00000-of-00001.parquet", [encode_png(0)], columns, {}, "img")
    with pytest.raises(InputError, match="the classes differ in size"):
        check_cifar(tmp_path / "root")


def test_only_photographs_are_declared_mirror_invariant():
    names = registry.list_built_ins(registry.SOURCES)
    others = {
        name
        for name in names
        if not registry.get_spec(registry.SOURCES, name, DatasetSpec).is_mirror_invariant
    }
    assert others == {"custom", "glyphs", "omniglot"}
