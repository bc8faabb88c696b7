import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dcml import registry
from dcml.config.sections import NoiseConfig
from dcml.errors import InputError
from dcml.noise.model import inject_label_noise
from dcml.training.inputs import load_inputs
from dcml.training.training_data import TrainingData
from tests.helpers import make_split, make_tiny_config

KINDS = registry.list_built_ins(registry.NOISE_KINDS)
SPLIT = make_split([100] * 40, [f"family{i // 5}" for i in range(40)])


def measure_class_noise(labels):
    return np.bincount(SPLIT.true_labels, labels != SPLIT.true_labels) / 100


@pytest.mark.parametrize("kind", KINDS)
@given(
    sizes=st.lists(st.integers(10, 30), min_size=6, max_size=12),
    ratio=st.floats(0, 0.3),
    spread=st.sampled_from(["even", "uneven"]),
    seed=st.integers(0, 99),
)
def test_noise_ratio_equals_the_fraction_of_changed_labels(kind, sizes, ratio, spread, seed):
    split = make_split(sizes)
    config = NoiseConfig(kind, ratio, spread)
    labels = inject_label_noise(split, config, seed)
    assert (labels != split.true_labels).sum() == round(ratio * sum(sizes))
    assert set(labels) <= set(range(len(sizes)))
    assert (labels == inject_label_noise(split, config, seed)).all()
    assert (split.given_labels == np.repeat(np.arange(len(sizes)), sizes)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_noisy_labels_depend_on_the_seed(kind):
    assert (
        inject_label_noise(SPLIT, NoiseConfig(kind, 0.3), 0)
        != inject_label_noise(SPLIT, NoiseConfig(kind, 0.3), 1)
    ).any()


def test_spread_sets_the_per_class_noise_ratios():
    assert (
        measure_class_noise(inject_label_noise(SPLIT, NoiseConfig("symmetric", 0.4, "even"), 0)) == 0.4
    ).all()
    uneven = measure_class_noise(inject_label_noise(SPLIT, NoiseConfig("symmetric", 0.6), 0))
    assert uneven.min() < 0.25 and uneven.max() == 0.85
    assert measure_class_noise(inject_label_noise(SPLIT, NoiseConfig("asymmetric", 0.4), 0)).max() == 0.5


def test_asymmetric_noise_targets_one_class_of_the_same_family():
    labels = inject_label_noise(SPLIT, NoiseConfig("asymmetric", 0.3), 0)
    transitions = {(a, b) for a, b in zip(SPLIT.true_labels, labels, strict=True) if a != b}
    assert len(transitions) == 40 and all(a // 5 == b // 5 for a, b in transitions)


def test_asymmetric_noise_without_families_targets_the_nearest_mean_image():
    split = make_split([20] * 9)
    assert set(abs(inject_label_noise(split, NoiseConfig("asymmetric", 0.3), 0) - split.true_labels)) == {
        0,
        1,
    }


def test_background_noise_targets_one_class():
    labels = inject_label_noise(SPLIT, NoiseConfig("background", 0.1), 0)
    assert len(set(labels[labels != SPLIT.true_labels])) == 1


def test_mixture_noise_has_the_expected_component_fractions():
    labels = inject_label_noise(SPLIT, NoiseConfig("mixture", 0.5), 0)
    is_mislabeled = labels != SPLIT.true_labels
    is_background = labels[is_mislabeled] == np.bincount(labels[is_mislabeled]).argmax()
    is_same_family = labels[is_mislabeled] // 5 == SPLIT.true_labels[is_mislabeled] // 5
    assert is_background.mean() == pytest.approx(0.2 + 0.8 / 40, abs=0.02)
    assert (is_same_family & ~is_background).mean() == pytest.approx(0.3 + 0.5 * 4 / 39, abs=0.03)


def test_an_impossible_ratio_is_rejected():
    with pytest.raises(InputError, match=r"at most 0\.5"):
        inject_label_noise(SPLIT, NoiseConfig("asymmetric", 0.6), 0)


def test_splits_are_independent_of_seed_and_noise():
    first, second = (
        TrainingData(c, load_inputs(c))
        for c in (make_tiny_config(), make_tiny_config({"seed": 5, "noise.ratio": 0.5}))
    )
    for name, split in first.splits.items():
        assert split.classes == second.splits[name].classes
        assert (second.splits[name].given_labels == split.true_labels).all()
    assert second.is_mislabeled.mean() == 0.5
