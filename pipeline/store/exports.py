"""The tables and best configs in a sweep's output directory."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from dcml.config import MACHINE_KEYS
from dcml.schema import flatten_dict, unflatten_dict
from dcml.specs import Range
from dcml.storage import StorageDirectory
from dcml.training import files
from dcml.training.metrics_schema import METRICS_SCHEMA
from pipeline.generated_files import EditedFileError, write_generated_file
from pipeline.inputs.documents import to_yaml
from pipeline.log import logger
from pipeline.store import best_trial
from pipeline.store.comparisons import COMPARISONS, build_comparisons_table, format_arm_name, list_methods
from pipeline.store.records import RunRecord, SweepStore
from pipeline.store.rows import list_rows
from search_spaces.space import DEFAULT, SweepDefinition

TRIALS = "trials.parquet"
RACES = "races.parquet"
CURVES = "curves.parquet"
CONFIRMATIONS = "confirmations.parquet"
BEST = "best"
_WRITE_TIME_FRACTION = 0.01


def build_trials_table(store: SweepStore) -> pa.Table:
    """Return the content of trials.parquet: a row for each trial that has ended."""
    trials = [trial for ratio in store.space.ratios for trial in store.list_trials(ratio) if trial.outcome]
    columns = {
        "trial_id": pa.array([trial.spec.name for trial in trials], pa.string()),
        **_build_common_columns(trials),
    }
    return pa.table(columns | _build_key_columns(store, trials))


def build_confirmations_table(store: SweepStore) -> pa.Table:
    """Return the content of confirmations.parquet: a row for each tested run that has ended."""
    runs = [run for _, run in sorted(store.by_name.items()) if run.spec.is_tested and run.outcome]
    columns = _build_identity_columns(runs) | _build_common_columns(runs)
    for key in ("test_accuracy", "test_ci95"):
        columns[key] = pa.array([run.get_result(key) for run in runs], pa.float64())
    return pa.table(columns)


def build_races_table(store: SweepStore) -> pa.Table:
    """Return the content of races.parquet: a row for each run on a race seed that has ended."""
    runs = [run for _, run in sorted(store.by_name.items()) if run.spec.role == "race" and run.outcome]
    columns = _build_identity_columns(runs) | _build_common_columns(runs)
    return pa.table({"trial_id" if name == "winner" else name: column for name, column in columns.items()})


def build_curves_table(store: SweepStore) -> pa.Table:
    """Return the content of curves.parquet: a row for each epoch of each run, with the run's varied keys."""
    runs = [run for _, run in sorted(store.by_name.items())]
    common_columns = _build_common_columns(runs)
    run_columns = _build_identity_columns(runs) | {
        name: common_columns[name] for name in ("noise_ratio", "state")
    }
    run_indices = pa.array([index for index, run in enumerate(runs) for _ in run.metrics], pa.int64())
    table = pa.table(run_columns | _build_key_columns(store, runs)).take(run_indices)
    metrics = pa.Table.from_pylist([row for run in runs for row in run.metrics], METRICS_SCHEMA)
    return pa.Table.from_arrays(table.columns + metrics.columns, table.column_names + metrics.column_names)


def get_policy_name(run: RunRecord) -> str:
    """Return the policy of `run`, or the name of a reference."""
    mode = run.config_values["curriculum.mode"]
    if run.spec.role == "reference" and "curriculum.mode" not in run.spec.fixed:
        return DEFAULT
    return str(mode if mode in ("none", "oracle") else run.config_values["curriculum.policy"])


def get_best_name(space: SweepDefinition, ratio: float, task: dict[str, Any]) -> str:
    """Return the file name of the best config for `task`, an element of `space.tasks`."""
    suffix = f"-task{space.tasks.index(task)}" if task else ""
    return f"{best_trial.format_ratio_prefix(ratio)}{suffix}.yaml"


def get_charts_path(ratio: float) -> str:
    """Return the directory of the report's charts for `ratio`, relative to the sweep directory."""
    return f"charts/{best_trial.format_ratio_prefix(ratio)}"


class LiveTables:
    """Updates the tables while sweeps run, using at most `_WRITE_TIME_FRACTION` of the wall time."""

    def __init__(self) -> None:
        self._stale_stores: set[SweepStore] = set()
        self._next_write_time = 0.0

    def handle_change(self, store: SweepStore, record: RunRecord) -> None:
        if record.outcome:
            self._stale_stores.add(store)
        if self._stale_stores and (start := time.monotonic()) >= self._next_write_time:
            self._write_stale_tables()
            self._next_write_time = start + (time.monotonic() - start) / _WRITE_TIME_FRACTION

    def close(self) -> None:
        with suppress(OSError):  # do not mask the error that ended the sweep
            self._write_stale_tables()

    def _write_stale_tables(self) -> None:
        while self._stale_stores:
            store = self._stale_stores.pop()
            _write_tables(store, StorageDirectory(store.output_directory))


