"""What a sweep runs, stops and reports."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from dcml.errors import InputError, RunError
from dcml.seeding import create_rng
from dcml.specs import Range
from pipeline.store import best_trial
from pipeline.store.records import SweepStore
from pipeline.store.statistics import Estimate, classify_gain
from pipeline.store.summary import Summary
from pipeline.sweeps.coordinator import Coordinator
from search_spaces.sampling import compute_sobol_point
from tests.helpers import read_file_contents
from tests.pipeline.simulation import compute_peaked_accuracy, create_store, get_lambda, simulate_sweep


def test_poor_trials_stop_early_but_never_while_identical(tmp_path):
    trials = simulate_sweep(create_store(tmp_path, overrides={"sweep.trials": 24})).list_trials(0.4)
    pruned = [trial for trial in trials if trial.state == "pruned"]
    assert len(pruned) >= 8 and all(len(t.metrics) > t.config.proxy_epochs for t in pruned)
    assert min(abs(get_lambda(trial) - 0.75) for trial in trials if trial.state == "complete") < 0.03


def test_late_start_within_the_margin_is_not_pruned(tmp_path):
    def overtake_late(record, epoch):
        if record.config.proxy_epochs == 1:
            return 0.5
        return 0.495 if epoch < 6 else 0.6

    overrides = {"search": {"curriculum.proxy_epochs": [1, 3]}, "sweep.seeds": 0}
    store = simulate_sweep(create_store(tmp_path, overrides=overrides), overtake_late, workers=1)
    assert best_trial.get_best_trial(store, 0.4).config.proxy_epochs == 3


def test_default_and_trials_with_another_schedule_are_never_pruned(tmp_path):
    (tmp_path / "space.yaml").write_text("search: {train.steps: [100, 200, 400]}\nsweep.seeds: 0")
    store = create_store(tmp_path / "out", tmp_path / "space.yaml")
    simulate_sweep(store, lambda record, epoch: 1 - record.config.train.steps / 1000)
    assert [trial.state for trial in store.list_trials(0.4)] == ["complete"] * 4


@given(seed=st.integers(0, 2**32 - 1))
def test_first_samples_cover_each_domain_evenly(seed):
    domains = {
        "linear": Range(2.0, 4.0),
        "log": Range(1.0, 256.0, log=True),
        "integer": Range(1, 4),
        "choice": "ab",
    }
    points = [compute_sobol_point(domains, seed, index) for index in range(8)]
    assert sorted(int(4 * (point["linear"] - 2)) for point in points) == list(range(8))
    assert sorted(int(np.log2(point["log"])) for point in points) == list(range(8))
    assert sorted(point["integer"] for point in points) == [1, 1, 2, 2, 3, 3, 4, 4]
    assert sorted(point["choice"] for point in points) == list("aaaabbbb")


def test_an_early_score_never_wins(tmp_path):
    store = simulate_sweep(
        create_store(tmp_path),
        lambda record, epoch: compute_peaked_accuracy(record, epoch) - 0.3 * (epoch == 8),
    )
    best = best_trial.get_best_trial(store, 0.4)
    assert best.state == "complete" and best.val_accuracy < max(
        t.val_accuracy for t in store.list_trials(0.4)
    )


def test_the_search_learns_from_its_trials(tmp_path):
    trials = simulate_sweep(
        create_store(tmp_path, overrides={"sweep.trials": 30, "sweep.seeds": 0})
    ).list_trials(0.4)
    distances = [abs(get_lambda(trial) - 0.75) for trial in trials]
    assert np.median(distances[15::2]) < 0.6 * np.median(distances[1:9])  # TPE's trials against Sobol's


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(1, 25), max_size=4), workers=st.integers(1, 4), seed=st.integers(0, 99))
def test_a_sweep_interrupted_anywhere_ends_with_the_requested_trials(cuts, workers, seed, tmp_path_factory):
    def sample_accuracy(record, epoch):
        return create_rng(record.spec.name, seed, epoch).random()

    out = tmp_path_factory.mktemp("sweep")
    for steps in (*cuts, None):
        store = simulate_sweep(
            create_store(out, overrides={"sweep.trials": 8, "sweep.seeds": 1, "sweep.references": ["none"]}),
            sample_accuracy,
            workers,
            steps,
        )
    trials = SweepStore.from_directory(out).list_trials(0.4)
    assert [trial.spec.number for trial in trials] == list(range(8))
    assert len({trial.config.curriculum.lambda_ for trial in trials}) == 8
    assert Summary(store).finished and Summary(store).confirmations["state"].to_pylist() == ["complete"] * 2


def test_early_stopping_remembers_across_a_restart(tmp_path):
    overrides = {"curriculum.proxy_epochs": 1, "sweep.trials": 6, "sweep.seeds": 0}
    uninterrupted = simulate_sweep(create_store(tmp_path / "whole", overrides=overrides), workers=1)
    while not Summary(
        resumed := simulate_sweep(create_store(tmp_path / "pieces", overrides=overrides), workers=1, steps=1)
    ).finished:
        pass
    assert (
        "pruned" in Summary(uninterrupted).trials["state"].to_pylist()
        and Summary(resumed).trials == Summary(uninterrupted).trials
    )


def test_a_failed_trial_keeps_its_reason_and_the_sweep_continues(tmp_path):
    store = simulate_sweep(
        create_store(tmp_path),
        lambda r, epoch: None if r.spec.number == 1 else compute_peaked_accuracy(r, epoch),
    )
    assert [t.spec.number for t in store.list_trials(0.4) if t.state == "failed"] == [1]
    assert Summary(store).finished and "1 failed: the loss was not finite" in str(Summary(store))


def test_a_sweep_in_which_all_fail_stops_early_and_says_why(tmp_path):
    with pytest.raises(RunError, match=r"all failed.*not finite"):
        simulate_sweep(
            store := create_store(tmp_path, overrides={"sweep.trials": 100}), lambda record, epoch: None
        )
    assert len(store.list_trials(0.4)) < 10


def test_policies_meet_on_paired_seeds_beside_the_references(tmp_path):
    summary = Summary(store := simulate_sweep(create_store(tmp_path, "policies")))
    assert [len(store.list_trials(0.4, arm_index)) for arm_index in (0, 1)] == [6, 6]
    runs = {(run["policy"], run["seed"]) for run in summary.confirmations.to_pylist()}
    assert runs == set(itertools.product(("none", "default", "oracle", "paper", "refreshed"), (1, 2, 3)))
    assert [row.arm for row in summary.rows] == [{"curriculum.policy": p} for p in ("refreshed", "paper")]


def test_intervals_are_paired_t_intervals_over_seeds(tmp_path):
    summary = Summary(simulate_sweep(create_store(tmp_path)))
    runs, (row,) = summary.confirmations.to_pylist(), summary.rows
    curriculum_accuracies, baseline_accuracies = (
        [run["test_accuracy"] for run in runs if run["policy"] == name] for name in ("refreshed", "none")
    )
    interval = (row.gain.mean - row.gain.ci95, row.gain.mean + row.gain.ci95)
    assert interval == pytest.approx(
        tuple(stats.ttest_rel(curriculum_accuracies, baseline_accuracies).confidence_interval())
    )
    assert f"{row.gain.mean:+.4f} ± {row.gain.ci95:.4f}" in str(summary)


def test_none_inherits_the_best_trials_other_keys(tmp_path):
    (tmp_path / "space.yaml").write_text("extends: dcml\nsearch: {train.lr: {low: 0.001, high: 0.01}}")
    store = simulate_sweep(create_store(tmp_path / "out", tmp_path / "space.yaml"))
    learning_rates = {run.config.train.lr for run in store.by_name.values() if "-none-" in run.spec.name}
    assert learning_rates == {best_trial.get_best_trial(store, 0.4).config.train.lr}


def test_a_sweep_of_no_trials_tests_each_arm_as_it_is(tmp_path):
    overrides = {"sweep.trials": 0, "grid": {"learner.name": ["anil", "protonet"]}}
    summary = Summary(store := simulate_sweep(create_store(tmp_path, overrides=overrides)))
    runs = sorted(
        (r.config.learner.name, r.config.curriculum.mode, r.config.seed) for r in store.by_name.values()
    )
    assert runs == list(itertools.product(("anil", "protonet"), ("dcml", "none"), (1, 2, 3)))
    assert {run.config.curriculum.lambda_ for run in store.by_name.values()} == {"auto"}
    assert summary.finished and len(runs) == store.space.evaluation_run_count
    assert [(row.trial_id, row.gain.seeds) for row in summary.rows] == [(None, 3)] * 2
    assert "winner" not in str(summary) and "gain over none" in str(summary)


@pytest.mark.parametrize(
    ("gains", "expected"),
    [
        ([0.02, 0.03, 0.025], "helps"),
        ([-0.02, -0.03, -0.025], "harms"),
        ([0.01, 0.05, 0.02], "unclear"),
        ([0, 0], "unclear"),
        ([0.5], None),
    ],
)
def test_a_verdict_takes_an_interval_that_excludes_zero(gains, expected):
    assert classify_gain(Estimate.from_values(gains)) == expected


def test_a_small_space_is_not_sampled_twice(tmp_path):
    (tmp_path / "space.yaml").write_text("search: {curriculum.lambda: [0.3, 0.4, 0.5, 0.6]}\nsweep.trials: 4")
    trials = simulate_sweep(create_store(tmp_path / "out", tmp_path / "space.yaml")).list_trials(0.4)
    default_value, *values = (trial.config.curriculum.lambda_ for trial in trials)
    assert (default_value, sorted(values)) == ("auto", [0.3, 0.4, 0.5, 0.6])


def test_more_trials_extend_a_sweep_and_any_other_change_is_rejected(tmp_path):
    first = Summary(simulate_sweep(create_store(tmp_path, overrides={"sweep.trials": 3}))).trials
    before = read_file_contents(tmp_path)
    for change in (
        {"seed": 9},
        {"curriculum.sigma": 0.9},
        {"sweep.noise_ratios": [0.2]},
        {"sweep.trials": 2},
    ):
        with pytest.raises(InputError, match=next(iter(change))):
            create_store(tmp_path, overrides={"sweep.trials": 3} | change)
    assert read_file_contents(tmp_path) == before
    extended = Summary(simulate_sweep(create_store(tmp_path, overrides={"sweep.trials": 5}))).trials
    assert len(extended) == 5 and extended.slice(0, 3) == first


def test_a_new_directory_resumes_from_the_storage_alone(tmp_path):
    overrides = {"sweep.trials": 2, "sweep.storage": tmp_path / "storage"}
    first = Summary(simulate_sweep(create_store(tmp_path / "a", overrides=overrides)))
    assert Summary(create_store(tmp_path / "b", overrides=overrides)).trials == first.trials
    with pytest.raises(InputError, match=r"another sweep\.storage: add"):
        create_store(tmp_path / "a", overrides={"sweep.trials": 2})


def test_no_run_is_left_unfinished_when_a_resumed_sweep_no_longer_needs_it(tmp_path):
    simulate_sweep(create_store(tmp_path, overrides={"sweep.trials": 1}), steps=11)
    store = simulate_sweep(create_store(tmp_path, overrides={"sweep.trials": 1, "sweep.seeds": 0}))
    assert len(store.by_name) > 1 and all(run.outcome for run in store.by_name.values())


def test_a_run_whose_process_dies_is_restarted_three_times(tmp_path):
    store = create_store(tmp_path, overrides={"sweep.trials": 1, "sweep.seeds": 0})
    coordinator, dispatched = Coordinator(store, lambda record: None), []
    while coordinator.has_work():
        dispatched.append(coordinator.get_next_run())
        coordinator.handle_process_death(dispatched[-1])
    assert dispatched == store.list_trials(0.4) * 4 and "died 4 times" in dispatched[0].outcome.failure
