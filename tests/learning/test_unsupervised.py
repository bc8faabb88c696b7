"""Unsupervised learners: UMTRA, CACTUs and MINO."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from dcml.learners.methods import mino
from dcml.seeding import create_rng
from dcml.training.batches import iterate_episode_batches
from dcml.training.clustering import cluster_features
from dcml.training.inputs import load_inputs
from dcml.training.run import Run
from tests.helpers import make_tiny_config
from tests.learning.methods import sample_normal


@pytest.mark.parametrize("name", ["umtra", "cactus", "mino"])
def test_unsupervised_training_is_independent_of_labels(name, tmp_path):
    config = make_tiny_config({"learner.name": name, "train.steps": 8})
    inputs = load_inputs(config)
    labels = create_rng("test").permutation(inputs.splits["train"].true_labels)
    train = replace(inputs.splits["train"], true_labels=labels, given_labels=labels)
    runs = (
        Run(config, tmp_path / "true"),
        Run(config, tmp_path / "shuffled", inputs=replace(inputs, splits=inputs.splits | {"train": train})),
    )
    assert runs[0].train()["val_accuracy"] == runs[1].train()["val_accuracy"]
    torch.testing.assert_close(runs[0].state.model.weights, runs[1].state.model.weights, atol=0, rtol=0)


@pytest.mark.parametrize("augment", ["none", "turn"])
def test_pretraining_classifies_new_clusters_from_the_first_step(augment, tmp_path, monkeypatch):
    monkeypatch.setattr("dcml.data.transforms._BEND_AMPLITUDE", 0)  # untrained features are not robust
    overrides = {"learner.name": "mino", "learner.clustering": "kmeans", "learner.clusters": 100}
    overrides |= {"train.whole_class_epochs": 4, "train.augment": augment, "train.lr": 1e-6}
    run = Run(
        make_tiny_config(overrides | {"curriculum.mode": "none", "curriculum.proxy_epochs": 1}), tmp_path
    )
    run.train()
    random_accuracy = 1 / (100 * run.config.turns)
    assert min(row["train_accuracy"] for row in run.metrics[1:]) > 10 * random_accuracy


def test_umtra_queries_equal_supports_before_augmentation(tmp_path):
    run = Run(make_tiny_config({"learner.name": "umtra"}), tmp_path)
    support, query = next(
        iterate_episode_batches(run.config, run.state.curriculum.plan_epoch(4), run.state.model.learner)
    )
    assert (support == query).all() and all(len(set(task.ravel())) == 5 for task in support)


@pytest.mark.parametrize(
    "overrides", [{"learner.eps": 0.5}, {"learner.clustering": "kmeans", "learner.clusters": 100}]
)
def test_clusters_do_not_merge_distant_features(overrides):
    true_labels = np.arange(300) // 30
    features = np.eye(10)[true_labels] + 0.02 * sample_normal(300, 10).numpy()
    cluster_labels = cluster_features(
        features, make_tiny_config({"learner.name": "mino", "learner.whiten": "off"} | overrides), 1
    )
    assert (
        all(len(set(true_labels[cluster_labels == cluster])) == 1 for cluster in set(cluster_labels))
        and len(set(cluster_labels)) >= 10
    )


def test_dbscan_does_not_merge_clusters_of_different_cells():
    true_labels = np.arange(6000) // 100
    features = sample_normal(60, 32, seed=1).numpy()[true_labels] + 0.02 * sample_normal(6000, 32).numpy()
    cluster_labels = cluster_features(
        features, make_tiny_config({"learner.name": "mino", "learner.eps": 0.3}), 1
    )
    assert len(set(cluster_labels)) == len(set(zip(true_labels, cluster_labels, strict=True))) == 60


def test_svcca_is_affine_invariant_and_small_for_independent_inputs():
    logits = sample_normal(3, 200, 5)
    assert mino.compute_svcca(logits, 2 * logits + 1).tolist() == pytest.approx([1] * 3)
    assert mino.compute_svcca(logits, sample_normal(3, 200, 5, seed=1)).max() < 0.25
