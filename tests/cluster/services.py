"""Real servers on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.helpers import find_free_port, is_listening, wait_until

REGION = "us-west-2"


class Server:
    def __init__(self, command, port, **options):
        self.command = list(map(str, command))
        self.port = port
        self.options = options
        self.url = f"http://127.0.0.1:{port}"

    def __enter__(self):
        output_options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = psutil.Popen(self.command, **output_options, **self.options)
        wait_until(lambda: is_listening(self.port))
        return self

    def __exit__(self, *_):
        for process in (*self._process.children(recursive=True), self._process):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        wait_until(lambda: not is_listening(self.port))


def create_moto_server():
    port = find_free_port()
    return Server([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port)


def get_aws_environment(server):
    return {
        "AWS_ENDPOINT_URL": server.url,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def create_mlflow_server(directory):
    port = find_free_port()
    store_arguments = [
        "--backend-store-uri",
        f"sqlite:///{directory}/server.db",
        "--artifacts-destination",
        directory / "files",
    ]
    return Server(
        [sys.executable, "-m", "mlflow", "server", *store_arguments, "--port", port, "--workers", 1],
        port,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
    )


@contextmanager
def start_postgresql(password):
    """Yield a URI that contains `password`. The server cannot run as root, so it runs as `postgres`."""
    binary_directory = max(Path("/usr/lib/postgresql").glob("*/bin"))
    port = find_free_port()
    with tempfile.TemporaryDirectory() as directory:
        shutil.chown(directory, "postgres")
        (password_path := Path(directory) / "password").write_text(password)
        process_options = {"user": "postgres", "cwd": directory}
        init_command = [
            binary_directory / "initdb",
            "-D",
            "data",
            "-A",
            "scram-sha-256",
            "--pwfile",
            password_path,
            "--no-sync",
        ]
        subprocess.run(init_command, check=True, capture_output=True, **process_options)
        with Server(
            [binary_directory / "postgres", "-D", "data", "-p", port, "-k", directory],
            port,
            **process_options,
        ):
            ready_command = [binary_directory / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
            wait_until(lambda: subprocess.run(ready_command).returncode == 0)
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
