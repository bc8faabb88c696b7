"""The contract of every learner."""

import numpy as np
import pytest
import torch

from dcml import registry
from dcml.data.episodes import Episodes
from dcml.learners.methods import protonet
from dcml.learners.model import Model
from dcml.training.evaluation import evaluate, sample_evaluation_episodes
from dcml.training.run import Run
from tests.helpers import make_tiny_config

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=registry.list_built_ins(registry.LEARNERS))
def learner(request):
    return request.param


@pytest.fixture(scope="module", params=["inductive", "batch"])
def run(request, learner, tmp_path_factory):
    overrides = {
        "learner.name": learner,
        "model.norm": request.param,
        "curriculum.mode": "none",
        "train.whole_class_epochs": 0,
        "noise.ratio": 0.0,
    }
    budget = {"train.steps": 80, "train.epochs": 2, "model.width": 16, "eval.episodes": 60, "task.shots": 3}
    run = Run(make_tiny_config(overrides | budget), tmp_path_factory.mktemp("run"))
    while not run.ended:
        run.advance()
    return run


def compute_logits(run, transform=lambda episodes: episodes):
    split = run.state.data.splits["val"]
    episodes = transform(sample_evaluation_episodes(split, run.config.task, 4))
    return torch.cat(list(run.state.model.iterate_logits(torch.from_numpy(split.images), episodes)))


def test_training_improves_on_the_untrained_model(run):
    untrained = Model(run.config, run.state.model.image_shape, run.hardware)
    untrained.calibrate_statistics(run.state.images, np.arange(0, len(run.state.images), 10))
    baseline = evaluate(untrained, run.state.data.splits["val"], run.config, run.config.eval.episodes)
    assert run.metrics[-1]["val_accuracy"] > baseline.mean + baseline.ci95


def test_transductive_flag_matches_dependence_on_other_queries(run):
    def replace_queries(episodes):
        query = episodes.query.copy()
        query[:, 1:] = 0
        return Episodes(episodes.support, query)

    is_unchanged = torch.allclose(
        compute_logits(run)[:, :3], compute_logits(run, replace_queries)[:, :3], atol=1e-4
    )
    assert is_unchanged != run.state.model.learner.transductive
    assert run.state.model.learner.transductive == (run.config.model.norm == "batch")


def test_tasks_are_independent_and_do_not_modify_weights(run):
    weights = {name: weight.clone() for name, weight in run.state.model.weights.items()}
    batch_logits = compute_logits(run)
    assert batch_logits.shape == (4, 15, 5)
    torch.testing.assert_close(
        compute_logits(run, lambda episodes: episodes[3:]), batch_logits[3:], atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(run.state.model.weights, weights, atol=0, rtol=0)


def test_logits_are_invariant_to_shot_order(run):
    flipped = compute_logits(run, lambda episodes: Episodes(episodes.support[..., ::-1], episodes.query))
    torch.testing.assert_close(flipped, compute_logits(run), atol=1e-3, rtol=1e-4)


def test_shared_embeddings_match_per_task_logits(run):
    """Feature learners embed each image once for all episodes."""
    model = run.state.model
    split = run.state.data.splits["val"]
    images = torch.from_numpy(split.images)
    episodes = sample_evaluation_episodes(split, run.config.task, 4)
    support, query = (
        model.gather_pixels(images, model.to_device(indices))
        for indices in (episodes.support, episodes.query)
    )
    statistics = None if model.learner.transductive else model.statistics
    per_task_logits = model.learner.compute_logits(
        model.weights, support, query.flatten(1, 2), statistics, training=False
    )
    torch.testing.assert_close(compute_logits(run), per_task_logits, atol=1e-4, rtol=1e-4)


def test_confidence_interval_is_computed_over_episodes(run):
    episode_accuracies = (compute_logits(run).argmax(2).numpy() == np.arange(5).repeat(3)).mean(1)
    accuracy = evaluate(run.state.model, run.state.data.splits["val"], run.config, 4)
    assert accuracy == pytest.approx((episode_accuracies.mean(), 1.96 * episode_accuracies.std(ddof=1) / 2))


def test_protonet_logits_are_negative_distances():
    support = torch.tensor([[[[0.0, 0], [2, 0]], [[4, 4], [4, 6]]]])
    protonet_learner = protonet.ProtoNet(None, make_tiny_config({"model.norm": "batch"}))
    assert protonet_learner.classify({}, support, torch.tensor([[[1.0, 1]]]), training=False).tolist() == [
        [[-1, -5]]
    ]


def test_inductive_protonet_normalizes_features():
    support = torch.tensor([[[[2.0, 0, 1]], [[0, 8, 4]]]])
    query = torch.tensor([[[9.0, 3, 6]]])
    logits = protonet.ProtoNet(None, make_tiny_config()).classify({}, support, query, training=False)
    torch.testing.assert_close(logits, torch.tensor([[[0.0, -20]]]))
