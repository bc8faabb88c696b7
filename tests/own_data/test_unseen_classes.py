"""No evaluation uses a class that the model was trained on."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pipeline
from tests.helpers import TINY
from tests.own_data.images import write_class_directories

CLASSES = [f"class{i:02}" for i in range(12)]
TRAINING_CLASSES = set(CLASSES[:4])


def write_splits(source, directory, classes_by_split, prefix=""):
    for split, classes in classes_by_split.items():
        for name in classes:
            shutil.copytree(source / name, directory / split / f"{prefix}{name}")


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    write_class_directories(directory / "all", CLASSES, 4)
    splits = {"train": CLASSES[:4], "val": CLASSES[4:8], "test": CLASSES[8:]}
    write_splits(directory / "all", directory / "data", splits)
    overrides = TINY | {"data.path": directory / "data", "task.ways": 2, "train.steps": 2}
    pipeline.train(None, overrides, out=directory / "run", quiet=True)
    return directory


@settings(max_examples=12)
@given(st.permutations(CLASSES), st.sampled_from(["", "renamed "]))
@example(CLASSES[::-1], "renamed ")
def test_no_test_class_was_a_training_class(trained_directory, order, prefix):
    expected = [f"{prefix}{name}" for name in sorted(set(order[8:]) - TRAINING_CLASSES)]
    with tempfile.TemporaryDirectory() as directory:
        splits = {"train": order[:4], "val": order[4:8], "test": order[8:]}
        write_splits(trained_directory / "all", Path(directory), splits, prefix)
        if len(expected) < 2:
            with pytest.raises(pipeline.InputError, match=f"trained on {4 - len(expected)} of the 4 test"):
                pipeline.evaluate(trained_directory / "run", {"data.path": directory})
        else:
            assert (
                pipeline.evaluate(trained_directory / "run", {"data.path": directory})["classes"] == expected
            )


def test_training_class_with_new_images_is_excluded(trained_directory, tmp_path):
    write_class_directories(tmp_path / "all", CLASSES, 4, seed=1)
    splits = {"train": CLASSES[6:9], "val": CLASSES[9:], "test": CLASSES[2:6]}
    write_splits(tmp_path / "all", tmp_path / "data", splits)
    assert (
        pipeline.evaluate(trained_directory / "run", {"data.path": tmp_path / "data"})["classes"]
        == CLASSES[4:6]
    )
