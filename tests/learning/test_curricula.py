import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcml import registry
from dcml.curricula.curriculum import Curriculum
from dcml.curricula.pairs import NOISY, SIMILAR
from dcml.curricula.policy import Policy, PolicyContext
from dcml.schedule import build_schedule
from dcml.seeding import create_rng
from dcml.training.batches import sample_episodes
from tests.helpers import make_tiny_config
from tests.learning.test_proxies import make_clusters

POLICIES = registry.list_built_ins(registry.POLICIES)
BASE = {"train.epochs": 6, "train.steps": 600, "curriculum.proxy_epochs": 1, "curriculum.mu_start": 0.7}
BASE |= {"curriculum.mu_end": 0.9, "curriculum.lambda": 0.7}


def build_epoch_plans(overrides, classes=30, size=12, relabel=lambda labels: labels):
    """Return the config, each epoch's `EpochPlan` from synthetic proxy features, and the labels."""
    config = make_tiny_config(BASE | overrides)
    labels = relabel(make_clusters(classes, size, 0.3)[1])
    curriculum = Curriculum(config, labels, classes, np.ones(len(labels), bool))
    plans = []
    for epoch in range(1, config.epochs + 1):
        plans.append(curriculum.plan_epoch(epoch))
        curriculum.update_proxy_statistics(epoch, make_clusters(classes, size, 0.3, epoch)[0].float())
    return config, plans, labels


def sample_supports(overrides):
    config, plans, _ = build_epoch_plans(overrides)
    return np.concatenate([e.support for plan in plans for _, e in sample_episodes(config, plan)])


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("key", "value"),
    [("lambda", 0.6), ("mu_start", 0.8), ("mu_end", 0.95), ("sigma", 0.5), ("proxy_epochs", 2)]
    + [("mu_schedule", shape) for shape in ("constant", "step", "cosine")],
)
def test_each_searched_key_changes_the_episodes(policy, key, value):
    base = {"curriculum.policy": policy}
    assert (sample_supports(base) == sample_supports(base)).all()
    assert (sample_supports(base) != sample_supports(base | {f"curriculum.{key}": value})).any()


@pytest.mark.parametrize(
    ("shape", "progress_values"),
    [
        ("step", [0, 0, 1, 1, 1]),
        ("linear", [0, 0.25, 0.5, 0.75, 1]),
        ("cosine", [0, 0.14645, 0.5, 0.85355, 1]),
    ],
)
def test_mu_and_sigma_follow_the_schedule_shape(shape, progress_values):
    mu, sigma = zip(*select_class_thresholds(shape), strict=True)
    assert mu == pytest.approx([0.7 + 0.2 * progress for progress in progress_values], abs=1e-5)
    assert sigma == pytest.approx([0.9 * progress for progress in progress_values], abs=1e-5)


def test_constant_schedule_keeps_its_initial_thresholds():
    assert set(select_class_thresholds("constant")) == {(0.7, 0.9)}


def select_class_thresholds(shape):
    config = make_tiny_config(BASE | {"curriculum.mu_schedule": shape})
    policy = Policy(config)
    contexts = [
        PolicyContext(epoch.number, epoch.subject, *[None] * 5) for epoch in build_schedule(config)[1:]
    ]
    return [(policy.select_mu(context), policy.select_sigma(context)) for context in contexts]


@pytest.mark.parametrize("classes", [30, 210])
@pytest.mark.parametrize(
    ("strategy", "fraction"), [("symmetric", 1), ("asymmetric", 0.25), ("background", 1), ("mixture", 0.25)]
)
def test_strategies_allow_similar_pairs_from_subject_2_and_exclude_noisy_pairs(strategy, fraction, classes):
    config, plans, labels = build_epoch_plans({"curriculum.strategy": strategy}, classes)
    for plan in plans[1:]:
        class_sampler = plan.class_sampler
        tasks = labels[plan.sample_episodes(create_rng("test"), 400, config.task).support[..., 0]]
        pairs = np.array([list(itertools.permutations(task, 2)) for task in tasks])
        j = pairs[..., 0]
        slot = class_sampler.pairs.partition.slots[pairs[..., 1]]
        assert (
            class_sampler.pairs.partners[j, slot] == pairs[..., 1]
        ).all() and class_sampler.find_allowed_pairs()[j, slot].all()
        assert (class_sampler.groups[j, slot] != NOISY).all()
        similar_fraction = (class_sampler.groups[j, slot] == SIMILAR).any(1).mean()
        assert (
            0.3 * fraction < similar_fraction <= fraction + 0.05
            if plan.metrics["subject"] >= 2
            else similar_fraction == 0
        )


@pytest.mark.parametrize("classes", [30, 210])
def test_pretraining_excludes_the_same_pairs(classes):
    for plan in build_epoch_plans({}, classes)[1][1:]:
        class_sampler = plan.class_sampler
        is_excluded = (class_sampler.list_excluded_partners() != np.arange(classes)[:, None])[
            class_sampler.pairs.is_pair
        ]
        allows_similar_pairs = plan.metrics["subject"] >= 2
        assert (
            is_excluded.any()
            and (
                is_excluded
                == np.isin(
                    class_sampler.groups[class_sampler.pairs.is_pair],
                    [NOISY] if allows_similar_pairs else [NOISY, SIMILAR],
                )
            ).all()
        )


