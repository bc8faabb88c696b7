"""Trains the curves that the replay reads: each problem's default and a Sobol sample of its space."""

import copy
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.replay.problems import PROBLEMS, load_problem
from dcml.config.key_effects import is_curriculum_key
from dcml.errors import RunError
from dcml.hardware import Hardware, count_usable_cpus
from dcml.training.inputs import load_inputs
from dcml.training.state import TrainingState
from search_spaces.sampling import compute_sobol_point

CURVES = Path(__file__).with_name("curves.parquet")
SEEDS = (0, 1, 2)
_POINT_COUNT = 96
_MAX_TRAINING_IMAGES = 4800  # scoring a whole training set would take longer than these runs' steps
_MIN_CLASS_COUNT = 64
_PARTS = Path("runs/benchmarks/curves")
_COLUMNS = ("val_accuracy", "val_ci95", "lambda_quantile")


def _sample_points(space):
    """Return the default, as an empty point, and a Sobol sample."""
    return [{}, *(compute_sobol_point(space.search, 0, index) for index in range(_POINT_COUNT - 1))]


@cache
def _load_problem_inputs(problem):
    """Return the data with at most `_MAX_TRAINING_IMAGES`: the first classes, and their first images."""
    inputs = load_inputs(load_problem(problem).base)
    train = inputs.splits["train"]
    class_size = min(len(train.ids) // len(train.classes), _MAX_TRAINING_IMAGES // _MIN_CLASS_COUNT)
    class_count = min(len(train.classes), _MAX_TRAINING_IMAGES // class_size)
    indices = [np.flatnonzero(train.true_labels == label)[:class_size] for label in range(class_count)]
    train = replace(
        train.select(np.concatenate(indices)),
        classes=train.classes[:class_count],
        families=train.families[:class_count],
    )
    return replace(inputs, splits=inputs.splits | {"train": train}, duplicates=[])


@cache
def _get_warmup_checkpoints(problem, seed):
    return {}


def _train_curve(problem, index, point, seed):
    """Write the curve of one run, unless it exists. A run that diverges has a shorter one."""
    path = _PARTS / f"{problem}-{index:03}-{seed}.json"
    if path.exists():
        return path
    config = load_problem(problem).base.updated(point | {"seed": seed})
    hardware = Hardware.from_config(config.train)
    hardware.apply()
    state = TrainingState(config, _load_problem_inputs(problem), hardware)
    shares_warmup = all(map(is_curriculum_key, point))
    checkpoints = _get_warmup_checkpoints(problem, seed) if shares_warmup else {}
    if epoch_number := max((n for n in checkpoints if n <= config.proxy_epochs), default=0):
        state.load_state_dict(copy.deepcopy(checkpoints[epoch_number]))
    try:
        while len(state.metrics) < config.epochs:
            if state.train_epoch(lambda step_count: None).epoch.is_shared:
                checkpoints[len(state.metrics)] = copy.deepcopy(state.state_dict())
    except RunError:
        pass
    curves = {column: [row.get(column) for row in state.metrics] for column in _COLUMNS}
    content = {"problem": problem, "index": index, "point": json.dumps(point), "seed": seed, **curves}
    path.with_suffix(".part").write_text(json.dumps(content))
    return path.with_suffix(".part").replace(path)


def record_curves(overrides):
    """Train every curve, or resume doing so, and write `CURVES`. Test classes are never evaluated."""
    _PARTS.mkdir(parents=True, exist_ok=True)
    runs = [
        (problem, index, point, seed)
        for problem in PROBLEMS
        for seed in SEEDS
        for index, point in enumerate(_sample_points(load_problem(problem)))
    ]
    with ProcessPoolExecutor(count_usable_cpus(), multiprocessing.get_context("spawn")) as pool:
        paths = list(pool.map(_train_curve, *zip(*runs, strict=True)))
    table = pa.Table.from_pylist([json.loads(path.read_text()) for path in paths])
    pq.write_table(table, CURVES, compression="zstd")
