"""Logistic-regression, multi-task and dynamic heads, and tasks with a variable number of ways."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression

from dcml import registry
from dcml.backbones.nets.conv4 import Conv4
from dcml.learners.base import EpisodeLabels
from dcml.learners.common.head import HEAD_NAMES
from dcml.training.batches import iterate_episode_batches
from dcml.training.run import Run
from dcml.training.saved_model import evaluate_saved
from tests.helpers import make_tiny_config
from tests.learning.methods import make_learner, sample_normal


@pytest.mark.parametrize("shots", [1, 5, 20])
def test_wct_matches_scikit_learn_logistic_regression(shots):
    support = sample_normal(1, 5, shots, 16).abs() + sample_normal(1, 5, 1, 16, seed=1).abs()
    query = sample_normal(1, 9, 16, seed=2).abs()
    reference = LogisticRegression(tol=1e-10).fit(
        F.normalize(support[0].flatten(0, 1)), np.arange(5).repeat(shots)
    )
    probabilities = make_learner("wct").classify({}, support, query, training=False)[0].softmax(1)
    assert probabilities.numpy() == pytest.approx(reference.predict_proba(F.normalize(query[0])), abs=1e-3)
    assert make_tiny_config({"learner.name": "wct"}).whole_class_epochs == make_tiny_config().epochs


def test_mtl_step_updates_only_the_backbone_and_the_sampled_heads():
    learner = make_learner("mtl")
    support = sample_normal(2, 5, 1, 1, 1, 16).float()
    weights = dict(learner.named_parameters())
    episode_labels = EpisodeLabels(torch.tensor([[7, 0, 1, 2, 3], [9, 0, 1, 2, 3]]), None)
    learner.compute_loss(
        weights, support, support[:, :, 0], {}, episode_labels
    ).logits.square().sum().backward()
    assert weights["heads"].grad.abs().sum((1, 2)).nonzero().flatten().tolist() == [7, 9]
    assert weights["backbone.residual"].grad.any()


@pytest.mark.parametrize("name", ["maml", "anil", "protonet", "mtl"])
def test_one_model_trains_and_evaluates_with_variable_ways(name, tmp_path):
    overrides = {"learner.name": name, "task.ways": 6, "task.least_ways": 2, "train.whole_class_epochs": 0}
    run = Run(
        make_tiny_config(overrides | {"train.steps": 40, "train.epochs": 1, "curriculum.mode": "none"}),
        tmp_path,
    )
    batches = iterate_episode_batches(run.config, run.state.curriculum.plan_epoch(1), run.state.model.learner)
    assert {support.shape[1] for support, _ in batches} == {2, 3, 4, 5, 6}
    mixed_accuracy = run.train()["test_accuracy"]
    (result_2_way, result_12_way) = (evaluate_saved(tmp_path, {"task.ways": n}) for n in (2, 12))
    assert result_2_way["test_accuracy"] > mixed_accuracy > result_12_way["test_accuracy"] > 2 / 12


@pytest.mark.parametrize("norm", ["inductive", "batch"])
@pytest.mark.parametrize(("name", "steps"), [("maml", 1), ("maml", 3), ("fomaml", 2)])
def test_dynamic_head_matches_a_zero_initialized_static_head(name, steps, norm):
    def compute_logits_and_gradients(head):
        overrides = {
            "learner.name": name,
            "learner.inner_steps": steps,
            "learner.head": head,
            "model.norm": norm,
        }
        torch.manual_seed(0)
        learner = registry.load_class(registry.LEARNERS, name)(Conv4(1, 16, 4), make_tiny_config(overrides))
        weights = dict(learner.double().named_parameters())
        statistics = None if norm == "batch" else {}
        if statistics is not None:
            with torch.no_grad():
                learner.embed_images(weights, sample_normal(20, 16, 16, 1), statistics)
        support = sample_normal(2, 5, 2, 16, 16, 1)
        query = sample_normal(2, 10, 16, 16, 1, seed=1)
        logits = learner.compute_logits(weights, support, query, statistics, training=True)
        logits.square().sum().backward()
        return logits, {name: weight.grad for name, weight in weights.items() if name not in HEAD_NAMES}

    torch.testing.assert_close(
        compute_logits_and_gradients("dynamic"), compute_logits_and_gradients("static")
    )


def test_task_title_shows_the_range_of_ways():
    assert (
        make_tiny_config().task.title == make_tiny_config({"task.least_ways": 5}).task.title == "5-way 1-shot"
    )
    assert make_tiny_config({"task.least_ways": 2, "task.shots": 3}).task.title == "2- to 5-way 3-shot"
