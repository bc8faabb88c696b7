"""Reading custom data sets from class directories and tables."""

import os
import shutil
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from dcml.config.sections import DataConfig
from dcml.data import cache, decoding
from dcml.data.custom import image_index
from dcml.data.custom.image_index import ImageIndex, ImageRecord
from dcml.data.custom.splitting import split_classes
from dcml.errors import InputError
from tests.helpers import read_file_contents
from tests.own_data.images import write_class_directories

CLASS_NAMES = ["café au lait", "猫", "train"]


def load_dataset(path, **options):
    return cache.load_dataset(DataConfig("custom", path=str(path), image_size=16, **options))


def load_labels(path, **options):
    examples = load_dataset(path, **options).concatenate_splits()
    return {
        name: examples.classes[label] for name, label in zip(examples.ids, examples.given_labels, strict=True)
    }


@pytest.fixture
def directory(tmp_path):
    write_class_directories(tmp_path / "data", CLASS_NAMES, 2)
    return tmp_path / "data"


def test_every_image_format_decodes_to_the_same_pixels(tmp_path):
    upright = np.zeros((48, 32), np.uint8)
    upright[:24, :16], upright[24:] = 200, 100
    base_image = Image.fromarray(upright)
    (class_directory := tmp_path / "one").mkdir()
    rotated_image = base_image.transpose(Image.Transpose.ROTATE_90)
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated_image.save(class_directory / "turned.JPG", exif=exif, quality=100)
    base_image.convert("CMYK").save(class_directory / "cmyk.jpeg", quality=100)
    base_image.convert("P").save(class_directory / "palette.GIF")
    base_image.resize((320, 960), Image.Resampling.NEAREST).convert("RGB").save(
        class_directory / "large.webp", lossless=True
    )
    Image.fromarray(upright.astype(np.uint16) * 257).save(class_directory / "16-bit.png")
    Image.fromarray(upright.astype(np.int32) * 257).save(class_directory / "32-bit.TIF")
    Image.fromarray(upright / np.float32(255)).save(class_directory / "float.tiff")
    Image.fromarray(np.dstack([upright * 0, 255 - upright])).save(class_directory / "ink on nothing.png")
    expected = np.asarray(base_image.resize((16, 16), Image.Resampling.BILINEAR))[..., None].astype(int)
    images = load_dataset(tmp_path)
    data = images.concatenate_splits()
    assert len(data.ids) + len(images.duplicates) == 8
    for name, image in zip(data.ids, data.images, strict=True):
        assert np.abs(image - expected).mean() < 2, name


def test_dataset_has_one_channel_only_if_all_images_are_greyscale(directory):
    assert load_dataset(directory).images.shape == (6, 16, 16, 3)
    for path in directory.glob("*/*"):
        Image.open(path).convert("L").convert("RGB").save(path)
    assert load_dataset(directory).images.shape == (6, 16, 16, 1)


def test_non_image_files_are_ignored_and_no_file_is_modified(directory):
    expected = load_labels(directory)
    assert sorted(set(expected.values())) == sorted(CLASS_NAMES)
    for name in (
        ".DS_Store",
        "猫/._1-0.png",
        "__MACOSX/猫/x.png",
        "猫/Thumbs.db",
        ".git/x.png",
        "猫/notes.txt",
    ):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("clutter")
    (directory / "empty").mkdir()
    (directory / "猫/loop").symlink_to(directory)
    before = read_file_contents(directory)
    assert load_labels(directory) == expected and read_file_contents(directory) == before
    assert load_dataset(directory).notices == ["skipped files that are not images: 猫/notes.txt"]


def test_inner_directories_are_classes_unless_their_parent_is_one(tmp_path):
    write_class_directories(tmp_path, ["greek/alpha", "greek/beta", "cat", "cat/kittens"], 1)
    assert sorted(load_labels(tmp_path).values()) == ["cat", "cat", "greek/alpha", "greek/beta"]


