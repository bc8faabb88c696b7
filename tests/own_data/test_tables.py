"""Labels, encodings and embedded images in tables."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import pipeline
from dcml.config.sections import DataConfig
from dcml.data import cache, parquet
from dcml.data.custom import csv_rows
from dcml.data.sources.custom import files, list_images, read
from dcml.errors import InputError
from pipeline.spreadsheets import as_csv
from tests.hub_tables import encode_png, write_hub_table

FILE_NAMES = sorted(["=1.png", "'=1.png", "'tis.png", " padded.png", "-é.png", "A.png", "a.png", 'a,"b".png'])
EDGE_CASE_LABELS = [
    "A",
    "a",
    "1",
    "1.0",
    "=x",
    "-1",
    "NA",
    "#N/A",
    "tis",
    " ",
    "a ",
    "a\r\nb,c",
    "e\u0301",
    "é",
    "",
]
LABELS = st.builds(
    str.__add__, st.sampled_from(["", "", "'", "''"]), st.sampled_from(EDGE_CASE_LABELS) | st.text(max_size=4)
).filter(bool)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tables")
    for name in [*FILE_NAMES, *(f"{index:02}.png" for index in range(40))]:
        (directory / name).touch()
    return directory


def list_content(directory, content):
    (directory / "labels.csv").write_bytes(content)
    return list_images(directory / "labels.csv")


def list_labels(directory, labels, encoding="utf-8"):
    rows = "".join(f"{index:02}.png,{label}\r\n" for index, label in enumerate(labels))
    return list_content(directory, f"path,label\r\n{rows}".encode(encoding))


def get_labels(image_index):
    return [record.label for record in image_index.entries]


def test_spellings_merge_and_are_reported(directory):
    image_index = list_labels(directory, ["big cat", "big cat", "Big  Cat", "1", "1", "1.0"])
    assert get_labels(image_index) == ["big cat"] * 3 + ["1"] * 3
    assert image_index.notices == [
        "merged the spellings of a label, reading '1.0' as '1', 'Big  Cat' as 'big cat'"
    ]


def test_invisible_characters_and_width_variants_are_merged(directory):
    assert get_labels(list_labels(directory, ["cat", "cat", "cat\u200b", "cat\0", "ｃａｔ"])) == ["cat"] * 5


def test_distinct_labels_are_not_merged(directory):
    labels = ["x²", "x2", "1.1", "1.10", "01", "1", "1.000", "Maße", "Masse", "none", "Na", "'tis", "#1"]
    assert get_labels(list_labels(directory, labels)) == labels


@pytest.mark.parametrize("cell", ["#N/A", "#REF!", "#DIV/0!", "#NAME?", "#WERT!", "N/A", "NA", "nan", "NULL"])
def test_a_missing_value_is_not_a_class(cell, directory):
    image_index = list_labels(directory, ["cat", cell])
    assert get_labels(image_index) == ["cat"]
    assert image_index.unusable == [f"line 3: 01.png: it has no label ({cell} is a missing value)"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [("02.png,cat, big,1", "expected 3 cells, found 4"), ("02.png,1", "expected 3 cells, found 2")],
)
def test_cell_count_mismatch_is_reported_with_its_line_number(row, cause, directory):
    image_index = list_content(
        directory, f'Title\npath,label,note\n00.png,cat,"a\nb"\n\n{row}\n01.png,cat,\n'.encode()
    )
    assert get_labels(image_index) == ["cat", "cat"]
    assert [text.partition(";")[0] for text in image_index.unusable] == [f"line 6: {cause}"]


def test_a_column_that_most_rows_omit_is_optional(directory):
    image_index = list_content(
        directory, b"path,label,note\n00.png,a\n01.png,a,blurred\n02.png,b\n03.png,b,,\n04.png,b"
    )
    assert get_labels(image_index) == list("aabbb")


def test_unclosed_quote_is_reported_with_its_line_number(directory):
    with pytest.raises(InputError, match=r"line 3 of .* is malformed"):
        list_labels(directory, ["cat", '"dog', "cat", "dog"])
    image_index = list_labels(directory, ["cat", '"dog', 'cat"'])
    assert image_index.unusable == ["line 3: its label spans several rows; check the quotation marks"]


@settings(max_examples=100)
@given(st.lists(LABELS, min_size=len(FILE_NAMES), max_size=len(FILE_NAMES)))
@example(["A", "a", "1", "1.0", "=x", "'=x", "'tis", "NA"])
def test_written_table_round_trips(directory, labels):
    table = pa.table({"id": FILE_NAMES, "label": labels, "score": [0.5] * 8, "suggested_label": labels})
    pq.write_table(table, directory / "examples.parquet")
    for image_index in (list_content(directory, as_csv(table)), list_images(directory / "examples.parquet")):
        assert [record.id for record in image_index.entries] == FILE_NAMES
        assert get_labels(image_index) == labels


def test_only_cells_that_need_it_are_escaped():
    content = as_csv(pa.table({"path": ["A", "a", "=x", "NA"], "label": ["A", "a", "'tis", "cat"]}))
    assert content.decode().replace('"', "").split() == ["path,label", "A,'A", "a,'a", "'=x,'tis", "NA,cat"]


def test_rows_appended_to_a_written_table_map_to_its_classes(directory):
    table = pa.table({"id": ["00.png", "01.png", "02.png"], "label": ["Rose", "rose", "cat"]})
    image_index = list_content(directory, as_csv(table) + b"03.png,rose\n04.png,cat \n05.png,ROSE\n")
    assert get_labels(image_index) == ["Rose", "rose", "cat", "rose", "cat"]
    assert image_index.unusable == ["line 7: 05.png: its label 'ROSE' is a spelling of two classes"]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("cp1250", ["kočka", "pes", "kůň", "žába"]),
        ("cp1251", ["кошка", "собака", "лошадь"]),
        ("cp1252", ["Käfer", "Möwe", "Bär", "Fuß"]),
        ("cp1252", ["café", "crème", "pâté"]),
        ("shift_jis", ["猫", "犬", "馬", "鳥", "魚"]),
        ("gbk", ["猫", "狗", "马", "鸟", "鱼"]),
        ("utf-16", ["kočka", "猫"]),
        ("utf-16-le", ["cat", "dog"]),
        ("utf-8", ["kočka", "猫"]),
        ("utf-8-sig", ["kočka", "猫"]),
        ("ascii", ["cat", "dog"]),
    ],
)
def test_encoding_is_detected_and_reported_unless_it_is_utf8(encoding, labels, directory):
    image_index = list_labels(directory, labels * 4, encoding)
    assert get_labels(image_index) == labels * 4
    if encoding.startswith(("utf-8", "ascii")):
        assert image_index.notices == []
    else:
        reported_encoding = image_index.notices[0].removeprefix("read labels.csv as ").partition(";")[0]
        assert labels[0] in (directory / "labels.csv").read_text(reported_encoding)


def test_bounds_report_skipped_rows(directory, caplog):
    list_labels(directory, ["cat", "cat", "dog", "#N/A"] * 10)
    assert pipeline.bounds({"ways": 2}, data=directory / "labels.csv").quantities.images == 30
    assert "line 5: 03.png: it has no label" in caplog.text


def load_red_levels(path, **options):
    """Return the red levels of each class's images, by split."""
    splits = cache.load_dataset(DataConfig("custom", path=str(path), image_size=16, **options)).splits
    return {
        name: {
            label: split.images[split.given_labels == index, 0, 0, 0].tolist()
            for index, label in enumerate(split.classes)
        }
        for name, split in splits.items()
    }


