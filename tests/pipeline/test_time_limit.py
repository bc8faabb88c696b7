"""`sweep.time_limit_minutes`, on a simulated clock."""

import pytest

import pipeline
from dcml.errors import InputError
from pipeline.store.summary import Summary
from pipeline.sweeps.time_limit import TimeLimit
from tests.pipeline.simulation import EPOCH_SECONDS, compute_peaked_accuracy, create_store, simulate_sweep


def run_limited_sweep(out, limit_minutes, workers=2, steps=None, trial_count=500):
    """Return the store, and the minutes that this call took. A run takes 80 seconds."""
    store = create_store(
        out, overrides={"sweep.trials": trial_count, "sweep.time_limit_minutes": limit_minutes}
    )
    elapsed_seconds = 0.0

    def advance_clock(record, epoch):
        nonlocal elapsed_seconds
        elapsed_seconds += EPOCH_SECONDS / sum(not run.outcome for run in store.by_name.values())
        return compute_peaked_accuracy(record, epoch)

    time_limit = TimeLimit(store, 0.0, lambda: elapsed_seconds)
    simulate_sweep(store, advance_clock, workers, steps, time_limit=time_limit)
    time_limit.save()
    return store, elapsed_seconds / 60


@pytest.mark.parametrize(("limit_minutes", "workers"), [(35, 1), (20, 2), (10, 8)])
def test_sweep_ends_in_time_with_its_best_trial_evaluated(limit_minutes, workers, tmp_path):
    store, minutes = run_limited_sweep(tmp_path, limit_minutes, workers)
    summary = pipeline.status(tmp_path)
    assert 0.5 * limit_minutes < minutes <= limit_minutes and 3 < len(store.list_trials(0.4)) < 500
    assert summary.finished and summary.rows[0].gain.seeds == summary.rows[0].gain_over_default.seeds == 3
    assert "shortened the sweep" in str(summary) and "to come" not in str(summary)


def test_short_limit_drops_evaluation_seeds(tmp_path):
    store, minutes = run_limited_sweep(tmp_path, 5, workers=1)
    summary = pipeline.status(tmp_path)
    assert minutes <= 5 and len(store.list_trials(0.4)) == 1
    assert summary.finished and summary.rows[0].gain.seeds == 1 and "(1 of 3)" in str(summary)


def test_only_a_higher_limit_extends_the_sweep(tmp_path):
    store, first_minutes = run_limited_sweep(tmp_path, 20)
    assert run_limited_sweep(tmp_path, 20)[1] == 0
    extended, second_minutes = run_limited_sweep(tmp_path, 35)
    assert len(extended.list_trials(0.4)) > len(store.list_trials(0.4)) and Summary(extended).finished
    assert 0 < second_minutes <= 35 - first_minutes


def test_time_before_an_interruption_counts(tmp_path):
    first_minutes = run_limited_sweep(tmp_path, 20, steps=60)[1]
    assert first_minutes > 4 and first_minutes + run_limited_sweep(tmp_path, 20)[1] <= 20


def test_ample_limit_changes_nothing(tmp_path):
    limited, unlimited = (
        Summary(run_limited_sweep(tmp_path / str(limit), limit, trial_count=6)[0]) for limit in (1000, None)
    )
    assert limited.trials == unlimited.trials and limited.format_results() == unlimited.format_results()


def test_reproduction_rejects_a_time_limit(tmp_path):
    with pytest.raises(InputError, match="same trials"):
        pipeline.reproduce("fig3", {"sweep.time_limit_minutes": 5}, out=tmp_path / "out")
