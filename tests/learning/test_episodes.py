import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from dcml.config.sections import TaskConfig
from dcml.data.episodes import EpisodeSampler
from dcml.seeding import create_rng
from dcml.training.evaluation import sample_evaluation_episodes
from tests.helpers import make_split


@given(
    seed=st.integers(0, 999),
    shots=st.integers(1, 4),
    queries=st.integers(1, 8),
    has_extra_queries=st.booleans(),
)
def test_episodes_respect_the_masks_and_repeat_queries_only_in_small_classes(
    seed, shots, queries, has_extra_queries
):
    rng = create_rng("test", seed)
    labels = rng.integers(10, size=120)
    is_support = rng.random(120) < 0.5
    is_query = is_support | (has_extra_queries & (rng.random(120) < 0.5))
    sampler = EpisodeSampler(labels, 10, is_support, is_query)
    counts = np.bincount(labels[is_query], minlength=10)
    assert (
        sampler.find_usable_classes(shots)
        == (counts > shots) & (np.bincount(labels[is_support], minlength=10) >= shots)
    ).all()
    assume(sampler.find_usable_classes(shots).sum() >= 3)
    episodes = sampler.sample_uniform(rng, 10, TaskConfig(3, shots, queries))
    assert is_support[episodes.support].all() and is_query[episodes.query].all()
    for task in zip(episodes.support, episodes.query, strict=True):
        assert len(set(labels[task[0][:, 0]])) == 3
        for support, query in zip(*task, strict=True):
            (label,) = set(labels[support]) | set(labels[query])
            assert len(set(support)) == shots and not set(support) & set(query)
            assert len(set(query)) == queries or counts[label] < shots + queries


def test_examples_are_sampled_uniformly():
    episodes = EpisodeSampler(np.arange(60) % 6, 6).sample_uniform(
        create_rng("test"), 5000, TaskConfig(3, 2, 4)
    )
    for indices in (episodes.support[:, 0, 0], episodes.support[:, 2, 1], episodes.query[:, 1, 3]):
        assert chisquare(np.bincount(indices)).pvalue > 0.001


def test_evaluation_episodes_are_a_prefix_of_a_larger_sample():
    small_sample, large_sample = (
        sample_evaluation_episodes(make_split([20] * 9), TaskConfig(), count) for count in (130, 400)
    )
    assert (
        len(small_sample) == 130
        and (small_sample.query == large_sample.query[:130]).all()
        and (small_sample.support == large_sample.support[:130]).all()
    )


@pytest.mark.parametrize(("shots", "noise"), [(5, 0.4), (1, 0.4), (3, 1.0)])
def test_support_noise_swaps_in_other_classes_of_the_task(shots, noise):
    split = make_split([30] * 9)
    task = TaskConfig(5, shots, 10)
    clean = sample_evaluation_episodes(split, task, 50)
    noisy = sample_evaluation_episodes(split, task, 50, noise)
    assert (clean.query == noisy.query).all()
    true_labels = split.true_labels[noisy.support]
    given_labels = split.true_labels[clean.support]
    assert (true_labels != given_labels).mean((1, 2)) == pytest.approx(noise)
    for i in range(50):
        assert set(true_labels[i].flat) <= set(given_labels[i].flat)
        assert len({*noisy.support[i].flat, *noisy.query[i].flat}) == 5 * (shots + 10)
