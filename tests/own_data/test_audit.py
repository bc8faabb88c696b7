"""The audit's scores on features with known true labels, and its command and output files."""

import csv
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import pipeline
from dcml.audit import candidates
from dcml.audit.images import AuditedImages
from dcml.audit.label_scoring import score_labels
from dcml.audit.results import audit_labels
from dcml.backbones.pretrained import Encoder
from dcml.data.cache import Split
from tests.helpers import read_file_contents, read_parquet_rows, run_cli
from tests.own_data.images import write_class_directories
from tests.pipeline.browsing import needs_chromium, read_report

pytestmark = pytest.mark.slow

UNSAFE_NAMES = ["=1+1", "<img src=x onerror=alert(1)>", "$\\frac{$", "@home", "{{ 7*7 }}", "猫"]


def make_blobs(classes, class_size, spread=0.8, seed=0, features=48):
    rng = np.random.default_rng(seed)
    true_labels = np.repeat(np.arange(classes), class_size)
    centres = rng.normal(size=(classes, features))
    return centres, rng.normal(0, spread, (len(true_labels), features)), true_labels, rng


@pytest.mark.parametrize("classes", [2, 10, 120])
@pytest.mark.parametrize("ratio", [0.0, 0.1, 0.3])
def test_noisy_labels_and_their_fraction_are_estimated(classes, ratio):
    centres, offsets, true_labels, rng = make_blobs(classes, max(20, 200 // classes))
    is_mislabeled = rng.random(len(true_labels)) < ratio
    given_labels = np.where(
        is_mislabeled, (true_labels + rng.integers(1, classes, len(true_labels))) % classes, true_labels
    )
    scores = score_labels(torch.tensor(centres[true_labels] + offsets).float(), given_labels, classes)
    assert np.mean((scores.error_probabilities > 0.5) == is_mislabeled) > 0.98
    assert scores.error_probabilities.mean() == pytest.approx(is_mislabeled.mean(), abs=0.03)
    assert (
        np.sum(scores.suggested_labels[is_mislabeled] != true_labels[is_mislabeled])
        <= 0.02 * is_mislabeled.sum()
    )


@pytest.mark.parametrize("sizes", [[500] + [5] * 19, [500, 10], [400, 200, 50, 20, 8, 5]], ids=str)
@pytest.mark.parametrize("ratio", [0.0, 0.2])
def test_class_imbalance_causes_no_false_positives_or_negatives(sizes, ratio):
    rng = np.random.default_rng(0)
    true_labels = np.repeat(np.arange(len(sizes)), sizes)
    features = rng.normal(size=(len(sizes), 48))[true_labels] + 0.8 * rng.normal(size=(len(true_labels), 48))
    given_labels = np.where(rng.random(len(true_labels)) < ratio, rng.permutation(true_labels), true_labels)
    scores = score_labels(torch.tensor(features).float(), given_labels, len(sizes)).error_probabilities
    assert np.mean(scores[given_labels == true_labels] > 0.5) < 0.005
    assert ratio == 0 or roc_auc_score(given_labels != true_labels, scores) > 0.98


@settings(max_examples=15)
@given(
    st.lists(st.integers(0, 6), min_size=2, max_size=30).filter(lambda sizes: sum(sizes) > 1), st.booleans()
)
def test_scores_are_valid_for_any_class_sizes(sizes, identical):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    features = torch.randn(len(labels), 8, generator=torch.Generator().manual_seed(0)) * (not identical)
    scores = score_labels(features, labels, len(sizes))
    assert ((scores.error_probabilities >= 0) & (scores.error_probabilities <= 1 + 1e-9)).all() and (
        scores.suggested_labels != labels
    ).all()


def test_candidates_do_not_depend_on_the_batch_size(monkeypatch):
    centres, offsets, true_labels, _ = make_blobs(40, 6)
    arguments = (
        torch.tensor(centres[true_labels] + offsets),
        torch.tensor(true_labels),
        40,
        torch.ones(240).double(),
    )
    expected = candidates.find_candidate_classes(*arguments)
    monkeypatch.setattr(candidates, "_MAX_BATCH_ELEMENTS", 100)
    torch.testing.assert_close(tuple(candidates.find_candidate_classes(*arguments)), tuple(expected))


@pytest.mark.parametrize("classes", [12, 150])
def test_noisy_pairs_are_distinguished_from_similar_pairs(classes):
    centres, offsets, true_labels, rng = make_blobs(classes, 40, spread=0.5)
    centres[1] = centres[0] + 0.45 * rng.normal(size=48)
    given_labels = np.where((true_labels == 3) & (np.arange(len(true_labels)) % 4 == 0), 2, true_labels)
    given_labels[-1] = 5  # one mislabeled image makes a pair neither noisy nor similar
    names = [f"c{i}" for i in range(classes)]
    data = Split(
        None,
        list(map(str, range(len(given_labels)))),
        given_labels,
        given_labels,
        names,
        [],
        np.arange(len(given_labels)),
    )
    results = audit_labels(
        AuditedImages(data, data.ids, np.arange(len(given_labels))),
        torch.tensor(centres[true_labels] + offsets).float(),
    )
    scores = {(p["class_a"], p["class_b"]): (p["verdict"], p["misfiled"]) for p in results.pairs.to_pylist()}
    assert scores.pop(("c2", "c3")) == ("mixed up", 10)
    assert scores.pop(("c0", "c1")) == scores.pop(("c1", "c0")) == ("similar", 0)
    assert set(scores) <= {("c3", "c2")}  # mislabeled images shift the prototype of their given class
    assert results.classes.to_pylist()[0] == {
        "label": "c2",
        "images": 50,
        "suspects": 10,
        "estimated_noise": pytest.approx(0.2, abs=0.01),
    }


@pytest.fixture(scope="module")
def audit_run(tmp_path_factory, dinov2):
    directory = tmp_path_factory.mktemp("audited")
    true_classes = write_class_directories(directory / "data", UNSAFE_NAMES, 20, 0.2)
    before = read_file_contents(directory / "data")
    result = run_cli("audit", directory / "data", f"model.backbone={dinov2}", "--out", directory / "out")
    assert read_file_contents(directory / "data") == before
    return directory, true_classes, result


def test_audit_command_ranks_every_image_and_suggests_the_true_class(audit_run):
    directory, true_classes, result = audit_run
    examples = read_parquet_rows(directory / "out/examples.parquet")
    suspects = [row for row in examples if not row["kept"]]
    assert (
        sorted(row["id"] for row in examples) == sorted(true_classes)
        and suspects == examples[: len(suspects)]
    )
    assert all(row["likeliest_other"] == true_classes[row["id"]] for row in examples[:24])
    assert len(suspects) >= 22 and all(row["suggested_label"] == true_classes[row["id"]] for row in suspects)
    assert f"{len(suspects)} of 120 images" in result.stdout and "pretrained" in result.stdout
    assert len(read_parquet_rows(directory / "out/cp_stats.parquet")) == 6 * 5


def test_csv_equals_parquet_and_contains_no_formula(audit_run):
    with (audit_run[0] / "out/examples.csv").open(encoding="utf-8-sig", newline="") as file:
        csv_rows = list(csv.DictReader(file))
    assert [row["id"].removeprefix("'") for row in csv_rows] == [
        e["id"] for e in read_parquet_rows(audit_run[0] / "out/examples.parquet")
    ]
    assert {row["label"] for row in csv_rows} == {"'=1+1", "'@home", *UNSAFE_NAMES} - {"=1+1", "@home"}


@needs_chromium
def test_report_needs_no_network_and_escapes_class_names(audit_run):
    text, image_count = read_report(audit_run[0] / "out/report.html")
    assert all(name in text for name in UNSAFE_NAMES) and image_count > 22


def test_relabeling_reuses_the_cached_features(audit_run, dinov2, tmp_path, monkeypatch):
    data = shutil.copytree(audit_run[0] / "data", tmp_path / "data")
    true_classes = audit_run[1]
    overrides = {"model.backbone": dinov2}
    batch_sizes = []
    embed = Encoder.embed
    pipeline.audit(data, overrides, out=tmp_path / "out", quiet=True)
    for path, true_class in true_classes.items():
        (data / path).rename(data / true_class / path.rpartition("/")[2])
    monkeypatch.setattr(
        Encoder, "embed", lambda self, batch: batch_sizes.append(len(batch)) or embed(self, batch)
    )
    assert not pipeline.audit(data, overrides, out=tmp_path / "out", quiet=True).findings.suspects
    assert sum(batch_sizes) == 2  # to check the model


def test_edited_and_foreign_output_files_are_not_overwritten(audit_run, dinov2, tmp_path):
    out = shutil.copytree(audit_run[0] / "out", tmp_path / "out")
    (out / "examples.csv").write_text("my corrections")
    (tmp_path / "report.html").write_text("another report")
    for output_directory, name in ((out, "examples.csv"), (tmp_path, "report.html")):
        with pytest.raises(pipeline.InputError, match=f"holds a {name}"):
            pipeline.audit(audit_run[0] / "data", {"model.backbone": dinov2}, out=output_directory)


def test_audit_does_not_overwrite_its_input_table(audit_run, dinov2, tmp_path):
    data = shutil.copytree(audit_run[0] / "data", tmp_path / "data")
    pipeline.audit(data, {"model.backbone": dinov2}, out=data, quiet=True)
    with pytest.raises(pipeline.InputError, match="would overwrite its input"):
        pipeline.audit(data / "examples.csv", {"model.backbone": dinov2}, out=data)


def test_audit_can_train_its_feature_extractor(audit_run, tmp_path):
    overrides = {"model.backbone": "conv4", "train.steps": 24, "data.image_size": 16, "train.threads": 1}
    audit = pipeline.audit(audit_run[0] / "data", overrides, out=tmp_path, quiet=True)
    mislabeled_paths = {
        path for path, true_class in audit_run[1].items() if not path.startswith(f"{true_class}/")
    }
    assert len(mislabeled_paths & set(audit.findings.examples["id"].to_pylist()[:24])) >= 22
    assert "trained on these images" in str(audit)


def test_invalid_arguments_are_reported(audit_run, tmp_path):
    write_class_directories(tmp_path / "single", ["cat"], 3)
    for arguments, cause in (
        ([tmp_path / "single"], "two classes"),
        ([audit_run[0] / "data", "noise.ratio=0.2"], "no use for noise.ratio"),
        (
            [audit_run[0] / "data", "model.backbone=nobody/nothing"],
            "could not load the image model nobody/nothing",
        ),
    ):
        assert cause in run_cli("audit", *arguments, "--out", tmp_path / "out", status=2).stderr
    assert not (tmp_path / "out").exists()
