"""One sweep whose workers join and leave. Each node has a separate cache; the data is served over HTTP."""

import hashlib
import os
import signal
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download

from tests.cluster.launcher import ROOT
from tests.helpers import DCML, TINY_ARGUMENTS, make_tiny_config, wait_until
from tests.pipeline.agreement import assert_agreement

CONTENT = np.random.default_rng(0).bytes(9 << 20)  # more than one chunk
SOURCE = """from dcml.data.source import Download, download_missing
from dcml.data.sources.glyphs import IMAGE_SIZE, read
def files(root):
    return download_missing(root, [Download("hosted/data.bin", "http://127.0.0.1:{port}/data.bin", "{md5}")])
"""


class CountingHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.send_response(200)
        self.end_headers()
        with suppress(ConnectionError):  # a client that only resolves redirects disconnects
            self.wfile.write(CONTENT)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("workers")
    with HTTPServer(("127.0.0.1", 0), CountingHandler) as server, pytest.MonkeyPatch.context() as patch:
        server.request_count = 0
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (package := directory / "hosted-1.dist-info").mkdir()
        (package / "METADATA").write_text("Name: hosted\nVersion: 1\n")
        (package / "entry_points.txt").write_text("[dcml.sources]\nhosted = hosted\n")
        source = SOURCE.format(port=server.server_port, md5=hashlib.md5(CONTENT).hexdigest())
        (directory / "hosted.py").write_text(source)
        patch.setenv("PYTHONPATH", f"{directory}:{ROOT}")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_worker_niceness", "0")
        from ray.cluster_utils import Cluster

        nodes = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
        yield SimpleNamespace(nodes=nodes, directory=directory, server=server)
        nodes.shutdown()
        server.shutdown()


@pytest.fixture(scope="module")
def sweep(cluster):
    directory = cluster.directory
    arguments = [*TINY_ARGUMENTS, "data.name=hosted", "train.steps=40", "train.epochs=20", "noise.ratio=0.4"]
    arguments += [
        "sweep.trials=2",
        "sweep.seeds=0",
        "sweep.early_stopping=off",
        "resources.wait_minutes=0.03",
    ]
    arguments += [f"sweep.storage={directory / 'storage'}", "--address", cluster.nodes.address]

    def add_worker(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DCML_CACHE", str(directory / name))
            return cluster.nodes.add_node(num_cpus=1)

    def start_driver():
        command = [DCML, "sweep", "dcml", *arguments, "--out", directory / "out"]
        variables = os.environ | {"DCML_CACHE": str(directory / "driver")}
        return subprocess.Popen(command, env=variables, stderr=subprocess.PIPE, text=True)

    def wait_for_file(driver, pattern):
        wait_until(lambda: driver.poll() is not None or list(directory.glob(pattern)))
        assert driver.poll() is None, driver.stderr.read()

    def wait_for_exit(driver):
        stderr = driver.communicate(timeout=200)[1]
        return SimpleNamespace(status=driver.returncode, stderr=stderr)

    results = SimpleNamespace()
    first_worker = add_worker("first")
    driver = start_driver()
    wait_for_file(driver, "driver/data/hosted/data.bin")
    results.driver_request_count = cluster.server.request_count
    wait_for_file(driver, "storage/runs/*/checkpoint.pt")
    driver.send_signal(signal.SIGSTOP)  # the trials must not finish while the worker is replaced
    late_worker = add_worker("late")
    cluster.nodes.remove_node(first_worker)
    driver.send_signal(signal.SIGCONT)
    wait_for_file(driver, "late/banks/*/images.bin")
    cluster.nodes.remove_node(late_worker)
    results.stopped = wait_for_exit(driver)

    add_worker("late")
    driver = start_driver()
    next(line for line in driver.stderr if "Sweep" in line)  # the progress bar: it has joined Ray
    driver.terminate()
    results.terminated = wait_for_exit(driver)
    results.resumed = wait_for_exit(start_driver())
    return results


def test_only_the_driver_downloads_the_data_even_for_a_node_that_joins_late(cluster, sweep):
    assert cluster.server.request_count == sweep.driver_request_count > 0
    for node in ("driver", "first", "late"):
        (path,) = (cluster.directory / node / "data/hosted").iterdir()
        assert path.read_bytes() == CONTENT


def test_sweep_without_workers_times_out_and_resumes(cluster, sweep):
    assert sweep.stopped.status == 1 and "Traceback" not in sweep.stopped.stderr
    assert "no worker for resources.wait_minutes=0.03" in sweep.stopped.stderr
    assert sweep.resumed.status == 0, sweep.resumed.stderr
    assert [trial["state"] for trial in assert_agreement(cluster.directory / "out")] == ["complete"] * 2


def test_sigterm_interrupts_a_sweep_on_a_joined_cluster(sweep):
    assert sweep.terminated.status == 1 and "interrupted" in sweep.terminated.stderr
    assert "SIGTERM" not in sweep.terminated.stderr and "Traceback" not in sweep.terminated.stderr


def test_a_worker_gets_a_pretrained_model_from_the_drivers_hugging_face_cache(cluster, tmp_path, monkeypatch):
    import ray

    from trainables.transfer import DriverFiles

    repository = tmp_path / "driver/models--owner--model"
    commit = "a" * 40
    for directory in ("blobs", "refs", f"snapshots/{commit}"):
        (repository / directory).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / "blobs/1").write_text("weights")
    (repository / "snapshots" / commit / "model.safetensors").symlink_to("../../blobs/1")
    with ray.init(cluster.nodes.address):
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "driver"))
        driver_files = DriverFiles.from_configs([make_tiny_config({"model.backbone": "owner/model"})])
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "worker"))
        driver_files.copy_missing()
    path = Path(hf_hub_download("owner/model", "model.safetensors", local_files_only=True))
    assert path.resolve().is_relative_to(tmp_path / "worker") and path.read_text() == "weights"
