"""Mislabeled supports, and their correction by `learner.defence`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dcml.data.episodes import swap_supports
from dcml.learners.common.label_correction import create_one_hot_labels, estimate_soft_labels
from dcml.seeding import create_rng
from dcml.training.run import Run
from dcml.training.saved_model import evaluate_saved
from tests.helpers import make_tiny_config
from tests.learning.methods import make_clusters


@given(st.integers(2, 6), st.integers(1, 8), st.floats(0, 1))
def test_swapped_supports_stay_in_their_task_and_within_max_fraction(ways, shots, max_fraction):
    support = np.arange(20 * ways * shots).reshape(20, ways, shots)
    swapped = swap_supports(create_rng("test"), support, max_fraction)
    assert (np.sort(swapped.reshape(20, -1)) == support.reshape(20, -1)).all()
    assert (swapped // shots != support // shots).sum(2).max() == min(round(max_fraction * shots), shots - 1)


def test_label_correction_relabels_noisy_supports_and_preserves_clean_ones():
    true_labels = [[(way + shot * (shot < 3)) % 5 for shot in range(5)] for way in range(5)]
    soft_labels = estimate_soft_labels(make_clusters(true_labels, 1.0)[0])
    assert soft_labels[0].argmax(1).tolist() == np.ravel(true_labels).tolist()
    assert soft_labels.sum(1).flatten().tolist() == pytest.approx([5] * 5)
    clean = make_clusters([[way] * 5 for way in range(5)], 1.0)[0]
    torch.testing.assert_close(estimate_soft_labels(clean), create_one_hot_labels(clean), atol=0.01, rtol=0)


@pytest.mark.parametrize("name", ["maml", "anil", "protonet"])
def test_label_correction_improves_accuracy_with_noisy_supports(name, tmp_path):
    overrides = {
        "learner.name": name,
        "noise.ratio": 0.0,
        "model.width": 16,
        "train.steps": 120,
        "curriculum.mode": "none",
    }
    Run(make_tiny_config(overrides), tmp_path).train()
    noise_overrides = {"task.shots": 5, "eval.support_noise": 0.4, "eval.episodes": 100}
    corrected_accuracy, uncorrected_accuracy = (
        evaluate_saved(tmp_path, noise_overrides | {"learner.defence": d})["test_accuracy"]
        for d in ("on", "off")
    )
    assert corrected_accuracy > uncorrected_accuracy + 0.02
