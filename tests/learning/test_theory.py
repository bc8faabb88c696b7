"""The bounds, compared with the papers' explicit formulas."""

from math import exp, inf, log, sqrt

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import pipeline
from dcml import theory
from dcml.theory import BoundParameters
from dcml.training.run import Run
from tests.helpers import make_tiny_config, run_cli
from tests.own_data.images import write_class_directories

GAPS = (
    theory.compute_task_gap,
    theory.compute_subject_gap,
    theory.compute_curriculum_gap,
    theory.compute_whole_class_gap,
    theory.compute_meta_learning_gap,
)


def test_each_gap_matches_its_formula():
    parameters = BoundParameters(6000, 60, 5, 2, 8, 0.2, "auto", 9, 101, 3.0, 2.0, 1e-4, 1e-2, 2.0, 0.0, 0.1)
    expected = [
        sqrt((5 + log(40 / 0.1)) / 78),
        sqrt((3 + log(202 / 0.1)) / 200) + sqrt((5 + log(2 * 101 * 40 / 0.1)) / 78),
        (3.5 - log(0.05)) / 3
        + sqrt((3 + log(36 * 101 / 0.1)) / 200)
        + sqrt((5 + log(36 * 101 * 40 / 0.1)) / 78),
        2e-4 + (2.4 + 2) * sqrt(60 * log(10) / (2 * 6000 * 48)),
        2e-4 + 2e-2 + (4.8 + 2) * sqrt(250 * log(10) / (2 * 6000 * 48)),
    ]
    assert [gap(parameters) for gap in GAPS] == pytest.approx(expected)


@given(st.integers(2, 10_000), st.floats(0, 1))
def test_entropy_and_noise_conversions_are_inverses(classes, fraction):
    noise = theory.convert_entropy_to_noise(entropy := fraction * log(classes), classes)
    assert 1 - noise == pytest.approx(exp(entropy) / classes)
    assert theory.convert_noise_to_entropy(noise, classes) == pytest.approx(entropy, abs=1e-9)


@given(st.floats(0, 0.98), st.floats(0.001, 0.02))
def test_every_bound_is_non_decreasing_in_noise(noise, increment):
    assert all(
        gap(BoundParameters(noise=noise + increment)) >= gap(BoundParameters(noise=noise)) for gap in GAPS
    )


@given(st.integers(2, 30), st.integers(1, 20), st.integers(30, 5000))
def test_corollary_2_predicts_the_tighter_bound_for_large_datasets(ways, shots, classes):
    parameters = BoundParameters(10**12, classes, ways, shots, 0, beta=0.0, meta_beta=0.0)
    assert (theory.compute_task_size(parameters) < classes) == (
        theory.compute_meta_learning_gap(parameters) < theory.compute_whole_class_gap(parameters)
    )


def test_vacuous_bounds_are_marked():
    marked = {name[:6] for name, bound in pipeline.bounds().by_theorem.items() if bound.vacuous}
    assert marked == {"DCML 3"} and theory.compute_task_gap(BoundParameters(noise=1.0)) == inf
    first_term = (0.5 - log(0.025)) / sqrt(17), (0.5 - log(0.025)) / sqrt(18)
    assert first_term[0] > 1 > first_term[1] < theory.compute_curriculum_gap(BoundParameters(subjects=18))


def test_bounds_command_counts_images_and_writes_a_plot(tmp_path):
    write_class_directories(tmp_path / "data", list("abcdef"), 2)
    stdout = run_cli("bounds", "--data", tmp_path / "data", "noise=0.5", "--out", tmp_path / "b.png").stdout
    assert (
        "images=12 classes=6" in stdout and f"{log(3):.4f} nats" in stdout and "275 is not below 6" in stdout
    )
    assert Image.open(tmp_path / "b.png").width > 1000
    assert "every label is clean" in run_cli("bounds", "entropy=9", status=2).stderr


def test_noise_entropy_is_equivalent_to_a_noise_ratio(tmp_path):
    entropy_run = Run(make_tiny_config({"noise.ratio": 0.0, "noise.entropy": log(70)}), tmp_path / "entropy")
    assert (
        entropy_run.state.data.labels == Run(make_tiny_config(), tmp_path / "ratio").state.data.labels
    ).all()
    with pytest.raises(pipeline.InputError, match="give one of them"):
        make_tiny_config({"noise.entropy": 1.0})