def test_a_hub_directory_gives_its_images_class_names_and_splits(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "_MAX_BYTES", 10)
    names = ["A", "a", "NA", "dog"]
    shards = {
        "train-00000-of-00002": [0, 1, 0],
        "train-00001-of-00002": [-1, 1],
        "validation": [2],
        "test": [3],
    }
    red_levels = iter(range(10, 100, 10))
    for shard, labels in shards.items():
        images = [encode_png(next(red_levels)) for _ in labels]
        write_hub_table(tmp_path / f"data/{shard}.parquet", images, {"label": labels}, {"label": names})
    (tmp_path / "README.md").write_text("A data set")
    (tmp_path / "preview.png").write_bytes(encode_png(0))
    with pytest.raises(InputError, match=r"train-00001-of-00002.parquet/0000000/0.png: it has no label"):
        load_red_levels(tmp_path)
    assert load_red_levels(tmp_path, unusable="skip") == {
        "train": {"A": [10, 30], "a": [20, 50]},
        "val": {"NA": [60]},
        "test": {"dog": [70]},
    }


def test_embedded_images_are_read_only_when_they_are_needed(tmp_path, monkeypatch):
    images = [encode_png(level) for level in (1, 2)]
    pq.write_table(pa.table({"id": [7, 8], "image": images, "label": ["x", "y"]}), tmp_path / "a.parquet")
    image_index = list_images(tmp_path / "a.parquet")
    assert [(record.file, record.label) for record in image_index.entries] == list(
        zip(images, "xy", strict=True)
    )
    monkeypatch.delattr(parquet, "iterate_images")
    assert set(files(tmp_path / "a.parquet")) == {tmp_path / "a.parquet"}


def test_row_may_reference_an_image_file_instead_of_embedding_it(tmp_path):
    (tmp_path / "0.png").write_bytes(encode_png(9))
    write_hub_table(tmp_path / "a.parquet", [None, encode_png(8)], {"label": [0, 0]}, {"label": ["x"]})
    assert load_red_levels(tmp_path / "a.parquet")["train"] == {"x": [9, 8]}


def test_a_test_shard_alone_is_split_by_class(tmp_path):
    write_hub_table(
        tmp_path / "test.parquet", [encode_png(9)] * 3, {"label": [0, 1, 2]}, {"label": list("xyz")}
    )
    for path in (tmp_path, tmp_path / "test.parquet"):
        assert [len(names) for names in read(path).splits.values()] == [1, 1, 1]


def test_class_directories_take_precedence_over_a_parquet_copy(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/0.png").write_bytes(encode_png(9))
    write_hub_table(tmp_path / "copy.parquet", [encode_png(9)], {"label": [0]}, {"label": ["x"]})
    (tmp_path / "corrupt.parquet").write_text("version 1")
    assert get_labels(list_images(tmp_path)) == ["cat"]


def make_large_jpeg():
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (200, 200, 3), np.uint8)).save(buffer, "jpeg")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"image": [b"x" + make_large_jpeg()], "label": ["cat"]}, "it is not an image"),
        ({"image": [make_large_jpeg()], "label": [make_large_jpeg()]}, "has type binary"),
        ({"image": [make_large_jpeg()], "label": [[1, 2]]}, "has type list"),
        ({"image": [make_large_jpeg()], "label": ["x" * 9999]}, "longer than the limit"),
        ({"file": [make_large_jpeg()], "label": ["cat"]}, "needs a column called path"),
        ({"image": ["x" * 9999], "label": ["cat"]}, "no such file"),
        ({"path": ["a.png"], "label": ["cat"], "split": [json.dumps([0] * 9999)]}, "its split is"),
    ],
)
def test_error_messages_truncate_long_cells(columns, cause, tmp_path):
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=cause) as caught:
        load_red_levels(tmp_path / "a.parquet")
    assert len(str(caught.value)) < 600 and "JFIF" not in str(caught.value)
