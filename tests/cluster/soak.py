"""`make soak`: a sweep whose driver, trials and two nodes are killed at 20 seeded random times."""

import os
import random
import secrets
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from tests.cluster.hosts import require_isolation
from tests.helpers import DCML, TINY_ARGUMENTS, read_parquet_rows, wait_until
from tests.pipeline.agreement import assert_agreement, assert_equals_uninterrupted

FAILURE_COUNT = 20
MAX_PAUSE_SECONDS = 4
TRIAL_INCREMENT = 8
SWEEP_ARGUMENTS = ["sweep", "dcml", *TINY_ARGUMENTS, "train.steps=240", "train.epochs=8", "noise.ratio=0.4"]
SWEEP_ARGUMENTS += ["curriculum.proxy_epochs=1", "sweep.seeds=0"]


class Soak:
    def __init__(self, directory, cluster, rng):
        self.directory = directory
        self.cluster = cluster
        self.rng = rng
        self.trial_count = TRIAL_INCREMENT
        self.nodes = [cluster.add_node(num_cpus=1) for _ in range(2)]
        self.epoch_end_times = {}  # by run; retraining an epoch would change its end time
        self.start_driver()

    def start_driver(self):
        locations = [f"sweep.storage={self.directory}/storage", "--out", self.directory / "out"]
        log = (self.directory / "log").open("a")
        self.driver = psutil.Popen(
            [
                DCML,
                *SWEEP_ARGUMENTS,
                f"sweep.trials={self.trial_count}",
                *locations,
                "--address",
                self.cluster.address,
            ],
            stdout=log,
            stderr=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def ensure_running(self):
        """Restart the sweep with `TRIAL_INCREMENT` more trials if it has finished."""
        if (status := self.driver.poll()) is not None:
            assert status == 0, (self.directory / "log").read_text()
            self.trial_count += TRIAL_INCREMENT
            self.start_driver()

    def wait_for_epoch(self):
        before = self.count_stored_epochs()
        wait_until(lambda: time.sleep(0.5) or self.ensure_running() or self.count_stored_epochs() > before)

    def count_stored_epochs(self):
        """Return the number of stored epochs, and assert that no earlier epoch was lost or retrained."""
        for path in self.directory.glob("storage/runs/*/metrics.parquet"):
            end_times = [row["train_seconds"] for row in read_parquet_rows(path)]
            before = self.epoch_end_times.get(path, [])
            assert end_times[: len(before)] == before, path
            self.epoch_end_times[path] = end_times
        return sum(map(len, self.epoch_end_times.values()))

    def kill_driver(self, signal_number=signal.SIGKILL):
        self.driver.send_signal(signal_number)
        self.driver.wait(120)
        self.start_driver()

    def interrupt_driver(self):
        self.kill_driver(signal.SIGINT)

    def kill_trial(self):
        def find_trial_processes():
            self.ensure_running()
            descendants = psutil.Process().children(recursive=True)
            return [process for process in descendants if "Trainable" in _get_command(process)]

        with suppress(psutil.NoSuchProcess):
            self.rng.choice(wait_until(find_trial_processes)).kill()

    def kill_node(self):
        self.cluster.remove_node(self.nodes.pop(self.rng.randrange(2)), allow_graceful=False)
        self.nodes.append(self.cluster.add_node(num_cpus=1))


def _get_command(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def main(seed):
    require_isolation()
    os.environ |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray.cluster_utils import Cluster

    rng = random.Random(seed)
    directory = Path(tempfile.mkdtemp(prefix="dcml-soak-"))
    failure_injectors = [Soak.kill_driver, Soak.interrupt_driver, Soak.kill_trial, Soak.kill_node]
    plan = [
        (rng.random() < 0.75, rng.uniform(0, MAX_PAUSE_SECONDS), rng.choice(failure_injectors))
        for _ in range(FAILURE_COUNT)
    ]
    print(f"Working in {directory}", flush=True)
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    soak = Soak(directory, cluster, rng)
    for in_training, pause, inject_failure in plan:  # if not `in_training`, it occurs during recovery
        if in_training:
            soak.wait_for_epoch()
        time.sleep(pause)
        soak.ensure_running()
        print(f"{inject_failure.__name__}, with {soak.count_stored_epochs()} epochs stored", flush=True)
        inject_failure(soak)
    assert soak.driver.wait(900) == 0, (directory / "log").read_text()
    cluster.shutdown()
    soak.count_stored_epochs()
    states = Counter(trial["state"] for trial in assert_agreement(directory / "out"))
    assert states["complete"] + states["pruned"] == soak.trial_count, states
    assert_equals_uninterrupted(directory / "storage", directory / "unbroken")
    print(f"Nothing lost in {FAILURE_COUNT} faults: {dict(states)} of {soak.trial_count} trials")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
