"""Proxy statistics and Eq. 2–4, compared with a dense reference implementation."""

import numpy as np
import pytest
import torch
from scipy.linalg import sqrtm
from scipy.special import softmax
from scipy.stats import mannwhitneyu

from dcml.curricula import proxy
from dcml.curricula.noise_estimation import estimate_clean_probabilities
from dcml.curricula.pairs import EASY, NOISY, SIMILAR, PairStatistics
from dcml.curricula.partition import ClassPartition
from dcml.seeding import create_rng


def make_clusters(classes, size, noise, seed=0, spread=0.6):
    """Return clustered features, labels with a fraction `noise` mislabeled, and the mask of those."""
    rng = create_rng("test")
    true_labels = np.arange(classes * size) % classes
    is_mislabeled = rng.random(len(true_labels)) < noise
    labels = np.where(
        is_mislabeled, (true_labels + rng.integers(1, classes, len(true_labels))) % classes, true_labels
    )
    features = rng.normal(size=(classes, 16))[true_labels] + spread * create_rng("proxy", seed).normal(
        size=(len(true_labels), 16)
    )
    return torch.from_numpy(features), labels, is_mislabeled


def compute_dense_probabilities(features, labels, classes):
    def normalize_rows(x):
        return x / np.maximum(np.linalg.norm(x, axis=-1, keepdims=True), 1e-12)

    indices = np.arange(len(labels))
    members = np.eye(classes)[labels]
    centre = (members.T @ features / members.sum(0)[:, None]).mean(0)
    points = normalize_rows(features - centre)
    is_same_class = (labels == labels[:, None]) & (indices != indices[:, None])
    residuals = points - (members.T @ points)[labels] / members.sum(0)[labels, None]
    within_covariance = residuals.T @ residuals / len(points)
    shrinkage = max(0.2, 3 * 16 / (3 * 16 + len(points)))
    shrunk = (1 - shrinkage) * within_covariance + shrinkage * within_covariance.trace() / 16 * np.eye(16)
    points = normalize_rows(points @ np.linalg.inv(sqrtm(shrunk)))

    def compute_cosines(weights):
        weighted = points * weights[:, None]
        cosines = points @ normalize_rows(members.T @ weighted).T
        cosines[indices, labels] = (points * normalize_rows(is_same_class @ weighted)).sum(1)
        return cosines

    weights = np.ones(len(labels))
    for _ in range(2):
        weights = ((1 + compute_cosines(weights)[indices, labels]) / 2) ** 2
    probabilities_1x, probabilities_2x, probabilities_4x = (
        softmax(k * proxy.LOGIT_SCALE * compute_cosines(weights), 1) for k in (1, 2, 4)
    )
    partners = (members.T @ probabilities_1x - 1e9 * np.eye(classes)).argmax(1)[labels]
    given_probabilities = np.stack(
        [p[indices, labels] for p in (probabilities_1x, probabilities_2x, probabilities_4x)], 1
    )
    clean_probabilities = estimate_clean_probabilities(
        torch.from_numpy(given_probabilities), torch.from_numpy(probabilities_2x[indices, partners]), classes
    )
    return softmax(proxy.LOGIT_SCALE * compute_cosines(clean_probabilities.numpy()), 1)