def test_archive_root_and_unlabeled_test_directory_are_not_classes(tmp_path):
    write_class_directories(tmp_path / "archive", ["train/a", "train/b", "val/a", "test"], 1)
    with pytest.raises(InputError, match=r"1 cannot be used:\n  archive/test/3-0.png: it is in no class"):
        load_dataset(tmp_path)
    assert sorted(load_labels(tmp_path, unusable="skip").values()) == ["a", "a", "b"]


def test_disjoint_splits_are_kept_and_overlapping_splits_are_pooled(tmp_path):
    write_class_directories(tmp_path, ["Train/a", "Train/b", "Train/c", "Train/d", "TEST/e"], 1)
    splits = {name: split.classes for name, split in load_dataset(tmp_path).splits.items()}
    assert splits["test"] == ["e"] and sorted(splits["train"] + splits["val"]) == list("abcd")
    write_class_directories(tmp_path, ["valid/a"], 1, seed=1)
    assert (
        sorted(load_labels(tmp_path).values()) == [*"aa", *"bcde"]
        and "pooled" in load_dataset(tmp_path).notices[-1]
    )
    assert "cannot be audited or trained on" in load_dataset(tmp_path).notices[-2]


@given(st.sets(st.text("abcxyz", min_size=1, max_size=5), min_size=16, max_size=80), st.randoms())
def test_the_split_is_complete_order_independent_and_stable_under_a_new_class(names, random):
    def assign_splits(names):
        splits = split_classes(ImageIndex(None, [ImageRecord(name, None, name) for name in names]))
        assert min(map(len, splits.values())) >= 5 and sum(map(len, splits.values())) == len(names)
        return {name: split for split, members in splits.items() for name in members}

    *old, _ = names = sorted(names)
    assert assign_splits(random.sample(names, len(names))) == assign_splits(names)
    assert sum(split != assign_splits(names)[name] for name, split in assign_splits(old).items()) <= 2


def test_all_unusable_files_are_reported_together_or_skipped(directory, monkeypatch):
    expected = load_labels(directory)
    valid_content = (directory / "猫/1-0.png").read_bytes()
    unusable_files = {
        "猫/cut.png": valid_content[:-60],
        "猫/empty.jpg": b"",
        "train/phone.HEIC": b"x",
        "loose.png": valid_content,
    }
    for name, content in unusable_files.items():
        (directory / name).write_bytes(content)
    (directory / "猫/gone.png").symlink_to("nowhere")
    os.mkfifo(directory / "猫/pipe.png")
    (directory / os.fsdecode(b"train/\xff.png")).write_bytes(valid_content)
    Image.new("1", (99, 99)).save(directory / "train/huge.png")
    monkeypatch.setattr(decoding, "MAX_PIXELS", 9000)
    with pytest.raises(InputError, match="8 cannot be used") as caught:
        load_dataset(directory)
    assert all(
        name in str(caught.value)
        for name in (*unusable_files, "gone.png", "pipe.png", "limit of 9,000", "UTF-8")
    )
    assert load_labels(directory, unusable="skip") == expected
    assert "cut.png" in load_dataset(directory, unusable="skip").notices[-1]


def test_limits_and_empty_directories_are_rejected(directory, tmp_path, monkeypatch):
    (tmp_path / "deep").joinpath(*"d" * 40).mkdir(parents=True)
    (tmp_path / "bare").mkdir()
    for name, cause in (
        ("deep", "deeper than"),
        ("bare", "lists no image"),
        ("absent", "no directory or table"),
    ):
        with pytest.raises(InputError, match=cause):
            load_dataset(tmp_path / name)
    for limit in ("MAX_CLASSES", "MAX_IMAGES"):
        monkeypatch.setattr(image_index, limit, 2)
        with pytest.raises(InputError, match=f"{limit[4:].lower()}.* limit .. 2"):
            load_dataset(directory)


