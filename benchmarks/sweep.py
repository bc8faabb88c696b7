"""A 24-trial Omniglot sweep, from command to table, against stock Ray Tune."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from tabulate import tabulate

from benchmarks import seeds
from benchmarks.steps import EPISODES_ALONE
from dcml.config import Config
from dcml.data import cache
from dcml.hardware import count_usable_cpus
from pipeline.store import best_trial
from pipeline.store.records import SweepStore

RUN = {"data.name": "omniglot", "noise.ratio": 0.4, "train.steps": 400} | EPISODES_ALONE
SEARCH = {"sweep.trials": 24, "sweep.seeds": 0, "sweep.race_seeds": 0}


def _measure_command(command, log):
    """Return the wall seconds of `command`, and the peak MB of all its processes together."""
    start = time.perf_counter()
    peak = 0
    with (
        log.open("w") as file,
        psutil.Popen([sys.executable, "-m", *command], stdout=file, stderr=file) as process,
    ):
        while True:
            try:
                if process.wait(10):
                    raise SystemExit(log.read_text())
                return time.perf_counter() - start, peak / 1e6
            except (psutil.TimeoutExpired, subprocess.TimeoutExpired):
                peak = max(
                    peak, sum(map(_get_proportional_memory, [process, *process.children(recursive=True)]))
                )


def _get_proportional_memory(process):
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0


def run_benchmark(overrides):
    keys = RUN | SEARCH | overrides
    base = {key: value for key, value in keys.items() if not key.startswith("sweep.")}
    cache.load_dataset(Config().updated(base).data)  # so that neither sweep decodes it
    arguments = [f"{key}={value}" for key, value in keys.items()]
    with tempfile.TemporaryDirectory() as temporary_directory:
        ours, stock, log = (Path(temporary_directory) / name for name in ("ours", "stock", "log"))
        stock.mkdir()
        our_seconds, our_peak = _measure_command(
            ["pipeline", "sweep", "dcml", *arguments, "--out", str(ours)], log
        )
        store = SweepStore.from_directory(ours)
        trials = list(store.by_name.values())
        epoch_count = sum(len(t.metrics) - t.warmup_epoch_count for t in trials) + max(
            t.warmup_epoch_count for t in trials
        )
        busy_fraction = (
            sum(trial.outcome.busy_seconds for trial in trials) / our_seconds / count_usable_cpus()
        )
        print(
            f"Ours took {our_seconds:.0f} s, and its runs had {busy_fraction:.1%} of the CPU time.",
            flush=True,
        )
        stock_seconds, stock_peak = _measure_command(["benchmarks.stock_sweep", str(stock), *arguments], log)
        stock_result = json.loads((stock / "best_trial.json").read_text())
        print(f"Stock Tune took {stock_seconds:.0f} s.", flush=True)
    best_params = best_trial.get_best_trial(store, store.space.ratios[0]).spec.params
    our_accuracy, stock_accuracy, difference = seeds.compare_configs(
        base | best_params, base | stock_result["params"]
    )
    table = [
        ("ours", our_seconds, stock_seconds / our_seconds, epoch_count, our_peak, f"{our_accuracy}"),
        ("stock Tune", stock_seconds, 1, stock_result["epochs"], stock_peak, f"{stock_accuracy}"),
    ]
    columns = ("24-trial sweep", "seconds", "ratio", "epochs", "peak, MB", "best trial, retrained")
    print(tabulate(table, columns, floatfmt=("", ".0f", ".2f", "", ".0f", "")))
    print(f"Our best trial minus stock Tune's, paired: {difference:+}\n", flush=True)
