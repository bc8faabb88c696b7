"""Prediction for classes that are not in the training data."""

import shutil
import subprocess
import sys

import pytest
import torch
from PIL import Image

import pipeline
from dcml.errors import InputError
from dcml.prediction import Classifier
from tests.helpers import TINY, run_cli
from tests.own_data.images import write_class_directories

pytestmark = pytest.mark.slow

NEW_CLASSES = ["-new", "b", "c", "d", "e", "f", "g"]
MODELS = {
    "maml": {},
    "transductive maml": {"model.norm": "batch"},
    "protonet": {"learner.name": "protonet"},
    "turned protonet": {"learner.name": "protonet", "train.augment": "turn"},
    "pretrained anil": {"learner.name": "anil", "model.backbone": None, "data.image_size": "auto"},
}


@pytest.fixture(scope="module")
def root_directory(tmp_path_factory):
    root_directory = tmp_path_factory.mktemp("prediction")
    write_class_directories(root_directory / "data", [f"old{i}" for i in range(20)], 8, 0.1)
    write_class_directories(root_directory / "support", NEW_CLASSES, 3, first_kind=100)
    (root_directory / "support/b/1-0.png").unlink()
    write_class_directories(root_directory / "new", NEW_CLASSES, 4, first_kind=100, seed=1)
    return root_directory


@pytest.fixture(scope="module", params=MODELS)
def run(request, root_directory, dinov2):
    overrides = {key: dinov2 if value is None else value for key, value in MODELS[request.param].items()}
    overrides = (
        TINY | {"data.path": root_directory / "data", "model.width": 24, "data.image_size": 32} | overrides
    )
    result = pipeline.train(None, overrides, out=root_directory / request.param, quiet=True)
    assert result["pretrained"] == ("pretrained" in request.param) and result["measured_noise"] is None
    assert pipeline.evaluate(root_directory / request.param)["test_accuracy"] == result["test_accuracy"]
    return root_directory / request.param


def test_prediction_supports_another_class_count(run, root_directory):
    table = pipeline.predict(run, root_directory / "support", root_directory / "new").to_pylist()
    assert len(table) == 28 and sum(f"/new/{row['label']}/" in row["path"] for row in table) >= 25


def test_predictions_are_independent_of_batch_and_class_order(run, root_directory):
    paths = sorted(root_directory.glob("new/*/*"))
    classifier = Classifier(run, root_directory / "support")
    batch_predictions = classifier.predict(paths)
    single_predictions = [
        classifier.predict(image)[0] for image in (paths[0], paths[1].read_bytes(), Image.open(paths[2]))
    ]
    assert single_predictions == [
        (label, pytest.approx(probability, abs=1e-5)) for label, probability in batch_predictions[:3]
    ]
    renamed = Classifier(
        run,
        {
            f"{9 - i}{name}": sorted(root_directory.glob(f"support/{name}/*"))
            for i, name in enumerate(NEW_CLASSES)
        },
    )
    assert [
        (a.label[1:], pytest.approx(a.probability, abs=1e-4)) for a in renamed.predict(paths)
    ] == batch_predictions


@pytest.mark.parametrize("run", ["maml"], indirect=True)
def test_predict_command_escapes_cells_and_does_not_overwrite_an_edited_file(run, root_directory, tmp_path):
    arguments = [
        "predict",
        run,
        "--support",
        root_directory / "support",
        root_directory / "new/-new/0-0.png",
        "--out",
        tmp_path / "a.csv",
    ]
    run_cli(*arguments, root_directory / "new/b")
    header, first, *rest = (tmp_path / "a.csv").read_text().splitlines()
    assert header == '"path","label","probability"' and ',"\'-new",0.' in first and len(rest) == 4
    pipeline.predict(run, root_directory / "support", [root_directory / "new/c"], out=tmp_path / "a.csv")
    corrected = (tmp_path / "a.csv").read_text().replace(',"c",', ',"d",', 1)
    (tmp_path / "a.csv").write_text(corrected)
    assert "was edited" in run_cli(*arguments, status=2).stderr
    assert (tmp_path / "a.csv").read_text() == corrected