@pytest.mark.parametrize(
    ("policy", "noise", "kept_fraction"),
    [("refreshed", 0.1, 0.7), ("refreshed", 0.4, 0.6), ("paper", 0.1, 0.9)],
)
def test_automatic_lambda_sets_the_kept_fraction(policy, noise, kept_fraction):
    """A fraction 0.3 of the losses exceeds ln 10, the loss of a uniform prediction."""
    config = make_tiny_config(
        BASE | {"curriculum.lambda": "auto", "curriculum.policy": policy, "curriculum.mode": "ecl"}
    )
    curriculum = Curriculum(config, np.arange(100) // 10, 10, np.ones(100, bool))
    curriculum.update_proxy_statistics(1, torch.randn(100, 4, generator=torch.Generator().manual_seed(0)))
    curriculum.losses = np.log(np.arange(100) % 10 + 3.5)
    curriculum.estimated_noise = noise
    assert curriculum.plan_epoch(2).sampler.is_support.mean() == kept_fraction


def test_background_class_is_excluded_in_every_curriculum_epoch():
    def add_background_noise(labels):
        return np.where(create_rng("test", 1).random(len(labels)) < 0.15, 7, np.arange(len(labels)) % 30)

    for strategy, excluded_classes in (("background", [7]), ("auto", [7]), ("symmetric", [])):
        _, plans, _ = build_epoch_plans(
            {"curriculum.strategy": strategy, "curriculum.mode": "ccl"}, relabel=add_background_noise
        )
        assert all(
            np.flatnonzero(~plan.class_sampler.is_active).tolist() == excluded_classes for plan in plans[1:]
        )


@pytest.mark.parametrize("spread", [0.6, 2.0, 100.0])
@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_default_policy_excludes_no_class_without_evidence(noise, spread):
    features, labels, _ = make_clusters(30, 24, noise, spread=spread)
    curriculum = Curriculum(
        make_tiny_config(BASE | {"curriculum.mode": "ccl"}), labels, 30, np.ones(len(labels), bool)
    )
    curriculum.update_proxy_statistics(1, features)
    assert curriculum.plan_epoch(2).class_sampler.is_active.all()


def test_paper_policy_adds_classes_and_freezes_its_example_proxy():
    config, plans, _ = build_epoch_plans(
        {"curriculum.policy": "paper", "train.epochs": 9, "curriculum.mu_start": 0.9}, 50
    )
    assert [plan.class_sampler.is_active.sum() for plan in plans[1:]] == [
        30,
        35,
        40,
        45,
        50,
        50,
        50,
        50,
    ]
    assert (plans[1].sampler.is_support == plans[-1].sampler.is_support).all()
    tasks = plans[-1].sample_episodes(create_rng("test"), 50, config.task)
    assert (
        plans[-1].sampler.is_support[tasks.support].all()
        and not plans[-1].sampler.is_support[tasks.query].all()
    )
    assert plans[-1].objective(torch.arange(10.0).flip(0)[None]).tolist() == [3.0]  # mean of the lowest 7


def test_default_policy_filters_supports_and_queries_each_epoch():
    config, plans, _ = build_epoch_plans({})
    assert (plans[1].sampler.is_support != plans[-1].sampler.is_support).any()
    tasks = plans[-1].sample_episodes(create_rng("test"), 50, config.task)
    is_kept = plans[-1].sampler.is_support
    assert is_kept.mean() == 0.7 and is_kept[tasks.support].all() and is_kept[tasks.query].all()
    assert make_clusters(30, 12, 0.3)[2][is_kept].mean() < 0.1


@pytest.mark.parametrize(
    ("mode", "filters_classes", "filters_examples"),
    [("none", False, False), ("ccl", True, False), ("ecl", False, True), ("dcml", True, True)],
)
def test_mode_enables_class_and_example_curricula(mode, filters_classes, filters_examples):
    first, *_, last = build_epoch_plans({"curriculum.mode": mode})[1]
    assert first.class_sampler is None and first.sampler.is_support.all()
    assert (last.class_sampler is not None, not last.sampler.is_support.all()) == (
        filters_classes,
        filters_examples,
    )


@given(
    policy=st.sampled_from(POLICIES),
    quantiles=st.tuples(*[st.sampled_from([0.0, 0.01, 0.5, 1.0])] * 4),
    shape=st.sampled_from([(6, 6), (7, 6), (30, 5), (30, 20)]),
    shots=st.sampled_from([1, 5]),
    strategy=st.sampled_from(["auto", "mixture"]),
)
def test_episodes_can_be_sampled_at_any_threshold(policy, quantiles, shape, shots, strategy):
    options = dict(zip(("lambda", "mu_start", "mu_end", "sigma"), quantiles, strict=True))
    options |= {"lambda": max(options["lambda"], 1e-6), "policy": policy, "strategy": strategy}
    overrides = {f"curriculum.{key}": value for key, value in options.items()}
    config, plans, labels = build_epoch_plans(
        overrides | {"task.ways": shape[1], "task.shots": shots, "train.epochs": 3}, shape[0]
    )
    for plan in plans[1:]:
        tasks = plan.sample_episodes(create_rng("test"), 20, config.task)
        assert all(len(set(task)) == shape[1] for task in labels[tasks.support[..., 0]])
        assert plan.metrics["lambda_quantile"] - plan.metrics["lambda_relaxed"] == pytest.approx(
            options["lambda"]
        )
    assert plans[1].metrics["classes_relaxed"] > 0 or options["mu_start"] > 0.01
