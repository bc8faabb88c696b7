"""The trackers, on real SQLite databases."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial

import optuna
import pytest

import pipeline
from dcml.errors import InputError
from pipeline.store import exports
from pipeline.store.records import SweepStore
from pipeline.tracking import ui
from pipeline.tracking.mlflow_client import prepare_local_database
from pipeline.tracking.sqlite_files import is_corrupt
from pipeline.tracking.synchronizer import TrackingSynchronizer
from tests.helpers import find_free_port, read_file_contents, wait_until
from tests.pipeline.agreement import assert_agreement, read_mlflow_runs
from tests.pipeline.simulation import compute_peaked_accuracy, create_store, simulate_sweep

SMALL = {"sweep.trials": 5, "sweep.seeds": 1, "curriculum.proxy_epochs": 1}


def run_tracked_sweep(out, overrides=SMALL, steps=None):
    def compute_accuracy(record, epoch):
        return None if record.spec.number == 2 and epoch == 2 else compute_peaked_accuracy(record, epoch)

    store = create_store(out, overrides=overrides)
    with closing(TrackingSynchronizer(store)) as synchronizer:
        synchronizer.start()
        simulate_sweep(
            store, compute_accuracy, steps=steps, on_change=partial(synchronizer.handle_change, store)
        )
    exports.write_results(store)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A sweep that was resumed twice, in a directory whose name needs quoting."""
    out = tmp_path_factory.mktemp("tracked") / "50% of ä #1?"
    for steps in (5, 12, None):
        run_tracked_sweep(out, steps=steps)
    return out


def test_resuming_duplicates_nothing_and_every_state_agrees(out):
    assert {row["state"] for row in assert_agreement(out)} == {"complete", "pruned", "failed"}
    assert [path.name for path in out.parent.iterdir()] == [out.name]


def test_both_databases_can_be_rebuilt_from_the_storage(out, tmp_path):
    shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("*.db", "mlartifacts"))
    run_tracked_sweep(tmp_path / "copy")
    assert assert_agreement(tmp_path / "copy") == assert_agreement(out)


def test_artifacts_follow_a_moved_directory(out, tmp_path):
    shutil.copytree(out, tmp_path / "moved")
    prepare_local_database(tmp_path / "moved")
    client, runs = read_mlflow_runs(tmp_path / "moved")
    assert all(run.info.artifact_uri.startswith((tmp_path / "moved").as_uri()) for run in runs)
    assert any(client.list_artifacts(run.info.run_id) for run in runs)


def test_a_sweep_outlives_an_outage_says_so_and_catches_up(out, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("pipeline.tracking.synchronizer._SYNC_INTERVAL_SECONDS", 0.05)
    store = create_store(tmp_path, overrides=SMALL)
    (tmp_path / "mlflow.db").mkdir()  # SQLite cannot open a directory
    with closing(TrackingSynchronizer(store)) as synchronizer:
        synchronizer.start()
        simulate_sweep(store, on_change=partial(synchronizer.handle_change, store))
        wait_until(lambda: "MLflow cannot be written to" in caplog.text)
        (tmp_path / "mlflow.db").rmdir()
    exports.write_results(store)
    assert len(assert_agreement(tmp_path)) == 5


@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:50_000], lambda content: b"not a database" * 99],
    ids=["empty", "truncated", "overwritten"],
)
def test_a_corrupt_database_is_detected(corrupt, out, tmp_path):
    (tmp_path / "mlflow.db").write_bytes(corrupt((out / "mlflow.db").read_bytes()))
    assert is_corrupt(tmp_path / "mlflow.db") and not is_corrupt(out / "mlflow.db")


def test_databases_that_become_corrupt_during_a_sweep_are_rebuilt(out, tmp_path, caplog):
    copy = shutil.copytree(out, tmp_path / "copy")
    store = create_store(copy, overrides=SMALL | {"sweep.trials": 6})
    with closing(TrackingSynchronizer(store)) as synchronizer:
        synchronizer.start()
        wait_until(lambda: all(queue._tracker and not queue.pending for queue in synchronizer._queues))
        for name in ("mlflow.db", "optuna.db"):
            (copy / name).write_bytes(b"not a database" * 99)
        with pytest.raises(InputError, match=r"mlflow\.db is corrupt: run its sweep command"):
            pipeline.ui(copy, find_free_port())
        simulate_sweep(store, on_change=partial(synchronizer.handle_change, store))
    exports.write_results(store)
    assert len(assert_agreement(copy)) == 6 and len(list(copy.glob("*.db.corrupt-*"))) == 2
    messages = caplog.text
    assert "mlflow.db is corrupt" in messages and "optuna.db is corrupt" in messages
    assert "is behind" not in messages