@pytest.mark.parametrize("run", ["maml"], indirect=True)
def test_predictions_table_is_a_valid_support_and_is_not_overwritten(run, root_directory, tmp_path):
    first = pipeline.predict(run, root_directory / "support", root_directory / "new", out=tmp_path / "a.csv")
    assert Classifier(run, tmp_path / "a.csv").labels == sorted(set(first["label"].to_pylist()))
    with pytest.raises(InputError, match="would overwrite the support table"):
        pipeline.predict(run, tmp_path / "a.csv", root_directory / "new", out=tmp_path / "a.csv")


def test_classifier_keeps_the_thread_count(run, root_directory):
    torch.set_num_threads(2)  # the run had train.threads=1
    Classifier(run, root_directory / "support").predict(root_directory / "new/b/1-0.png")
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("run", ["maml"], indirect=True)
def test_invalid_images_and_supports_are_reported(run, root_directory):
    with pytest.raises(
        InputError, match=r"2 cannot be used:\n  no.png: there is no such file\n  image 3: it is not"
    ):
        Classifier(run, root_directory / "support").predict(
            ["no.png", root_directory / "new/b/1-0.png", b"text"]
        )
    for support, cause in (
        (root_directory / "support/b", "no class directories"),
        ({"a": [b""]}, "from 2 to 100 classes"),
        ({"a": [b""], "b": []}, "(?s)image 1: it is not.*a has no usable image.*b has no usable image"),
    ):
        with pytest.raises(InputError, match=cause):
            Classifier(run, support)


@pytest.mark.parametrize("run", ["maml"], indirect=True)
def test_unusable_files_are_reported_and_skipped(run, root_directory, tmp_path, caplog):
    support, query_directory = (
        shutil.copytree(root_directory / name, tmp_path / name) for name in ("support", "new")
    )
    expected = pipeline.predict(run, support, query_directory)
    for path in (support / "b/empty.png", support / "loose.png", query_directory / "empty.jpg"):
        path.touch()
    assert pipeline.predict(run, support, query_directory, skip_unusable=True) == expected
    assert caplog.text.count("\n  ") == 3


@pytest.mark.parametrize("run", ["maml"], indirect=True)
def test_the_mlflow_model_is_self_contained_and_predicts_identically(run, root_directory, tmp_path):
    copies = [
        shutil.copytree(directory, tmp_path / directory.name)
        for directory in (run, root_directory / "support")
    ]
    model = pipeline.export(*copies, out=tmp_path / "model")
    path = root_directory / "new/c/2-0.png"
    for directory in copies:
        shutil.rmtree(directory)
    program = (
        "import sys, mlflow; model = mlflow.pyfunc.load_model(sys.argv[1]); import dcml, pandas;"
        "images = pandas.DataFrame({'image': [open(sys.argv[2], 'rb').read()]});"
        "print(dcml.__file__, *model.predict(images).iloc[0])"
    )
    module_path, label, probability = subprocess.check_output(
        [sys.executable, "-c", program, model, path], cwd=tmp_path
    ).split()
    assert Classifier(run, root_directory / "support").predict(path) == [
        (label.decode(), pytest.approx(float(probability)))
    ]
    assert module_path.decode().startswith(str(model)) and not list(model.rglob("*.pkl"))


def test_a_run_is_not_resumed_on_changed_labels(root_directory, tmp_path):
    data = shutil.copytree(root_directory / "data", tmp_path / "data")
    pipeline.train(None, TINY | {"data.path": data}, out=tmp_path / "run", quiet=True)
    next(data.glob("old1/*")).rename(data / "old2/moved.png")
    with pytest.raises(InputError, match="have changed since"):
        pipeline.train(None, TINY | {"data.path": data}, out=tmp_path / "run", quiet=True)
