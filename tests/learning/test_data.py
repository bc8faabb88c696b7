"""Each source is read from small files in its published layout."""

import functools
import hashlib
import http.server
import io
import itertools
import json
import pickle
import shutil
import tarfile
import threading
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from dcml import registry
from dcml.config.sections import DataConfig
from dcml.data import cache, cifar100
from dcml.data.source import Download, download_missing, load_standard_split
from dcml.errors import InputError
from dcml.training.run import Run
from tests.helpers import find_free_port, make_tiny_config, read_parquet_rows

CLASS_COUNTS = {
    "glyphs": [100, 40, 40],
    "omniglot": [1028, 172, 423],
    "fc100": [60, 20, 20],
    "cifar_fs": [64, 16, 20],
    "cifar100n": [64, 16, 20],
    "mini_imagenet": [64, 16, 20],
    "food101": [61, 20, 20],
    "mini_webvision": [50, 20, 20],
}
CLASS_NAMES = sorted(name for names in load_standard_split("cifar_fs").values() for name in names)
CLEAN_LABELS = np.arange(300) % 100
HUMAN_LABELS = np.where(np.arange(300) >= 200, (CLEAN_LABELS + 1) % 100, CLEAN_LABELS)


def create_pixels(colour, serial_number):
    """Return a uniform image whose last row encodes `serial_number`, so that it is not a duplicate."""
    pixels = np.full((32, 32, 3), colour, np.uint8)
    pixels[-1] = 255 * (serial_number >> np.arange(32) // 2 & 1)[:, None]
    return pixels


def encode_image(colour, serial_number, mode="RGB", image_format="png"):
    content = io.BytesIO()
    Image.fromarray(create_pixels(colour, serial_number)).convert(mode).save(content, image_format)
    return content.getvalue()


def write_omniglot(root, background=255):
    (root / "omniglot").mkdir(exist_ok=True)
    classes = list(
        enumerate(name for names in load_standard_split("omniglot_vinyals").values() for name in names)
    )
    for part, names in (("images_background", classes[:900]), ("images_evaluation", classes[900:])):
        with ZipFile(root / "omniglot" / f"{part}.zip", "w") as archive:
            for number, name in names:
                archive.writestr(f"{part}/{name}/01.png", encode_image(background, number, "L"))


def write_jpeg_datasets(root):
    """Write 2 images per class in each file list. Unverified images are black."""

    def write_file(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)

    serial_numbers = itertools.count()

    def encode_black_image():
        return encode_image(0, next(serial_numbers), "L", "jpeg")

    def encode_white_image():
        return encode_image(255, next(serial_numbers), "CMYK", "jpeg")

    for split, names in load_standard_split("mini_imagenet").items():
        listed = [(f"{name}{i:08}.jpg", name) for name in names for i in (1, 2)]
        write_file(
            f"mini_imagenet/{split}.csv", "filename,label\r\n" + "".join(f"{f},{n}\r\n" for f, n in listed)
        )
        for file, _ in listed:
            write_file(f"mini_imagenet/images/{file}", encode_white_image())
    parts = [
        ("train", encode_black_image, "train_filelist_google", "google/", ""),
        ("test", encode_white_image, "val_filelist", "", "val_images_256/"),
    ]
    for part, encode_next_image, list_name, list_prefix, storage_prefix in parts:
        ids_by_class = {f"dish{c:03}": [f"dish{c:03}/{part}{i}" for i in (1, 2)] for c in range(101)}
        write_file(f"food-101/meta/{part}.json", json.dumps(ids_by_class))
        write_file(
            f"webvision/info/{list_name}.txt", "".join(f"{list_prefix}{i}.jpg {i // 2}\n" for i in range(202))
        )
        for i, name in enumerate(name for names in ids_by_class.values() for name in names):
            write_file(f"food-101/images/{name}.jpg", encode_next_image())
            write_file(f"webvision/{storage_prefix}{list_prefix}{i}.jpg", encode_next_image())


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A CIFAR image's red level is its class."""
    root = tmp_path_factory.mktemp("data")
    write_omniglot(root)
    write_jpeg_datasets(root)
    for directory in ("cifar100", "cifar100n"):
        (root / directory).mkdir()
    (root / "cifar100/classes.json").write_text(json.dumps({"fine_names": CLASS_NAMES}))
    for name, fine in (("train-00", CLEAN_LABELS), ("test", CLEAN_LABELS[:100])):
        columns = {
            "index": list(range(len(fine))) if name != "test" else pa.nulls(len(fine), pa.int64()),
            "filename": [f"{i}.png" for i in range(len(fine))],
            "fine_label": fine,
            "coarse_label": fine // 5,
            "png": [encode_image((label, len(fine) // 2, 9), i) for i, label in enumerate(fine)],
        }
        pq.write_table(pa.table(columns), root / f"cifar100/{name}.parquet")
    torch.save(
        {"clean_label": CLEAN_LABELS, "noisy_label": HUMAN_LABELS}, root / "cifar100n/CIFAR-100_human.pt"
    )
    return root


@pytest.mark.parametrize("name", sorted(set(registry.list_built_ins(registry.SOURCES)) - {"custom"}))
def test_every_source_gives_disjoint_standard_splits(name, root):
    splits = cache.load_dataset(DataConfig(name, str(root))).splits
    assert [len(split.classes) for split in splits.values()] == CLASS_COUNTS[name]
    assert len({c for split in splits.values() for c in split.classes}) == sum(CLASS_COUNTS[name])
    ids = [i for split in splits.values() for i in split.ids]
    assert len(set(ids)) == len(ids)
    for part, split in splits.items():
        assert split.images.dtype == np.uint8 and isinstance(split.images.base.base, np.memmap)
        assert len(split.images) == len(split.ids) == len(split.true_labels)
        assert set(split.true_labels) == set(range(len(split.classes)))
        assert part == "train" or (split.given_labels == split.true_labels).all()


@pytest.mark.parametrize(
    ("name", "directory"),
    [("food101", "food-101"), ("mini_webvision", "webvision"), ("mini_imagenet", "mini_imagenet")],
)
def test_root_may_be_the_dataset_directory(name, directory, root):
    source = registry.load_module(registry.SOURCES, name)
    assert source.read(root / directory) == source.read(root)


@pytest.mark.parametrize("name", ["fc100", "cifar_fs", "cifar100n"])
def test_cifar_images_match_their_labels(name, root):
    for split in cache.load_dataset(DataConfig(name, str(root))).splits.values():
        assert [CLASS_NAMES[red] for red in split.images[:, 0, 0, 0]] == [
            split.classes[i] for i in split.true_labels
        ]


def test_cifar100n_keeps_human_labels_and_no_held_out_image(root):
    train = cache.load_dataset(DataConfig("cifar100n", str(root))).splits["train"]
    pairs = [
        (CLASS_NAMES[clean], CLASS_NAMES[human])
        for clean, human in zip(CLEAN_LABELS, HUMAN_LABELS, strict=True)
    ]
    expected = [pair for pair in pairs if set(pair) <= set(train.classes)]
    names = np.array(train.classes)
    assert list(zip(names[train.true_labels], names[train.given_labels], strict=True)) == expected
    assert (train.true_labels != train.given_labels).any()


def test_the_official_cifar_archive_gives_the_same_cached_dataset(root, tmp_path, monkeypatch):
    def create_batch(fine):
        data = np.stack(
            [
                create_pixels((label, len(fine) // 2, 9), i).transpose(2, 0, 1).ravel()
                for i, label in enumerate(fine)
            ]
        )
        labels = {"fine_labels": fine.tolist(), "coarse_labels": (fine // 5).tolist()}
        return {"data": data, "filenames": [f"{i}.png" for i in range(len(fine))], **labels}

    path = tmp_path / cifar100.ARCHIVE.path
    path.parent.mkdir()
    with tarfile.open(path, "w:gz") as archive:
        for name, part in {
            "train": create_batch(CLEAN_LABELS),
            "test": create_batch(CLEAN_LABELS[:100]),
            "meta": {"fine_label_names": CLASS_NAMES},
        }.items():
            (tmp_path / name).write_bytes(pickle.dumps(part))
            archive.add(tmp_path / name, f"cifar-100-python/{name}")
    with pytest.raises(InputError, match="is not the archive"):
        cache.load_dataset(DataConfig("fc100", str(tmp_path)))
    monkeypatch.setattr(
        cifar100, "ARCHIVE", cifar100.ARCHIVE._replace(md5=hashlib.md5(path.read_bytes()).hexdigest())
    )
    official, copy = (
        cache.load_dataset(DataConfig("fc100", str(directory))).splits["train"]
        for directory in (tmp_path, root)
    )
    assert official.ids == copy.ids and (official.images == copy.images).all()


def test_changed_files_invalidate_the_cache(tmp_path):
    for background in (255, 200):
        write_omniglot(tmp_path, background)
        assert (
            cache.load_dataset(DataConfig("omniglot", str(tmp_path))).splits["val"].images[:, 0].max()
            == 255 - background
        )


def test_corrupt_archive_is_reported(tmp_path):
    write_omniglot(tmp_path)
    (tmp_path / "omniglot/images_evaluation.zip").write_text("<html>")
    with pytest.raises(InputError, match="could not read omniglot"):
        cache.load_dataset(DataConfig("omniglot", str(tmp_path)))


def test_glyphs_of_a_family_are_nearest_neighbours():
    train = cache.load_dataset(DataConfig()).splits["train"]
    means = np.stack([train.images[train.true_labels == c].mean(0).ravel() for c in range(100)])
    nearest = (np.corrcoef(means) - np.eye(100)).argmax(1)
    # A random neighbour is of the same family with probability 0.04.
    assert np.mean([train.families[c] == train.families[n] for c, n in enumerate(nearest)]) > 0.8


def test_downloads_are_verified_and_atomic(tmp_path, capsys):
    (tmp_path / "file").write_bytes(b"content")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        download = Download(
            "set/file.zip", f"http://127.0.0.1:{server.server_port}/file", hashlib.md5(b"content").hexdigest()
        )
        with pytest.raises(InputError, match="could not download"):
            download_missing(tmp_path / "root", [download._replace(md5="0" * 32)])
        assert not list((tmp_path / "root/set").iterdir())
        assert [path.read_bytes() for path in download_missing(tmp_path / "root", [download])] == [b"content"]
        server.shutdown()
    assert "100%" in capsys.readouterr().err


def test_download_error_lists_each_url_and_target_path(tmp_path):
    downloads = [Download(f"set/{name}", f"http://127.0.0.1:{find_free_port()}/{name}", "0") for name in "ab"]
    with pytest.raises(InputError) as caught:
        download_missing(tmp_path, downloads)
    assert all(d.url in str(caught.value) and str(tmp_path / d.path) in str(caught.value) for d in downloads)


@pytest.mark.parametrize("name", ["food101", "mini_webvision"])
def test_real_noise_sources_have_unverified_train_verified_test_and_no_true_labels(name, root, tmp_path):
    config = make_tiny_config(
        {"data.name": name, "data.root": str(root), "noise.ratio": 0.0, "curriculum.lambda": 1.0}
    )
    assert [split.images.mean() > 128 for split in cache.load_dataset(config.data).splits.values()] == [
        False,
        True,
        True,
    ]
    assert Run(config, tmp_path).train()["measured_noise"] is None
    assert {row["true_label"] for row in read_parquet_rows(tmp_path / "examples.parquet")} == {None}
    with pytest.raises(InputError, match="oracle needs true labels"):
        config.updated({"curriculum.mode": "oracle"})


@pytest.mark.parametrize(
    ("corrupt_files", "cause"),
    [
        (lambda directory: (directory / "val.csv").unlink(), r"lacks val\.csv"),
        (
            lambda directory: (directory / "val.csv").write_text("a;b"),
            "must start with the line filename,label",
        ),
        (lambda directory: next(directory.glob("images/*")).unlink(), "lacks 1 of its listed images"),
        (lambda directory: next(directory.glob("images/*")).write_text(""), r"\.jpg: it is not an image"),
    ],
)
def test_missing_or_corrupt_files_are_reported(corrupt_files, cause, root, tmp_path):
    corrupt_files(shutil.copytree(root / "mini_imagenet", tmp_path / "mini_imagenet"))
    with pytest.raises(InputError, match=cause):
        cache.load_dataset(DataConfig("mini_imagenet", str(tmp_path), 16))