def test_a_deleted_experiment_is_restored(out, tmp_path):
    copy = shutil.copytree(out, tmp_path / "copy")
    client, runs = read_mlflow_runs(copy)
    client.delete_experiment(runs[0].info.experiment_id)
    with pytest.raises(InputError, match="is deleted: run its sweep command"):
        pipeline.ui(copy, find_free_port())
    run_tracked_sweep(copy)
    assert assert_agreement(copy) == assert_agreement(out)


def test_a_deleted_parent_run_stays_deleted_and_blocks_nothing(out, tmp_path, caplog):
    copy = shutil.copytree(out, tmp_path / "copy")
    client, runs = read_mlflow_runs(copy)
    client.delete_run(next(run.info.run_id for run in runs if run.data.tags["role"] == "study"))
    run_tracked_sweep(copy)
    assert not caplog.text and len(read_mlflow_runs(copy)[1]) == len(runs) - 1


def test_the_parent_run_has_a_best_trial_for_each_task(out, tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    overrides = SMALL | {"sweep.trials": 2, "sweep.seeds": 0, "grid": {"data.path": paths}}
    create_store(tmp_path, overrides=overrides)
    shutil.copy(out / "mlflow.db", tmp_path)  # creating one takes seconds
    run_tracked_sweep(tmp_path, overrides)
    client, _ = read_mlflow_runs(tmp_path)
    experiment = client.get_experiment_by_name(SweepStore.from_directory(tmp_path).label)
    runs = {run.info.run_name: run.data for run in client.search_runs([experiment.experiment_id])}
    parent = runs["noise0.4"]
    assert "winner" not in parent.tags and "winner_val_accuracy" not in parent.metrics
    for index, path in enumerate(paths):
        trial = runs[parent.tags[f"task{index}_winner"]]
        assert parent.tags[f"task{index}"] == f"data.path={path}" and trial.params["data.path"] == path
        assert parent.metrics[f"task{index}_winner_val_accuracy"] == trial.metrics["val_accuracy"]


def test_the_ui_serves_a_read_only_sweep_from_a_copy_of_its_database(out, tmp_path, monkeypatch):
    copy = shutil.copytree(out, tmp_path / "copy")
    before = read_file_contents(copy)
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # chmod does not restrict root
    _, runs = read_mlflow_runs(copy, ui._open_database(copy, tmp_path))
    assert runs and all(run.info.artifact_uri.startswith(copy.as_uri()) for run in runs)
    assert read_file_contents(copy) == before


def test_sweeps_with_common_databases_do_not_merge(out, tmp_path):
    for name in ("mlflow.db", "optuna.db"):
        shutil.copy(out / name, tmp_path)
    uris = {f"sweep.{name}_uri": f"sqlite:///{tmp_path}/{name}.db" for name in ("mlflow", "optuna")}
    run_tracked_sweep(tmp_path / out.name, SMALL | uris | {"sweep.trials": 2})
    assert sorted(study.n_trials for study in optuna.get_all_study_summaries(uris["sweep.optuna_uri"])) == [
        2,
        5,
    ]
    assert len({run.info.experiment_id for run in read_mlflow_runs(tmp_path)[1]}) == 2


def test_telemetry_is_off_before_mlflow_is_imported(out, monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    program = """
import os, sys
class Watch:
    def find_spec(self, name, *_):
        if name == "mlflow":
            print(os.environ.get("MLFLOW_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch())
import pipeline.sweeps.runner, pipeline.sweeps.tune_adapter, pipeline.tracking.ui
from pipeline.tracking.mlflow_tracker import create_client
create_client("sqlite://")
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "true\n"


def test_a_database_interrupted_during_creation_does_not_appear(tmp_path, monkeypatch):
    def raise_interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("alembic.command.upgrade", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        prepare_local_database(tmp_path)
    assert not list(tmp_path.iterdir())
