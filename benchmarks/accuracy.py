"""The accuracy gain of the curricula, at the default settings unless a case says otherwise.

Each benchmark is a set of sweeps in runs/benchmarks/NAME, and resumes if it was interrupted.
"""

import statistics
from pathlib import Path

from tabulate import tabulate

from pipeline.inputs.sweeps import load_space
from pipeline.store.rows import get_results
from pipeline.store.statistics import Estimate, estimate_paired_difference
from pipeline.sweeps.runner import run_sweeps

_BASE = {"sweep.trials": 0, "sweep.references": [], "learner.name": "protonet", "eval.curve_episodes": 2}
_NONE_BASELINE = {"sweep.references": ["none"]}
_BOTH_BASELINES = {"sweep.references": ["none", "oracle"]}
_NO_PRETRAINING = {"train.whole_class_epochs": 0, "curriculum.mode": "none"}


def _create_noise_keys(data, ratio, kind="symmetric"):
    return {"data.name": data, "noise.kind": kind, "noise.ratio": ratio}


GAPS = {
    f"{data}-{learner}": _create_noise_keys(data, 0.4) | _BOTH_BASELINES | {"learner.name": learner}
    for learner in ("protonet", "maml")
    for data in ("omniglot", "cifar_fs")
}
GAPS |= {f"{name}-cold": keys | _NO_PRETRAINING | {"sweep.references": []} for name, keys in GAPS.items()}
for _name in ("omniglot-maml", "cifar_fs-maml"):  # with 3 seeds, their gaps are below 3 * ci95
    GAPS[_name]["sweep.seeds"] = 4
NOISES = {
    "cifar100n": _create_noise_keys("cifar100n", 0) | _BOTH_BASELINES,
    "asymmetric": _create_noise_keys("omniglot", 0.3, "asymmetric") | _NONE_BASELINE,
    "background": _create_noise_keys("omniglot", 0.1, "background") | _BOTH_BASELINES,
    "mixture": _create_noise_keys("omniglot", 0.4, "mixture") | _NONE_BASELINE,
    "fc100": _create_noise_keys("fc100", 0.4) | _NONE_BASELINE,
    **{f"{data}-clean": _create_noise_keys(data, 0) | _NONE_BASELINE for data in ("omniglot", "cifar_fs")},
}
ESTIMATES = {
    data: {"data.name": data, "sweep.noise_ratios": [0.1, 0.2, 0.3, 0.5], "sweep.seeds": 1}
    for data in ("cifar_fs", "omniglot")
}
_RESNET = {"model.backbone": "resnet12", "model.width": 16, "train.steps": 1600}
_ROTATED = _RESNET | {"train.augment": "turn"}
BEST = {
    "background": _create_noise_keys("omniglot", 0.1, "background") | _ROTATED,
    "asymmetric": _create_noise_keys("omniglot", 0.3, "asymmetric") | _ROTATED,
    "symmetric": _create_noise_keys("omniglot", 0.38)
    | {"model.width": 48, "data.image_size": 32, "train.steps": 2400},
    "cifar100n": _create_noise_keys("cifar100n", 0) | _RESNET,
}
_SMALL = _create_noise_keys("omniglot", 0.4) | {"train.steps": 400, "model.width": 16}
THRESHOLDS = {
    "default": _SMALL,
    **{
        key: _SMALL | {"grid": {f"curriculum.{key}": values}}
        for key, values in {
            "lambda": [0.4, 0.8],
            "mu_start": [0.7],
            "mu_end": [0.9],
            "sigma": [0.3],
            "proxy_epochs": [4],
        }.items()
    },
}


def _run_cases(benchmark_name, cases, overrides):
    """Run `cases`, and return (case name, summary row) pairs."""
    loaded = {name: load_space("dcml", _BASE, keys, overrides) for name, keys in cases.items()}
    spaces = {name: space for name, (space, _) in loaded.items()}
    _, resources = next(iter(loaded.values()))
    summaries = run_sweeps(spaces, resources, Path("runs/benchmarks") / benchmark_name, None, False)
    return [(name, row) for name, summary in summaries.items() for row in summary.rows]


def _print_table(table):
    print(tabulate(table, "keys", disable_numparse=True, missingval="-"), end="\n\n", flush=True)


def _compute_mean(runs, key):
    return statistics.fmean(get_results(runs, key).values())


def report_gains(benchmark_name, cases, overrides):
    """Print the gains. The recovered fraction of the oracle's gap is given only if the gap >= 3 * ci95."""
    table = []
    for name, row in _run_cases(benchmark_name, cases, overrides):
        accuracies_by_mode = {mode: get_results(runs, "test_accuracy") for mode, runs in row.runs.items()}
        chosen_runs = row.runs["chosen"]
        gap = estimate_paired_difference(
            accuracies_by_mode.get("oracle", {}), accuracies_by_mode.get("none", {})
        )
        is_significant = gap and gap.ci95 is not None and gap.mean >= 3 * gap.ci95
        table.append(
            {
                "case": name,
                "test": f"{row.test}",
                **{mode: f"{estimate}" for mode, estimate in row.references.items()},
                "gain": row.gain and f"{row.gain:+}",
                "gap": gap and f"{gap:+}",
                "recovered": f"{row.gain.mean / gap.mean:.0%}" if is_significant else None,
                "estimated noise": f"{_compute_mean(chosen_runs, 'estimated_noise'):.3f}",
                "true noise": f"{_compute_mean(chosen_runs, 'measured_noise'):.3f}",
                "seconds": " / ".join(
                    f"{_compute_mean(runs, 'train_seconds'):.0f}" for runs in row.runs.values()
                ),
            }
        )
    _print_table(table)


def report_thresholds(overrides):
    """Print the validation accuracy when one threshold key at a time is changed."""
    rows = _run_cases("thresholds", THRESHOLDS, overrides)
    accuracies = [get_results(row.runs["chosen"], "val_accuracy") for _, row in rows]
    _print_table(
        {
            "change": row.arm or name,
            "validation": f"{Estimate.from_values(list(by_seed.values()))}",
            "minus the default": f"{estimate_paired_difference(by_seed, accuracies[0]):+}",
        }
        for (name, row), by_seed in zip(rows, accuracies, strict=True)
    )
