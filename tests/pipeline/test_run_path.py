"""A sweep directory resolves to its best trial's directory."""

import subprocess
import sys

import pytest

from dcml.errors import InputError
from dcml.training.run_path import resolve_run_path
from pipeline.inputs.sweeps import load_space
from pipeline.store import exports
from pipeline.store.records import SweepStore
from pipeline.store.summary import Summary
from tests.pipeline.simulation import compute_peaked_accuracy, create_store, simulate_sweep

SMALL = {"sweep.trials": 4, "sweep.seeds": 1}


@pytest.mark.parametrize("series", ["", "fig1-pairs"])
@pytest.mark.parametrize("has_storage", [False, True])
@pytest.mark.parametrize(
    "curve", [compute_peaked_accuracy, lambda record, epoch: 0.5], ids=["distinct", "tied"]
)
def test_the_result_is_the_summarys_best_trial(curve, has_storage, series, tmp_path):
    storage = {"sweep.storage": tmp_path / "storage"} if has_storage else {}
    space, _ = load_space("dcml", SMALL | storage | {"noise.ratio": 0.4})
    store = SweepStore.from_definition(tmp_path / "out", space, series)
    store.save_definition()
    (row,) = Summary(simulate_sweep(store, curve)).rows
    exports.write_results(store)
    expected = store.by_name[row.trial_id].directory.location
    for location in (store.output_directory, store.storage.location, expected):
        assert resolve_run_path(location) == expected
    checkpoint_path = f"{expected}/metrics.parquet"
    assert resolve_run_path(checkpoint_path) == checkpoint_path


@pytest.mark.parametrize(
    ("overrides", "choices"),
    [
        ({"sweep.noise_ratios": [0.2, 0.4]}, ["noise.ratio=0.2", "noise.ratio=0.4"]),
        ({"grid": {"task.ways": [2, 10]}}, ["task.ways=2", "task.ways=10"]),
    ],
)
def test_several_tasks_have_no_single_best_trial(overrides, choices, tmp_path):
    store = simulate_sweep(create_store(tmp_path, overrides=SMALL | overrides))
    with pytest.raises(InputError, match="give one of them") as raised:
        resolve_run_path(tmp_path)
    for row, choice in zip(Summary(store).rows, choices, strict=True):
        assert f"{tmp_path}/runs/{row.trial_id} ({choice})" in str(raised.value)


def test_arms_with_one_task_are_ranked_together(tmp_path):
    simulate_sweep(create_store(tmp_path, overrides=SMALL | {"grid": {"curriculum.lambda": [0.5, 0.75]}}))
    assert resolve_run_path(tmp_path) == str(tmp_path / "runs/noise0.4-trial001")


def test_a_directory_without_a_model_is_rejected(tmp_path):
    simulate_sweep(create_store(tmp_path), steps=1)
    with pytest.raises(InputError, match="no complete trial"):
        resolve_run_path(tmp_path)
    (tmp_path / "audit.json").touch()
    with pytest.raises(InputError, match="is an audit"):
        resolve_run_path(tmp_path)


def test_it_imports_no_torch():
    program = "import sys, dcml.training.run_path; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
