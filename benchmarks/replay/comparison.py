"""The gain that each searcher finds, and the training compute that it takes."""

import itertools

import numpy as np
from tabulate import tabulate

from benchmarks.replay.curve_table import CurveTable
from benchmarks.replay.problems import DESIGN, HELD_OUT
from benchmarks.replay.searchers import BASELINES, replay_baseline, replay_dcml

REPETITION_COUNT = 18
_MIN_ROOM = 0.02  # the best config's gain over the default, from which searchers are compared
_MAX_BASELINE_TRIALS = 36
_TOP_CONFIG_COUNT = 5
_VARIANTS = {
    "dcml, 12 trials": {"sweep.trials": 12},
    "dcml, 24 trials": {"sweep.trials": 24},
    "dcml, 24 trials, no race": {"sweep.trials": 24, "sweep.race_seeds": 0},
    "dcml, 24 trials, no pruning": {"sweep.trials": 24, "sweep.early_stopping": "off"},
}


def _list_repetitions(table):
    """Return pairs of the stored seeds' order (search, race, held out) and a sampler's seed."""
    orders = itertools.cycle(itertools.permutations(range(table.accuracies.shape[1])))
    return list(zip(orders, range(1, REPETITION_COUNT + 1), strict=False))


def summarize_searches(table, searches, shares_warmup):
    """Return means over `searches`, which has one search for each repetition.

    `gain` is over all stored seeds, so it is optimistic. `held-out gain` is on the seed that no search saw.
    """
    gains = table.accuracies[:, :, -1] - table.accuracies[0, :, -1]
    top_indices = set(np.argsort(-gains.mean(1))[:_TOP_CONFIG_COUNT]) - {0}
    held_out_gains = [
        gains[search.selected_index, seeds[-1]]
        for search, (seeds, _) in zip(searches, _list_repetitions(table), strict=True)
    ]
    top_trials = [
        trial for search in searches for trial in search.trials if trial.config_index in top_indices
    ]
    return {
        "runs": np.mean([search.count_runs(table, shares_warmup) for search in searches]),
        "gain": np.mean([gains[search.selected_index].mean() for search in searches]),
        "held-out gain": np.mean(held_out_gains),
        "worst": min(held_out_gains),
        "top 5 pruned": np.mean([trial.epoch_count < table.space.base.epochs for trial in top_trials] or [0]),
    }


def _compare_baseline(name, table, our_rows):
    """Return the baseline's row at 24 trials, with the runs that it needs for each of `our_rows`' gains."""
    histories = [
        list(replay_baseline(name, table, seeds, sampler_seed, _MAX_BASELINE_TRIALS))
        for seeds, sampler_seed in _list_repetitions(table)
    ]
    steps = [summarize_searches(table, searches, False) for searches in zip(*histories, strict=True)]
    row = {"searcher": f"{name}, 24 trials"} | steps[23]
    for our_row in our_rows:
        run_counts = (f"{step['runs']:.1f}" for step in steps if step["gain"] >= our_row["gain"])
        row[f"runs to match {our_row['searcher']}"] = next(run_counts, f"over {steps[-1]['runs']:.1f}")
    return row


def run_benchmark(overrides, problem_names=(*DESIGN, *HELD_OUT)):
    for name in problem_names:
        table = CurveTable(name)
        final_accuracies = table.accuracies[:, :, -1].mean(1)
        room = final_accuracies.max() - final_accuracies[0]
        use = "design" if name in DESIGN else "held out"
        print(f"{name} ({use}): default {final_accuracies[0]:.4f}, best config {room:+.4f}")
        rows = []
        for searcher, keys in _VARIANTS.items():
            searches = [
                replay_dcml(table, *repetition, keys | overrides) for repetition in _list_repetitions(table)
            ]
            rows.append({"searcher": searcher} | summarize_searches(table, searches, True))
        if room >= _MIN_ROOM:
            rows += [_compare_baseline(baseline, table, rows[:2]) for baseline in BASELINES]
        print(
            tabulate(rows, "keys", floatfmt=("", ".1f", "+.4f", "+.4f", "+.4f", ".2f")),
            end="\n\n",
            flush=True,
        )