def test_every_file_change_replaces_the_cache_entry(directory):
    first = directory / "猫/1-0.bmp"
    second = directory / "train/2-0.bmp"
    for path in (first, second):
        Image.open(path.with_suffix(".png")).save(path)

    def overwrite_preserving_mtime():
        times = first.stat()
        first.write_bytes(second.read_bytes())
        os.utime(first, ns=(times.st_atime_ns, times.st_mtime_ns))

    digests = [load_dataset(directory).digest]
    for change in (
        overwrite_preserving_mtime,
        lambda: first.rename(directory / "train/moved.bmp"),
        second.unlink,
    ):
        change()
        digests.append(load_dataset(directory).digest)
    assert len(set(digests)) == 4
    assert len(list(cache.get_cache_directory().glob(f"banks/{load_dataset(directory).source_id}*"))) == 1
    assert load_dataset(shutil.copytree(directory, directory.with_name("copy"))).digest == digests[-1]


def format_csv(rows, separator=",", header=("path", "label")):
    return "".join(separator.join(row) + "\n" for row in ([header] if header else []) + list(rows.items()))


TABLES = {
    "plain": lambda rows: format_csv(rows).encode(),
    "semicolons and a mark": lambda rows: format_csv(rows, ";").replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": lambda rows: format_csv(rows, "\t").encode("utf-16"),
    "a title and gaps": lambda rows: (
        "My images, 2026\n\n" + format_csv(rows).replace("\n", "\n,\n\n")
    ).encode(),
    "other headings": lambda rows: format_csv(rows, " , ", ("File Name", "CLASS")).encode(),
    "no header": lambda rows: format_csv(rows, header=None).encode(),
    "twice over": lambda rows: (format_csv(rows) * 2).encode(),
    "windows paths": lambda rows: format_csv(
        {k.replace("/", "\\").upper(): v for k, v in rows.items()}
    ).encode(),
    "decomposed": lambda rows: unicodedata.normalize("NFD", format_csv(rows)).encode(),
    "quoted": lambda rows: format_csv({f'"./{k}"': f'"{v}"' for k, v in rows.items()}).encode(),
}


@pytest.mark.parametrize("dialect", TABLES)
def test_every_csv_dialect_gives_the_labels_of_the_directories(dialect, directory):
    expected = load_labels(directory)
    (directory / "labels.csv").write_bytes(TABLES[dialect](expected))
    assert load_labels(directory / "labels.csv") == expected


def test_cp1252_table_is_decoded_and_label_case_is_merged(directory):
    rows = "path;label\ncafé au lait/0-0.png;Thé\ncafé au lait/0-1.png;thé \ntrain/2-0.png;Thé\n"
    (directory / "labels.csv").write_bytes(rows.encode("cp1252"))
    assert list(load_labels(directory / "labels.csv").values()) == ["Thé"] * 3


def test_parquet_table_supports_integer_labels_and_a_split_column(directory):
    paths = [str(path) for path in sorted(directory.glob("*/*"))]
    columns = {
        "id": range(6),
        "path": paths,
        "label": [1, 1, 2, 2, 3, 3],
        "split": sorted(["test", "train", "val"] * 2),
    }
    pq.write_table(pa.table(columns), directory.parent / "labels.parquet")
    assert [split.classes for split in load_dataset(directory.parent / "labels.parquet").splits.values()] == [
        ["2"],
        ["3"],
        ["1"],
    ]


@pytest.mark.parametrize(
    ("text", "causes"),
    [
        ("name,kind\nx,y", ["a column called path"]),
        ("path,label\n" + "data/x.png,a\n" * 9, ["none of the 9 rows", "relative to the table's directory"]),
        ("path,class,category\nx.png,a,b", ["class and category could each be the label"]),
        (
            "path,label\ntrain/2-0.png,a\ntrain/2-0.png,b\nno.png,a\ntrain/2-1.png,\n,c",
            [
                "line 3: train/2-0.png: it is labelled 'b'",
                "line 4: no.png",
                "has no label",
                "'c' has no path",
            ],
        ),
    ],
)
def test_table_errors_are_reported(text, causes, directory):
    (directory / "labels.csv").write_text(text)
    with pytest.raises(InputError) as caught:
        load_dataset(directory / "labels.csv")
    assert all(cause in str(caught.value) for cause in causes)
