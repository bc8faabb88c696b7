"""Checks that trials.parquet, Optuna and MLflow agree, and that interruptions changed no result."""

import json

import optuna
import torch

import pipeline
from pipeline.tracking.mlflow_client import create_client, format_sqlite_uri
from tests.helpers import read_parquet_rows

_STATES = {"complete": ("COMPLETE", "FINISHED"), "pruned": ("PRUNED", "KILLED"), "failed": ("FAIL", "FAILED")}


def assert_equals_uninterrupted(storage, temporary_directory):
    """Assert that each complete run has the weights of an uninterrupted run of its config."""
    results = {path.parent: json.loads(path.read_text()) for path in storage.glob("runs/*/result.json")}
    complete = {run: r["config"] for run, r in results.items() if r["steps"] == r["config"]["train"]["steps"]}
    assert complete
    for run, config in complete.items():
        pipeline.train(None, config, out=temporary_directory / run.name, quiet=True)
        weights = [
            torch.load(directory / "checkpoint.pt", weights_only=True)["model"]["weights"]
            for directory in (run, temporary_directory / run.name)
        ]
        torch.testing.assert_close(*weights, atol=0, rtol=0)


def read_mlflow_runs(out, uri=None):
    client = create_client(uri or format_sqlite_uri(out / "mlflow.db"))
    return client, client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )


def assert_agreement(out, mlflow_uri=None, optuna_uri=None):
    table, storage = (
        read_parquet_rows(out / "trials.parquet"),
        optuna_uri or format_sqlite_uri(out / "optuna.db"),
    )
    studies = [
        optuna.load_study(study_name=name, storage=storage) for name in optuna.get_all_study_names(storage)
    ]
    in_optuna = [(study.user_attrs["noise_ratio"], trial) for study in studies for trial in study.trials]
    client, runs = read_mlflow_runs(out, mlflow_uri)
    in_mlflow = [run for run in runs if "trial_id" in run.data.tags]
    assert len(table) == len(in_optuna) == len(in_mlflow) > 0
    assert len({(run.info.run_name, run.data.tags["noise_ratio"]) for run in runs}) == len(runs)
    assert "RUNNING" not in {run.info.status for run in runs}
    for row in table:
        ((ratio, trial),) = [pair for pair in in_optuna if pair[1].user_attrs["trial_id"] == row["trial_id"]]
        (run,) = [run for run in in_mlflow if run.data.tags["trial_id"] == row["trial_id"]]
        assert (trial.state.name, run.info.status) == _STATES[row["state"]]
        assert row["trial_id"].endswith(f"{trial.number:03}") and run.data.tags["state"] == row["state"]
        parent = client.get_run(run.data.tags["mlflow.parentRunId"])
        assert (
            row["noise_ratio"]
            == ratio
            == float(run.data.tags["noise_ratio"])
            == float(parent.data.tags["noise_ratio"])
        )
        assert trial.params and all(
            row[key] == v and run.data.params[key] == str(v) for key, v in trial.params.items()
        )
        curve = [
            (point.step, point.value) for point in client.get_metric_history(run.info.run_id, "val_accuracy")
        ]
        assert sorted(curve) == sorted(trial.intermediate_values.items())
        if row["state"] != "failed":
            assert row["val_accuracy"] == trial.value == run.data.metrics["val_accuracy"]
            assert row["steps"] == run.data.metrics["steps"]
    return table
