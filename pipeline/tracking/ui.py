"""`dcml ui`: MLflow's server, on loopback."""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dcml.errors import InputError, RunError
from dcml.location import Location
from dcml.training.files import SERIES
from pipeline.output_directory import resolve_output_directory
from pipeline.store.collection import SweepCollection
from pipeline.store.records import list_series, read_definition
from pipeline.tracking.mlflow_client import DATABASE, create_client, format_sqlite_uri, update_artifact_paths
from pipeline.tracking.mlflow_views import format_page_path
from pipeline.tracking.sqlite_files import LOCK_TIMEOUT_SECONDS, is_corrupt
from pipeline.tracking.synchronizer import check_servers

_HOST = "127.0.0.1"
# Loopback names on any port, as an SSH tunnel may have another local port. MLflow matches with fnmatch.
_ALLOWED_HOSTS = f"{_HOST},localhost,[::1],{_HOST}:*,localhost:*,[[]::1]:*"
_SERVER_ENVIRONMENT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "PYTHONWARNINGS": "ignore",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # it logs an error at each download from a local directory
}


def serve_sweeps(directories: Sequence[Location], port: int) -> None:
    """Serve the sweeps in `directories` as one experiment, from a temporary database."""
    collection = SweepCollection(directories)
    _check_port_available(port)
    from pipeline.tracking.mlflow_tracker import SCRATCH_LABEL, MlflowTracker

    with tempfile.TemporaryDirectory(prefix="dcml-ui-") as temporary_directory:
        directory = Path(temporary_directory)
        tracker = MlflowTracker(collection.stores, directory)
        for method in collection.methods:
            for run in method.runs.values():
                tracker.write_record(method.store, run)
        tracker.finalize_sweeps()
        _run_server(format_sqlite_uri(directory / DATABASE), SCRATCH_LABEL, port, directory)


def serve_sweep(out: Location, port: int) -> None:
    """Serve the sweep in the directory `out` on `port`, or print the URL of its remote MLflow server."""
    directory = resolve_output_directory(out)
    series = list_series(directory)
    space, label = read_definition(directory / SERIES / series[-1] if series else directory)
    uri = space.settings.mlflow_uri
    if uri and uri.startswith("http"):
        print(f"This sweep is the experiment {label} at {uri}")
        return
    _check_port_available(port)
    check_servers(replace(space.settings, optuna_uri=None))
    with tempfile.TemporaryDirectory(prefix="dcml-ui-") as temporary_directory:
        working_directory = directory if os.access(directory, os.W_OK) else Path(temporary_directory)
        _run_server(
            uri or _open_database(directory, Path(temporary_directory)), label, port, working_directory
        )


def _open_database(sweep_directory: Path, temporary_directory: Path) -> str:
    """Return the URI of the sweep's database, or of a copy in `temporary_directory` if it is read-only."""
    path = sweep_directory / DATABASE
    if not path.exists():
        raise InputError(
            f"{sweep_directory} has no {DATABASE}: run its sweep command again, which rebuilds it"
        )
    try:
        if is_corrupt(path):
            raise InputError(f"{path} is corrupt: run its sweep command again, which rebuilds it")
        if not (os.access(path, os.W_OK) and os.access(sweep_directory, os.W_OK)):
            with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT_SECONDS)) as source:
                path = temporary_directory / DATABASE
                with closing(sqlite3.connect(path)) as copy:
                    source.backup(copy)
        update_artifact_paths(path, sweep_directory)
    except sqlite3.OperationalError as error:
        raise InputError(f"could not open {sweep_directory / DATABASE}: {error}") from error
    return format_sqlite_uri(path)


def _run_server(uri: str, label: str, port: int, working_directory: Path) -> None:
    experiment = create_client(uri).get_experiment_by_name(label)
    if experiment and experiment.lifecycle_stage != "active":
        raise InputError(f"the experiment {label} is deleted: run its sweep command again, which restores it")
    page = format_page_path(experiment) if experiment else ""
    print(f"In a few seconds, open http://{_HOST}:{port}{page}\nCtrl-C stops the server.", flush=True)
    command = [
        *(sys.executable, "-m", "mlflow", "server", "--no-serve-artifacts"),
        *("--host", _HOST, "--port", str(port), "--allowed-hosts", _ALLOWED_HOSTS),
        *("--workers", "1", "--uvicorn-opts", "--log-level error"),
    ]
    environment = os.environ | _SERVER_ENVIRONMENT | {"MLFLOW_BACKEND_STORE_URI": uri}
    with subprocess.Popen(command, cwd=working_directory, env=environment) as server:
        try:
            if server.wait():
                raise RunError(f"MLflow's server ended with status {server.returncode}")
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()


def _check_port_available(port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"--port must be from 1 to 65535; got {port}")
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}): choose another --port"
        ) from error
