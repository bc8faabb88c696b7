"""The tutorial's commands, run verbatim. A small model replaces DINOv2 in the Hugging Face cache."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import read_parquet_rows, run_cli
from tests.own_data.images import write_class_directories
from tests.pipeline.browsing import needs_chromium, read_report

pytestmark = pytest.mark.slow

TUTORIAL = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
SHORT_SWEEP_OVERRIDES = ["train.steps=32", "eval.episodes=50", "sweep.trials=8", "sweep.seeds=2"]
CLASS_NAMES = [f"class {i}" for i in range(20)]


def extract_code_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", TUTORIAL, re.DOTALL)


@pytest.fixture(scope="module")
def tutorial_run(tmp_path_factory, dinov2):
    directory = tmp_path_factory.mktemp("tutorial")
    commit = "0" * 40
    cached = directory / "hub/models--facebook--dinov2-small"
    shutil.copytree(dinov2, cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    write_class_directories(directory / "photos", CLASS_NAMES, 12, 0.25)
    write_class_directories(directory / "examples", ["x", "y", "z"], 2, first_kind=50)
    write_class_directories(directory / "unsorted", ["x", "y", "z"], 3, first_kind=50, seed=1)
    env = {"HF_HUB_CACHE": str(directory / "hub")}
    commands = [shlex.split(line)[1:] for block in extract_code_blocks("sh") for line in block.splitlines()]
    commands = {
        arguments[0]: arguments + SHORT_SWEEP_OVERRIDES * (arguments[0] == "sweep") for arguments in commands
    }
    outputs = {
        name: run_cli(*arguments, env=env, cwd=directory).stdout for name, arguments in commands.items()
    }
    program = [sys.executable, "-c", "\n".join(extract_code_blocks("python"))]
    outputs["python"] = subprocess.check_output(program, env=os.environ | env, cwd=directory, text=True)
    return (
        directory,
        outputs,
        lambda **options: run_cli(*commands["sweep"], env=env, cwd=directory, **options),
    )


def test_tutorial_commands_produce_correct_predictions(tutorial_run):
    directory, outputs, _ = tutorial_run
    assert "60 of 240 images" in outputs["audit"]
    assert "real" in outputs["sweep"] and "pretrained (facebook/dinov2-small)" in outputs["sweep"]
    assert {
        trial["noise_ratio"] for trial in read_parquet_rows(directory / "runs/photos/trials.parquet")
    } == {0}
    predictions = list(csv.DictReader((directory / "answers.csv").read_text().splitlines()))
    assert (
        [row["label"] for row in predictions]
        == [row["path"].split("/")[1] for row in predictions]
        == [*"xxxyyyzzz"]
    )
    assert len(re.findall(r" [xyz] +[01]\.\d", outputs["python"])) == 2 * 9


@needs_chromium
def test_sweep_report_has_every_section(tutorial_run):
    text, image_count = read_report(tutorial_run[0] / "runs/photos/report.html")
    assert all(
        fragment in text
        for fragment in ("Accuracy against noise", "Search progress", "CP map", "pretrained", "loss")
    )
    assert 5 + 20 < image_count <= 5 + 48  # the charts, and about 30 mislabeled training images


def test_finished_sweep_rejects_changed_labels(tutorial_run):
    directory, _, rerun_sweep = tutorial_run
    next(directory.glob("photos/class 1/*")).rename(directory / "photos/class 2/moved.png")
    assert "have changed since" in rerun_sweep(status=2).stderr
