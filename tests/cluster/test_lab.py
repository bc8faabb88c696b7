"""cluster-lab.yaml under the real `ray up`, on two hosts, from the first command to `ray down`."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil
import pytest

from tests.cluster.hosts import HOME, Network
from tests.cluster.launcher import LauncherClient
from tests.helpers import TINY_ARGUMENTS, find_free_port, wait_until
from tests.pipeline.agreement import assert_agreement, assert_equals_uninterrupted

SWEEP_COMMAND = [
    "dcml",
    "sweep",
    "dcml",
    *TINY_ARGUMENTS,
    "train.steps=120",
    "noise.ratio=0.4",
    "sweep.seeds=0",
]
SWEEP_COMMAND += ["sweep.trials=10", "sweep.early_stopping=off"]


def read_worker_addresses(storage):
    return {json.loads(path.read_text())["worker"]["address"] for path in storage.glob("runs/*/outcome.json")}


def fetch_status(port, path=""):
    with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
        return response.status


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab")
    results = SimpleNamespace()
    with closing(Network(directory, 1)) as network:
        results.head, results.worker = head, worker = network.add_host("head"), network.add_host("worker")
        placeholders = {
            "HEAD-FILL-IN": head.address,
            "WORKER-FILL-IN": worker.address,
            "USER-FILL-IN": "root",
        }
        placeholders |= {"KEY-FILL-IN": network.key, "python -m": "taskset -c 0 python -m"}
        placeholders["bash ~/.dcml/source/cluster/install.sh"] = "test -x ~/.dcml/source/cluster/install.sh"
        client = LauncherClient(directory, "cluster-lab.yaml", placeholders)
        results.storage = directory / "shared"
        client.run_ray("up", "--yes")

        results.unshared_storage_result = head.run_command(
            *SWEEP_COMMAND, "sweep.storage=own", "--out", "refused", "--address", "auto", status=2
        )
        sweep = [*SWEEP_COMMAND, f"sweep.storage={results.storage}", "--out", "sweep"]
        client.run_ray("exec", f"ray job submit --no-wait --submission-id first -- {' '.join(sweep)}")
        wait_until(lambda: len(read_worker_addresses(results.storage)) == 2)
        raylets = [
            " ".join(p.cmdline()) for host in (head, worker) for p in host.find_processes("raylet/raylet")
        ]
        results.cpu_counts = [re.search(r"\bCPU,\d+", command)[0] for command in raylets]
        results.niceness = {p.nice() for host in (head, worker) for p in host.find_processes("Trainable")}
        results.open_ports = [port for port in (8265, 5000) if head.is_port_open(port)]
        worker.kill()
        wait_until(
            lambda: "succeeded" in head.run_command("ray", "job", "status", "first").stdout.lower(), 300
        )
        results.log = head.run_command("ray", "job", "logs", "first").stdout
        count_program = "import ray; ray.init('auto'); print(sum(node['Alive'] for node in ray.nodes()))"
        # Ray marks a node as dead only after a timeout.
        wait_until(lambda: head.run_command("python", "-c", count_program).stdout.split()[-1] == "1")
        extended_command = [*sweep, "sweep.trials=11", "resources.wait_minutes=0", "--address", "auto"]
        results.missing_node_result = head.run_command(*extended_command, status=2)

        port = find_free_port()
        tunnel = client.build_command("exec", "-p", port, f"dcml ui sweep --port {port}")
        stream_options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        with psutil.Popen(tunnel, env=client.env, **stream_options) as ui:
            results.ui = wait_until(lambda: fetch_status(port))
            results.open_ports += [port] * head.is_port_open(port)
            for process in (*ui.children(recursive=True), ui):
                process.kill()
        results.without_token = head.run_command(
            "python",
            "-c",
            "import requests; print(requests.get('http://127.0.0.1:8265/api/jobs/').status_code)",
        ).stdout
        client.run_ray("down", "--yes")
        results.is_stopped = wait_until(
            lambda: not head.find_processes("raylet") and not head.find_processes("gcs_server"), 30
        )
    return results


def test_trials_run_on_both_hosts_and_complete_after_a_host_failure(lab, tmp_path):
    assert read_worker_addresses(lab.storage) == {lab.head.address, lab.worker.address}
    assert [trial["state"] for trial in assert_agreement(lab.head.home / "sweep")] == ["complete"] * 10
    assert "Sweep finished" in lab.log
    assert_equals_uninterrupted(lab.storage, tmp_path)


def test_each_host_runs_one_trial_per_usable_cpu_at_normal_priority(lab):
    assert lab.cpu_counts == ["CPU,1", "CPU,1"]
    assert lab.niceness == {os.nice(0)}


def test_each_host_gets_the_project_and_decodes_the_data_once(lab):
    for host in (lab.head, lab.worker):
        assert (host.home / ".dcml/source/dcml/config/__init__.py").exists()
        assert len(list(host.home.glob(".cache/dcml/banks/*/images.bin"))) == 1


def test_unshared_storage_is_reported_before_any_trial(lab):
    assert f"{lab.worker.address}: does not share {HOME}/own" in lab.unshared_storage_result.stderr
    assert lab.head.address not in lab.unshared_storage_result.stderr and not list(
        lab.head.home.glob("own/*")
    )


def test_node_that_did_not_join_is_reported(lab):
    assert (
        f"1 of the cluster's 2 nodes did not join; it has only {lab.head.address}"
        in lab.missing_node_result.stderr
    )


def test_dashboard_and_mlflow_are_protected_by_a_tunnel_and_a_token(lab):
    assert (lab.ui, lab.open_ports, lab.without_token.strip()) == (200, [], "401")


def test_ray_down_stops_ray(lab):
    assert lab.is_stopped