def write_results(store: SweepStore) -> None:
    """Write the tables, the selection and the best configs to each of the result directories of `store`."""
    space = store.space
    comparisons = build_comparisons_table(list_methods(store, list_rows(store)))
    curves = build_curves_table(store)
    for directory in store.result_directories:
        _write_tables(store, directory)
        directory.write_table(COMPARISONS, comparisons)
        directory.write_table(CURVES, curves)
        selected_names = []
        for ratio, task in itertools.product(space.ratios, space.tasks):
            if trial := best_trial.select_task_trial(store, ratio, task):
                selected_names.append(trial.spec.name)
                _write_best(store, directory / BEST, get_best_name(space, ratio, task), trial, task)
        directory.write_json(files.SELECTION, {"trials": selected_names})
        for ratio, arm_index in itertools.product(space.ratios, range(len(space.arms)) if space.grid else ()):
            if trial := best_trial.get_best_trial(store, ratio, arm_index):
                name = _get_arm_config_name(space, ratio, arm_index)
                _write_best(store, directory / BEST, name, trial, space.arms[arm_index])


def _get_arm_config_name(space: SweepDefinition, ratio: float, arm_index: int) -> str:
    name = format_arm_name(space, space.arms[arm_index])
    suffix = name if re.fullmatch(r"(?!task\d|arm\d)\w+", name) else f"arm{arm_index}"
    return f"{best_trial.format_ratio_prefix(ratio)}-{suffix}.yaml"


def _write_tables(store: SweepStore, directory: StorageDirectory) -> None:
    directory.write_table(TRIALS, build_trials_table(store))
    directory.write_table(RACES, build_races_table(store))
    directory.write_table(CONFIRMATIONS, build_confirmations_table(store))


def _write_best(
    store: SweepStore, directory: StorageDirectory, name: str, trial: RunRecord, scope: dict[str, Any]
) -> None:
    """Write the config of the best `trial` among those with the values `scope`. An edited file is kept."""
    content = _render_config(trial, trial.config_values, scope)
    try:
        write_generated_file(
            directory, name, content, _render_format_1_configs(store.list_trials(trial.spec.ratio))
        )
    except EditedFileError as error:
        logger.warning("%s. The best trial is %s", error, trial.directory)


def _render_config(trial: RunRecord, config: dict[str, Any], scope: dict[str, Any]) -> bytes:
    """Return `config` as YAML, with the trial's threads and precision, which affect rounding."""
    pinned = {f"train.{key}": trial.get_result("hardware")[key] for key in ("threads", "precision")}
    heading = f"# {trial.spec.name}: validation accuracy {trial.val_accuracy:.4f}\n"
    if scope:
        heading += f"# The best trial for {json.dumps(scope)}\n"
    return (heading + to_yaml(unflatten_dict(config | pinned))).encode()


def _render_format_1_configs(trials: list[RunRecord]) -> Iterator[bytes]:
    """Yield each file that format 1 may have written. A trial's config.json has the keys of its version."""
    for trial in trials:
        if trial.state == "complete" and trial.directory.has_file(files.CONFIG):
            # The worker overrides these keys in its config.json.
            machine_values = {key: trial.config_values[key] for key in MACHINE_KEYS}
            stored = flatten_dict(trial.directory.read_json(files.CONFIG))
            yield _render_config(trial, {key: machine_values.get(key, stored[key]) for key in stored}, {})


def _build_key_columns(store: SweepStore, runs: list[RunRecord]) -> dict[str, pa.Array]:
    """Return a column for each varied key. It is null where a run lacks it, or has `auto` for a number."""
    columns = {}
    for key, domain in store.space.varied.items():
        values = [run.spec.params.get(key) for run in runs]
        if isinstance(domain, Range) or not any(isinstance(choice, str) for choice in domain):
            values = [None if isinstance(value, str) else value for value in values]
        else:
            values = [None if value is None else str(value) for value in values]
        columns[key] = pa.array(values)
    return columns


def _build_identity_columns(runs: list[RunRecord]) -> dict[str, pa.Array]:
    text_columns = {
        "run": [run.spec.name for run in runs],
        "role": [run.spec.role for run in runs],
        "winner": [run.spec.best_trial_name for run in runs],
        "mode": [run.config_values["curriculum.mode"] for run in runs],
        "policy": [get_policy_name(run) for run in runs],
    }
    columns = {name: pa.array(values, pa.string()) for name, values in text_columns.items()}
    return columns | {"seed": pa.array([run.config_values["seed"] for run in runs], pa.int64())}


def _build_common_columns(runs: list[RunRecord]) -> dict[str, pa.Array]:
    return {
        "noise_ratio": pa.array([run.spec.ratio for run in runs], pa.float64()),
        "state": pa.array([run.state for run in runs], pa.string()),
        "val_accuracy": pa.array([run.val_accuracy for run in runs], pa.float64()),
        "steps": pa.array([run.steps for run in runs], pa.int64()),
        "train_seconds": pa.array([run.get_result("train_seconds") for run in runs], pa.float64()),
        "failure": pa.array([run.outcome and run.outcome.failure for run in runs], pa.string()),
    }
