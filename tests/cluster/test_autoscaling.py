"""Ray's autoscaler, from 0 workers to nodes with logical GPUs. The nodes are local processes."""

import json
from collections import Counter
from contextlib import closing

import pytest

from tests.cluster.hosts import HOME, Network
from tests.helpers import TINY_ARGUMENTS, wait_until
from tests.pipeline.agreement import assert_agreement

CONFIG = {
    "cluster_name": "scaled",
    "max_workers": 2,
    "upscaling_speed": 100,
    "idle_timeout_minutes": 0.2,
    "provider": {
        "type": "fake_multinode",
        **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 2, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
    **{key: {} for key in ("auth", "file_mounts")},
    **{f"{part}_commands": [] for part in ("initialization", "setup", "head_setup", "worker_setup")},
    **{key: [] for key in ("head_start_ray_commands", "worker_start_ray_commands", "cluster_synced_files")},
    "file_mounts_sync_continuously": False,
}
SWEEP_COMMAND = [
    "dcml",
    "sweep",
    "dcml",
    *TINY_ARGUMENTS,
    "noise.ratio=0.4",
    "sweep.seeds=0",
    "--address",
    "auto",
]


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with closing(Network(tmp_path_factory.mktemp("scaled"), 2)) as network:
        head = network.add_host("head")
        (head.home / "ray_bootstrap_config.yaml").write_text(json.dumps(CONFIG))
        head.run_command(
            *("env", "RAY_FAKE_CLUSTER=1", "AUTOSCALER_UPDATE_INTERVAL_S=1", "RAY_AUTH_MODE=disabled"),
            "RAY_enable_autoscaler_v2=0",  # as in cluster.yaml
            "RAY_AUTOSCALER_UTILIZATION_SCORER=pipeline.cluster.fallback.score_node_type",
            *("ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false"),
            f"--autoscaling-config={HOME}/ray_bootstrap_config.yaml",
        )
        yield head


def run_sweep(head, name, *arguments, status=0):
    return head.run_command(
        "env", "RAY_AUTH_MODE=disabled", *SWEEP_COMMAND, *arguments, "--out", name, status=status
    )


def test_unsatisfiable_requests_are_rejected_before_any_worker_starts(head):
    assert "may have 3 nodes: set sweep.storage" in run_sweep(head, "a", status=2).stderr
    assert (
        "no machine has more than 2"
        in run_sweep(head, "a", "resources.cpus=3", "sweep.storage=s", status=2).stderr
    )
    assert len(head.find_processes("raylet/raylet")) == 1


def test_unusable_gpu_is_reported(head):
    result = run_sweep(head, "b", "train.device=auto", "sweep.trials=1", "sweep.storage=b-storage", status=2)
    assert "declares a GPU that PyTorch cannot use" in result.stderr


@pytest.mark.parametrize(("gpus", "trials_per_node"), [(1, 1), (0.5, 2)])
def test_integer_and_fractional_gpu_requests_scale_the_cluster_up(head, gpus, trials_per_node):
    out = f"gpus{gpus}"
    storage = head.home / f"storage{gpus}"
    overrides = ["train.steps=160", "sweep.early_stopping=off", f"sweep.trials={4 * trials_per_node}"]
    overrides.append("sweep.race_seeds=0")  # Tune replaces the processes that are idle before a race
    run_sweep(head, out, *overrides, f"resources.gpus={gpus}", f"sweep.storage={storage.name}")
    assert len(assert_agreement(head.home / out)) == 4 * trials_per_node
    workers = [json.loads(path.read_text())["worker"] for path in storage.glob("runs/*/outcome.json")]
    assert all(worker["gpus"] == ["0"] for worker in workers)
    processes = Counter(node for node, _ in {(worker["node"], worker["pid"]) for worker in workers})
    assert list(processes.values()) == [trials_per_node] * 2


def test_idle_workers_are_terminated(head):
    assert wait_until(lambda: len(head.find_processes("raylet/raylet")) == 1, 90)