@pytest.fixture(scope="module", params=[12, 230])
def proxy_case(request):
    """The statistics of 3 proxies, and the dense reference values of Eq. 2–3."""
    classes = request.param
    partition = ClassPartition(request.param, 5, 0)
    proxies = [make_clusters(classes, 6, 0.2, seed) for seed in range(3)]
    labels = proxies[0][1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(proxy, "_MAX_TABLE_CELLS", 50 if classes == 12 else 5000)
        all_statistics = [
            proxy.compute_proxy_statistics(features, labels, partition) for features, _, _ in proxies
        ]
    p = np.stack(
        [compute_dense_probabilities(features.numpy(), labels, classes) for features, _, _ in proxies]
    )
    mu = np.stack([p[:, labels == j].mean((0, 1)) for j in range(classes)])
    sigma = np.stack([np.sqrt(((p[:, labels == j] - mu[j]) ** 2).mean(1)).mean(0) for j in range(classes)])
    losses = -np.log(p[-1, np.arange(len(labels)), labels])
    return (
        PairStatistics([statistics.pairs for statistics in all_statistics], partition),
        mu,
        sigma,
        all_statistics[-1].losses,
        losses,
    )


def test_losses_match_leave_one_out_prototypes(proxy_case):
    np.testing.assert_allclose(*proxy_case[3:], atol=1e-9)


def test_cp_mean_and_cp_var_match_equations_2_and_3(proxy_case):
    pairs, mu, sigma, *_ = proxy_case
    j, slot = np.nonzero(pairs.partition.is_pair)
    np.testing.assert_allclose(pairs.mu[j, slot], mu[j, pairs.partners[j, slot]], atol=1e-7)
    np.testing.assert_allclose(pairs.sigma[j, slot], sigma[j, pairs.partners[j, slot]], atol=1e-7)
    np.testing.assert_allclose(pairs.compute_confusion(), 1 - mu.diagonal(), atol=1e-7)


def test_thresholds_are_quantiles_and_give_equation_4(proxy_case):
    pairs = proxy_case[0]
    groups = pairs.classify_pairs(pairs.compute_thresholds(0.75, 0.4))[:, : pairs.slot_count][
        pairs.partition.is_pair
    ]
    assert [np.mean(groups == g) for g in (EASY, SIMILAR, NOISY)] == pytest.approx(
        [0.75, 0.1, 0.15], abs=0.01
    )
    assert (pairs.classify_pairs(pairs.compute_thresholds(1, 0)) == EASY).all()
    assert (pairs.classify_pairs(pairs.compute_thresholds(0, 0)) == NOISY).all()
    assert (pairs.classify_pairs(pairs.compute_thresholds(0, 1)) == SIMILAR).all()


def test_weighted_reported_pairs_represent_all_pairs(proxy_case):
    pairs, mu, *_ = proxy_case
    weights = pairs.compute_report_weights()
    classes = len(mu)
    assert weights.sum(1) == pytest.approx(classes - 1)
    assert ((weights > 0).sum(1) == min(classes - 1, 24)).all()
    off_diagonal_mu = np.where(np.eye(classes), np.nan, mu)
    median = np.quantile(pairs.mu[weights > 0], 0.5, weights=weights[weights > 0], method="inverted_cdf")
    assert (off_diagonal_mu < median).sum() / (classes * (classes - 1)) == pytest.approx(0.5, abs=0.03)
    reports_max_pair = ((pairs.partners == np.nanargmax(off_diagonal_mu, 1)[:, None]) & (weights == 1)).any(1)
    assert reports_max_pair.mean() > 0.97


@pytest.mark.parametrize("noise", [0.0, 0.2, 0.5])
def test_proxy_finds_mislabeled_examples_and_their_fraction(noise):
    features, labels, is_mislabeled = make_clusters(60, 30, noise)
    statistics = proxy.compute_proxy_statistics(features, labels, ClassPartition(60, 5, 0))
    assert statistics.estimated_noise == pytest.approx(is_mislabeled.mean(), abs=0.04)
    if noise:
        assert (
            mannwhitneyu(statistics.losses[is_mislabeled], statistics.losses[~is_mislabeled]).statistic
            / is_mislabeled.sum()
            / (~is_mislabeled).sum()
            > 0.97
        )


@pytest.mark.parametrize(
    "target", [lambda true_labels: (true_labels + 1) % 60, np.zeros_like], ids=["partner", "background"]
)
def test_proxy_estimates_noise_directed_at_one_class(target):
    features, true_labels, _ = make_clusters(60, 30, 0)
    labels = np.where(create_rng("test", 2).random(len(true_labels)) < 0.3, target(true_labels), true_labels)
    statistics = proxy.compute_proxy_statistics(features, labels, ClassPartition(60, 5, 0))
    is_mislabeled = labels != true_labels
    assert statistics.estimated_noise == pytest.approx(is_mislabeled.mean(), abs=0.04)
    assert (
        is_mislabeled[
            statistics.losses < np.quantile(statistics.losses, 1 - statistics.estimated_noise)
        ].mean()
        < 0.06
    )


@pytest.mark.parametrize("sizes", [[2000] + [3] * 19, [500, 10], [400, 200, 50, 20, 8, 5]], ids=str)
def test_class_imbalance_is_not_estimated_as_noise(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rng = create_rng("test")
    features = rng.normal(size=(len(sizes), 48))[labels] + 0.8 * rng.normal(size=(len(labels), 48))
    statistics = proxy.compute_proxy_statistics(
        torch.from_numpy(features), labels, ClassPartition(len(sizes), 2, 0)
    )
    assert statistics.estimated_noise < 0.01 and np.mean(statistics.losses > np.log(len(sizes))) < 0.01


def test_clean_probabilities_match_the_closed_form():
    """With 7 of 10 labels at probability 1 and the rest at 0, the clean fraction is (7C − 10)/(10C − 10)."""
    given_probabilities = torch.tensor([1.0] * 7 + [0] * 3)[:, None].expand(-1, 3)
    clean_probabilities = estimate_clean_probabilities(given_probabilities, torch.zeros(10), 4)
    fraction = (7 * 4 - 10) / (10 * 4 - 10)
    assert clean_probabilities.tolist() == pytest.approx(
        [fraction / (fraction + (1 - fraction) / 4)] * 7 + [0] * 3, abs=1e-5
    )


@pytest.mark.parametrize("classes", [2, 9])
def test_constant_features_give_finite_statistics(classes):
    statistics = proxy.compute_proxy_statistics(
        torch.ones(36, 8), np.arange(36) % classes, ClassPartition(classes, 2, 0)
    )
    assert statistics.losses == pytest.approx(np.log(classes)) and 0 <= statistics.estimated_noise <= 1


def test_empty_and_single_example_classes_give_finite_statistics():
    features, labels, _ = make_clusters(8, 5, 0)
    labels[labels == 3], labels[0] = 4, 8
    statistics = proxy.compute_proxy_statistics(features, labels, ClassPartition(9, 5, 0))
    assert np.isfinite(statistics.losses).all() and np.isfinite(statistics.pairs.mean).all()


def test_pair_table_size_is_linear_in_the_class_count():
    assert ClassPartition(16_000, 5, 0).group_members.shape == (16_000, 100)
