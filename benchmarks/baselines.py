"""Every learner at one small budget with no search, on clean and on noisy supports."""

import statistics
from pathlib import Path

from tabulate import tabulate

from dcml import registry
from dcml.hardware import Hardware
from dcml.training.evaluation import evaluate
from dcml.training.inputs import load_inputs
from dcml.training.saved_model import SavedModel
from pipeline.inputs.sweeps import load_space
from pipeline.store.rows import get_results
from pipeline.store.statistics import Estimate, estimate_paired_difference
from pipeline.sweeps.runner import run_sweeps

BUDGET = {"data.name": "omniglot", "noise.ratio": 0.4, "task.shots": 5, "task.queries": 6, "model.width": 16}
BUDGET |= {"train.steps": 400, "eval.episodes": 300, "eval.curve_episodes": 2, "data.image_size": 32}
BUDGET |= {"sweep.trials": 0, "sweep.references": []}
_NO_DEFENCE = {"learner.defence": "off"}
_DENOISING_LEARNERS = ("ideal", "tranfs", "rapnets")
METHODS = {
    f"dcml-{name}": {"learner.name": name}
    for name in ("maml", "protonet", *_DENOISING_LEARNERS, "cactus", "mino")
}
METHODS["dcml-maml-dynamic"] = {"learner.name": "maml", "learner.head": "dynamic", "learner.inner_steps": 2}
METHODS |= {
    name: _NO_DEFENCE | {"learner.name": name, "curriculum.mode": "none"}
    for name in registry.list_built_ins(registry.LEARNERS)
}
METHODS["cmaml"] |= {"learner.multiplier": 2}  # a class has 20 images

_NOISY_SUPPORTS = {"eval.support_noise": 0.4}
_TEST_TIME_BASELINES = {
    "rnnp": [{"learner.mix": mix} for mix in (0.5, 0.8, 0.9, 1.0)],
    "weighted": [{"learner.temperature": temperature} for temperature in (1, 10, 20, 40, 100)],
    "median": [{}],
    "ct": [{"learner.power": power} for power in (0.5, 1.3, 3.0)],
}


def _evaluate_runs(runs, changes, split="test"):
    """Return the accuracy on `split` of each of `runs`, by seed, with the config keys in `changes`."""

    def evaluate_model(saved):
        config = saved.config.updated(changes)
        with Hardware.from_config(config.train).activate():
            return evaluate(
                saved.load_model(changes), load_inputs(config).splits[split], config, config.eval.episodes
            )

    return {seed: evaluate_model(SavedModel.open(run.directory.location)).mean for seed, run in runs.items()}


def _format_mean(by_seed):
    return f"{Estimate.from_values(list(by_seed.values()))}"


def _build_leaderboard(runs):
    return [
        {
            "method": name,
            "clean supports": _format_mean(get_results(method_runs, "test_accuracy")),
            "40% mislabeled": _format_mean(_evaluate_runs(method_runs, _NOISY_SUPPORTS)),
            "seconds": f"{statistics.median(get_results(method_runs, 'train_seconds').values()):.0f}",
        }
        for name, method_runs in runs.items()
    ]


def _build_defence_table(runs):
    """Each baseline has DCML's curricula. A test-time one has our weights and its best validation option."""
    protonet_runs = runs["dcml-protonet"]
    defences = {"ours": (protonet_runs, {}), "plain prototypes": (protonet_runs, _NO_DEFENCE)}
    for name, choices in _TEST_TIME_BASELINES.items():
        best = max(
            ({"learner.name": name} | choice for choice in choices),
            key=lambda keys: sum(_evaluate_runs(protonet_runs, keys | _NOISY_SUPPORTS, "val").values()),
        )
        defences[" ".join(map(str, best.values()))] = protonet_runs, best
    defences |= {name: (runs[f"dcml-{name}"], {}) for name in _DENOISING_LEARNERS}
    noisy_accuracies = {
        name: _evaluate_runs(method_runs, keys | _NOISY_SUPPORTS)
        for name, (method_runs, keys) in defences.items()
    }
    return [
        {
            "defence": name,
            "clean supports": _format_mean(_evaluate_runs(method_runs, keys)),
            "40% mislabeled": _format_mean(noisy_accuracies[name]),
            "minus ours": f"{estimate_paired_difference(noisy_accuracies[name], noisy_accuracies['ours']):+}",
        }
        for name, (method_runs, keys) in defences.items()
    ] + [
        {
            "defence": "the three clean supports only",
            "40% mislabeled": _format_mean(_evaluate_runs(protonet_runs, _NO_DEFENCE | {"task.shots": 3})),
        }
    ]


def run_benchmark(overrides):
    loaded = {name: load_space("dcml", BUDGET, keys, overrides) for name, keys in METHODS.items()}
    spaces = {name: space for name, (space, _) in loaded.items()}
    _, resources = loaded["maml"]
    summaries = run_sweeps(spaces, resources, Path("runs/benchmarks/rivals"), None, False)
    runs = {name: summary.rows[0].runs["chosen"] for name, summary in summaries.items()}
    for build_table in (_build_leaderboard, _build_defence_table):
        print(tabulate(build_table(runs), "keys", disable_numparse=True), end="\n\n", flush=True)
