"""The contract of every baseline, and method-specific tests of those in the DCML paper."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import linprog

from dcml import registry
from dcml.learners.base import EpisodeLabels
from dcml.learners.methods import ct, deepemd, dih, spld
from dcml.specs import Range
from dcml.training.batches import iterate_episode_batches
from dcml.training.evaluation import sample_evaluation_episodes
from dcml.training.run import Run
from pipeline.inputs.sweeps import load_space
from tests.helpers import make_tiny_config
from tests.learning.methods import make_clusters, make_learner, sample_normal

pytestmark = pytest.mark.slow

BASELINES = sorted(set(registry.list_built_ins(registry.LEARNERS)) - {"maml", "fomaml", "anil", "protonet"})


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_has_the_dcml_trial_budget_and_bit_exact_resume(name, tmp_path):
    space = load_space(name)[0]
    dcml_space = load_space("dcml")[0]
    assert (space.base.learner.name, space.trial_count) == (name, dcml_space.trial_count)
    config = make_tiny_config(
        {"learner.name": name, "task.shots": 3, "train.whole_class_epochs": 1, "train.steps": 8}
    )
    for _ in range(3):
        Run(config, tmp_path / "broken").advance()
    runs = Run(config, tmp_path / "broken"), Run(config, tmp_path / "unbroken")
    assert runs[0].train()["test_accuracy"] == runs[1].train()["test_accuracy"]
    torch.testing.assert_close(runs[0].state.model.weights, runs[1].state.model.weights, atol=0, rtol=0)


SEARCHED = [
    (name, key, (domain.low, domain.high) if isinstance(domain, Range) else domain)
    for name in BASELINES
    for key, domain in load_space(name)[0].search.items()
    if key.startswith("learner.")
]


@pytest.mark.parametrize(("name", "key", "values"), SEARCHED)
def test_each_searched_key_changes_the_logits(name, key, values, tmp_path):
    logits = []
    for value in values:
        overrides = {"learner.name": name, key: value, "task.shots": 3, "curriculum.mode": "none"}
        run = Run(make_tiny_config(overrides | {"task.queries": 3, "train.steps": 8}), tmp_path / str(value))
        run.train()
        split = run.state.data.splits["val"]
        episodes = sample_evaluation_episodes(split, run.config.task, 2)
        logits.append(next(run.state.model.iterate_logits(torch.from_numpy(split.images), episodes)))
    assert not torch.equal(*logits)


def test_spld_selects_fewer_examples_from_a_larger_group():
    losses = torch.tensor([1.45, 0.5, 1.4, 1.45])
    assert spld.select_examples(losses, torch.tensor([0, 0, 0, 1]), 1, 1).tolist() == [
        False,
        True,
        True,
        True,
    ]
    losses = torch.arange(1.0, 11).square()
    labels = torch.arange(10)
    assert [
        int(make_learner("spld").reweight_losses(losses, labels, progress).count_nonzero())
        for progress in (0, 1)
    ] == [6, 10]


@pytest.mark.parametrize("focus", [0.0, 0.5, 2.0])
def test_focal_loss_and_inner_gradient_match_the_formula(focus):
    learner = make_learner("focal", {"learner.focus": focus})
    logits = sample_normal(1, 6, 3).requires_grad_()
    labels = torch.arange(6) // 2
    probability = logits[0].softmax(1)[range(6), labels]
    expected = -((1 - probability) ** focus) * probability.log()
    torch.testing.assert_close(
        learner.reweight_losses(F.cross_entropy(logits[0], labels, reduction="none"), labels, 0), expected
    )
    gradient = learner.compute_logit_gradient(logits, sample_normal(1, 3, 2, 16), True)
    torch.testing.assert_close(gradient, torch.autograd.grad(expected.mean(), logits)[0])


def test_dih_updates_only_sampled_examples_and_selects_the_lowest_hardness_per_class():
    hardness = dih.HardnessTracker(10, "cpu", 0.6)
    labels = np.arange(10) % 2
    assert hardness.select_examples(labels).all()
    hardness.record_losses(torch.tensor([0, 2, 2, 1]), torch.tensor([11.0, 3, 6, 0]))
    assert hardness.values[:4].tolist() == pytest.approx([2, 0.9, 1.5, 1])
    assert np.flatnonzero(~hardness.select_examples(labels)).tolist() == [0, 2]


@pytest.mark.parametrize("epochs", [1, 4])  # the last epoch is episodic
def test_cmaml_shrinks_its_tasks_in_stages(epochs, tmp_path):
    overrides = {"learner.name": "cmaml", "curriculum.mode": "none"}
    run = Run(make_tiny_config(overrides | {"train.steps": 80 * epochs, "train.epochs": epochs}), tmp_path)
    batches = list(
        iterate_episode_batches(run.config, run.state.curriculum.plan_epoch(epochs), run.state.model.learner)
    )
    assert [support.shape[2] for support, _ in batches] == [*np.repeat([5, 4, 3, 2], 10), *[1] * 40]
    assert all(support.shape == query.shape for support, query in batches)
    assert make_learner("cmaml", {"learner.multiplier": 1}).get_training_shape(0) == make_learner(
        "maml"
    ).get_training_shape(0)
    gradients = [
        make_learner(name).compute_logit_gradient(sample_normal(1, 8, 2), sample_normal(1, 2, 4, 16), True)
        for name in ("cmaml", "maml")
    ]
    torch.testing.assert_close(gradients[0], 2 * gradients[1])


def test_channel_transform_is_odd_and_increasing():
    values = torch.linspace(-3, 3, 61, dtype=torch.float64)
    transformed = ct.transform_channels(values, 1.3)
    torch.testing.assert_close(transformed, -transformed.flip(0), atol=1e-6, rtol=0)
    assert (transformed.diff() > 0).all() and transformed[40].item() == pytest.approx(1.569, abs=1e-3)


def test_rnnp_assigns_a_mislabeled_support_to_its_true_class():
    support, centres = make_clusters([[0, 0, 0, 0, 1], [1] * 5], 0.0)
    prototypes = make_learner("rnnp", {"learner.mix": 1.0}).compute_prototypes({}, support, False)
    torch.testing.assert_close(prototypes[0], centres)


@pytest.mark.parametrize("name", ["median", "weighted"])
def test_robust_prototypes_resist_an_outlier_and_equal_the_mean_up_to_two_shots(name):
    support, centres = make_clusters([[0, 0, 0, 0, 1], [1] * 5])
    assert (
        (make_learner(name).compute_prototypes({}, support, False)[0, 0] - centres[0]).norm()
        < 0.5
        < 2.5
        < (support[0, 0].mean(0) - centres[0]).norm()
    )
    for shots in (1, 2):
        truncated_support = support[:, :, -shots:]
        torch.testing.assert_close(
            make_learner(name).compute_prototypes({}, truncated_support, False), truncated_support.mean(2)
        )


def create_swapped_supports(seed):
    """Return unit supports [task, way, 5, 16] of random classes, and a mask of 1 swapped support per way."""
    support = sample_normal(8, 3, 1, 16, seed=seed) + 0.3 * sample_normal(8, 3, 5, 16, seed=seed + 1000)
    is_swapped = (torch.arange(5) == seed % 5).expand(8, 3, 5)
    return F.normalize(support.where(~is_swapped[..., None], support.roll(1, 1)), dim=3).float(), is_swapped


@pytest.mark.parametrize("name", ["rapnets", "ideal"])
def test_attention_learns_to_ignore_swapped_supports(name):
    learner = make_learner(name, {"task.shots": 5, "task.ways": 3})
    weights = dict(learner.named_parameters())

    def compute_swapped_attention(seed):
        support, is_swapped = create_swapped_supports(seed)
        if name == "ideal":
            return learner.compute_attention((support, support))[0][is_swapped].mean()
        return learner.denoiser(support.flatten(0, 1)).view_as(is_swapped)[is_swapped].mean()

    untrained_attention = compute_swapped_attention(999).item()
    optimizer = torch.optim.Adam(weights.values(), learner.learning_rate)
    for seed in range(40):
        support, is_swapped = create_swapped_supports(seed)
        query = (support * ~is_swapped[..., None]).sum(2)
        copies = 2 if name == "ideal" else 1  # it has two encoders
        logits = learner.classify(weights, support.tile(copies), query.tile(copies), training=True)
        optimizer.zero_grad()
        F.cross_entropy(logits.mT, torch.arange(3).expand(8, 3)).backward()
        optimizer.step()
    assert compute_swapped_attention(999) < 0.05 < 0.1 < untrained_attention


def test_ideal_assigns_a_swapped_support_to_its_true_class():
    learner = make_learner("ideal", {"task.shots": 4})
    support = F.normalize(make_clusters([[0, 0, 0, 1], [1, 1, 1, 1]], 0.0)[0], dim=3).float()
    _, cluster_attention = learner.compute_attention((support, support))
    expected = torch.tensor([[1 / 3, 0]] * 3 + [[0, 1 / 5]] * 5)
    torch.testing.assert_close(cluster_attention[0], expected, atol=1e-3, rtol=0)


def test_tranfs_learns_to_flag_and_ignore_swapped_supports():
    learner = make_learner("tranfs", {"task.ways": 3})
    weights = dict(learner.named_parameters())
    optimizer = torch.optim.Adam(weights.values(), 1e-3)
    (support, _) = make_clusters([[0, 0, 1], [1, 1, 2], [2, 2, 0]])
    support = support.float()
    is_swapped = torch.tensor([[[False, False, True]] * 3])
    for _ in range(400):  # the flag logits stay at their prior for about 200 steps
        optimizer.zero_grad()
        learner.compute_loss(
            weights, support[..., None, None, :], support[:, :, :1, None], {}, EpisodeLabels(None, is_swapped)
        ).auxiliary_loss.backward()
        optimizer.step()
    features = learner.embed_tasks(
        weights | {"backbone.residual": weights["backbone.residual"][None]}, support.flatten(1, 2), None
    )
    prototypes, flag_logits = learner.denoiser(features := features.view_as(support))
    assert ((flag_logits.sigmoid() - is_swapped.float()).abs() < 0.1).all()
    assert (prototypes - features[:, :, :2].mean(2)).norm() < 0.3 * (
        features.mean(2) - features[:, :, :2].mean(2)
    ).norm()
    torch.testing.assert_close(learner.denoiser(features.flip(2))[0], prototypes, atol=1e-4, rtol=0)


def test_deepemd_approximates_exact_transport_and_has_maximal_self_similarity():
    first = sample_normal(1, 1, 4, 16).relu()
    second = sample_normal(1, 1, 4, 16, seed=1).relu()
    assert deepemd.compute_matching_logits(first, first).item() == pytest.approx(12.5, abs=0.01)
    (first_vectors,) = first[0].numpy()
    (second_vectors,) = second[0].numpy()
    cosines = np.corrcoef(first_vectors, second_vectors)[:4, 4:]
    masses = [
        (a @ b.mean(0)).clip(min=0) + 0.001
        for a, b in ((first_vectors, second_vectors), (second_vectors, first_vectors))
    ]
    marginal_constraints = np.vstack([np.kron(np.eye(4), np.ones(4)), np.kron(np.ones(4), np.eye(4))])
    exact = linprog(
        -cosines.ravel(),
        A_eq=marginal_constraints,
        b_eq=np.concatenate([mass / mass.sum() for mass in masses]),
    )
    assert deepemd.compute_matching_logits(first, second).item() == pytest.approx(-12.5 * exact.fun, abs=0.25)
