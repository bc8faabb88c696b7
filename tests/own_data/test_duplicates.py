"""Identical images count once."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import pipeline
from dcml.config.sections import DataConfig
from dcml.data import cache
from tests.helpers import TINY, read_parquet_rows
from tests.own_data.images import write_class_directories

CLASSES = [f"class{i}" for i in range(15)]
AUDIT_OVERRIDES = {"model.backbone": "conv4", "model.width": 8, "data.image_size": 16, "train.steps": 4}


def compute_scores(data, directory):
    audit = pipeline.audit(data, AUDIT_OVERRIDES | {"train.threads": 1}, out=directory, quiet=True).findings
    return {row.pop("id"): row for row in audit.examples.to_pylist()}, audit.estimated_noise


@pytest.fixture(scope="module")
def original_audit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original")
    write_class_directories(directory / "data", CLASSES, 6, 0.15)
    return directory / "data", *compute_scores(directory / "data", directory / "audit")


@settings(max_examples=3)
@given(st.lists(st.integers(0, 89), min_size=1, max_size=20), st.sampled_from(["!{}.png", "z{}.bmp"]))
def test_duplicating_files_changes_no_score(original_audit, indices, name_format):
    source, scores, estimated_noise = original_audit
    expected = dict(scores)
    with tempfile.TemporaryDirectory() as directory:
        data = shutil.copytree(source, Path(directory, "data"))
        for count, index in enumerate(indices):
            image_id = sorted(scores)[index]
            copy_id = f"{Path(image_id).parent}/{name_format.format(count)}"
            Image.open(data / image_id).save(data / copy_id)
            expected[copy_id] = scores[image_id]
        assert compute_scores(data, Path(directory, "audit")) == (expected, estimated_noise)


def test_duplicating_files_changes_no_training_result(original_audit, tmp_path):
    data = shutil.copytree(original_audit[0], tmp_path / "data")
    expected = pipeline.train(None, TINY | {"data.path": data}, out=tmp_path / "first", quiet=True)
    for path in list(data.glob("*/*-0.png")):
        shutil.copy(path, path.with_name(f"copy of {path.name}"))
    result = pipeline.train(None, TINY | {"data.path": data}, out=tmp_path / "second", quiet=True)
    assert result | {"train_seconds": 0} == expected | {"train_seconds": 0}
    examples = {row.pop("id"): row for row in read_parquet_rows(tmp_path / "second/examples.parquet")}
    copies = [image_id for image_id in examples if "copy of " in image_id]
    assert copies and all(examples[copy] == examples[copy.replace("copy of ", "")] for copy in copies)


def test_training_image_is_removed_from_held_out_classes(original_audit, tmp_path):
    data = shutil.copytree(original_audit[0], tmp_path / "data")
    config = DataConfig("custom", path=str(data), image_size=16)
    before = cache.load_dataset(config).splits
    shutil.copy(data / before["train"].ids[0], data / before["test"].classes[0] / "!leak.png")
    after = cache.load_dataset(config)
    assert all(np.array_equal(after.splits[name].images, split.images) for name, split in before.items())
    assert "1 of them under a different label" in after.notices[-1]


def test_audit_scores_each_label_of_one_image(dinov2, tmp_path):
    write_class_directories(tmp_path / "data", CLASSES[:5], 10)
    for number in range(4):
        shutil.copy(tmp_path / "data/class3/3-0.png", tmp_path / f"data/class0/copy{number}.png")
    audit = pipeline.audit(tmp_path / "data", {"model.backbone": dinov2}, out=tmp_path / "audit", quiet=True)
    suspects = {row["id"]: row["suggested_label"] for row in audit.findings.suspects.to_pylist()}
    assert suspects == {f"class0/copy{number}.png": "class3" for number in range(4)}
