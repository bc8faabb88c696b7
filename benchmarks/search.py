"""Real 24-trial sweeps with their final evaluation: one with room to beat the default, and one without."""

import subprocess
import sys
import tempfile
import time

import pipeline
from dcml.config import Config
from dcml.data import cache
from dcml.hardware import count_usable_cpus
from pipeline.store.records import SweepStore

_BASE = {"data.name": "omniglot", "learner.name": "protonet", "model.width": 16, "train.steps": 400}
_BASE |= {"sweep.trials": 24}
CASES = {
    "default policy": {"noise.ratio": 0.4},
    "paper's policy, episodes only": {
        "noise.ratio": 0.5,
        "curriculum.policy": "paper",
        "train.whole_class_epochs": 0,
    },
}


def measure_case(name, overrides):
    keys = _BASE | CASES[name] | overrides
    cache.load_dataset(Config().updated({key: keys[key] for key in keys if key.startswith("data.")}).data)
    arguments = [f"{key}={value}" for key, value in keys.items()]
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        command = [sys.executable, "-m", "pipeline", "sweep", "dcml", *arguments, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        busy_seconds = dict.fromkeys(("trial", "race", "confirmation", "reference"), 0.0)
        for run in SweepStore.from_directory(out).by_name.values():
            busy_seconds[run.spec.role] += run.outcome.busy_seconds
        busy_fraction = sum(busy_seconds.values()) / seconds / count_usable_cpus()
        print(f"{name}: {seconds:.0f} s, in which the runs had {busy_fraction:.1%} of the CPU time.")
        print(
            "CPU seconds by role:", ", ".join(f"{role} {value:.0f}" for role, value in busy_seconds.items())
        )
        summary = pipeline.status(out)
        print(summary.format_results(), summary.rows[0].params, sep="\n", end="\n\n", flush=True)


def run_benchmark(overrides):
    for name in CASES:
        measure_case(name, overrides)
