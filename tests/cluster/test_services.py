"""One sweep on S3, PostgreSQL and an MLflow server, with a driver failure and an MLflow outage."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import boto3
import optuna
import psutil
import pytest

from dcml.storage import StorageDirectory
from pipeline.tracking.mlflow_client import create_client
from tests.cluster import services
from tests.helpers import DCML, TINY_ARGUMENTS, read_parquet_rows, run_cli, wait_until
from tests.pipeline.agreement import assert_agreement

PASSWORD = "Xq7-not-for-logs"
SWEEP_ARGUMENTS = [
    "sweep",
    "dcml",
    *TINY_ARGUMENTS,
    "train.steps=80",
    "noise.ratio=0.4",
    "sweep.trials=8",
    "sweep.seeds=1",
]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("services")
    results = SimpleNamespace()
    with (
        tempfile.TemporaryDirectory() as results.ray_files,  # short enough for a socket's path
        services.create_moto_server() as s3,
        services.start_postgresql(PASSWORD) as results.optuna,
        services.create_mlflow_server(directory) as mlflow,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in (services.get_aws_environment(s3) | {"RAY_TMPDIR": results.ray_files}).items():
            patch.setenv(name, value)
        bucket = boto3.resource("s3").create_bucket(
            Bucket="sweeps", CreateBucketConfiguration={"LocationConstraint": services.REGION}
        )
        results.uri = (
            f"s3://key:{PASSWORD}@sweeps/a%20sweep?endpoint_override={s3.url}&region={services.REGION}"
        )
        results.directory = directory
        results.mlflow = mlflow.url
        results.bucket = bucket
        results.arguments = [*SWEEP_ARGUMENTS, f"sweep.storage={results.uri}"]
        server_arguments = [
            f"sweep.optuna_uri={results.optuna}",
            f"sweep.mlflow_uri={mlflow.url.replace('//', f'//me:{PASSWORD}@')}",
        ]

        def start_driver(out):
            log = (directory / f"{out}.log").open("w")
            return psutil.Popen(
                [DCML, *results.arguments, *server_arguments, "--out", directory / out],
                stdout=log,
                stderr=log,
            )

        def count_finished_runs():
            return sum(entry.key.endswith("outcome.json") for entry in bucket.objects.all())

        first = start_driver("first")
        wait_until(lambda: count_finished_runs() >= 1)
        results.second_driver = run_cli(*results.arguments, "--out", directory / "intruder", status=2).stderr
        first.kill()
        shutil.rmtree(directory / "first")
        results.changed = run_cli(
            *results.arguments, "seed=9", "--out", directory / "intruder", status=2
        ).stderr

        mlflow.__exit__()
        server_arguments.append("sweep.trials=10")
        second = start_driver("second")
        before = count_finished_runs()
        wait_until(lambda: count_finished_runs() >= before + 2)
        second.suspend()  # or the sweep may finish before the server has restarted
        mlflow.__enter__()
        second.resume()
        assert second.wait(400) == 0, (directory / "second.log").read_text()
        yield results


def test_new_driver_resumes_from_storage_and_synchronizes_mlflow(sweep):
    assert len(assert_agreement(sweep.directory / "second", sweep.mlflow, sweep.optuna)) == 10
    assert "MLflow cannot be written to" in (sweep.directory / "second.log").read_text()
    client = create_client(sweep.mlflow)
    (run, *_) = client.search_runs([client.search_experiments()[0].experiment_id], "tags.role = 'trial'")
    assert "cp_stats.parquet" in {file.path for file in client.list_artifacts(run.info.run_id)}


def test_both_databases_are_rebuilt_without_ray_or_a_gpu(sweep, tmp_path):
    run_cli(*sweep.arguments, "sweep.trials=10", "resources.gpus=1", "--out", tmp_path)
    assert assert_agreement(tmp_path) == read_parquet_rows(sweep.directory / "second/trials.parquet")


def test_storage_contains_the_results_and_no_temporary_files(sweep):
    storage = StorageDirectory(sweep.uri)
    assert storage.list_entries() == [
        "best",
        "charts",
        "comparisons.parquet",
        "confirmations.parquet",
        "curves.parquet",
        "data.json",
        "provenance.json",
        "races.parquet",
        "report.html",
        "runs",
        "selection.json",
        "sweep.json",
        "trials.parquet",
    ]
    assert storage.read_table("trials.parquet").to_pylist() == read_parquet_rows(
        sweep.directory / "second/trials.parquet"
    )
    assert not [
        entry.key for entry in sweep.bucket.objects.all() if "earlier" in entry.key or "parts" in entry.key
    ]


def test_second_driver_and_changed_config_are_rejected(sweep):
    assert "is working in s3://sweeps/a%20sweep" in sweep.second_driver and "another config" in sweep.changed
    assert [path.name for path in (sweep.directory / "intruder").iterdir()] in ([], [".lock"])


def test_no_password_is_in_any_log_file_or_database(sweep):
    error_outputs = [
        run_cli(*SWEEP_ARGUMENTS, argument, "--out", sweep.directory / "refused", status=2).stderr
        for argument in (
            f"sweep.storage={sweep.uri.replace('sweeps', 'no-such-bucket')}",
            f"sweep.optuna_uri={sweep.optuna.replace('/postgres', '/none')}",
            f"sweep.optuna_uri={sweep.optuna.replace('postgresql', 'nosuchsql')}",
            f"sweep.storage {sweep.uri}",
        )
    ]
    studies = optuna.get_all_study_summaries(sweep.optuna)
    texts = [*error_outputs, sweep.second_driver, sweep.changed, repr([vars(study) for study in studies])]
    files = [
        path
        for root in (sweep.directory, Path(sweep.ray_files))
        for path in root.rglob("*")
        if path.is_file()
    ]
    assert any("raylet" in path.name for path in files)
    contents = {path: path.read_bytes() for path in files} | {text: text.encode() for text in texts}
    contents |= {entry.key: entry.get()["Body"].read() for entry in sweep.bucket.objects.all()}
    # Tune saves pickles in hexadecimal.
    encoded_passwords = (PASSWORD.encode(), PASSWORD.encode().hex().encode())
    assert not [
        name for name, content in contents.items() if any(encoded in content for encoded in encoded_passwords)
    ]


def test_full_disk_is_reported_and_the_sweep_resumes_after_resizing(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    arguments = [
        *SWEEP_ARGUMENTS,
        "train.steps=16",
        "sweep.trials=3",
        f"sweep.storage={disk}",
        "--out",
        tmp_path / "out",
    ]
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", disk], check=True)
    try:
        assert "No space left on device" in run_cli(*arguments, status=1).stderr
        subprocess.run(["mount", "-o", "remount,size=99m", disk], check=True)
        run_cli(*arguments)
        assert {trial["state"] for trial in assert_agreement(tmp_path / "out")} <= {"complete", "pruned"}
        assert [path.name for path in disk.rglob(".*")] == [".noise0.4.yaml.sha256"]  # no partial file
    finally:
        subprocess.run(["umount", disk], check=True)
