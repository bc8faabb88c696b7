"""Resolution of a sweep directory to the run directory of its best trial."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dcml.config.key_effects import select_task_keys
from dcml.errors import InputError
from dcml.location import Location
from dcml.storage import MAX_CONCURRENT_READS, StorageDirectory
from dcml.training import files


def resolve_run_path(run: Location) -> Location:
    """Return the best trial's directory if `run` is a sweep directory, else `run` unchanged."""
    directory = StorageDirectory(run)
    if directory.has_file(files.AUDIT):
        raise InputError(
            f"{directory} is an audit, which has no model: run `dcml sweep` or `dcml train` first"
        )
    if not directory.has_file(files.SWEEP):
        return run
    definition = directory.read_json(files.SWEEP)
    runs_directory = _locate_storage(directory, definition["settings"]["sweep.storage"]) / files.RUNS
    grid = definition["grid"]
    task_keys = [key for key in select_task_keys(grid) if len(grid[key]) > 1]
    if len(definition["settings"]["sweep.noise_ratios"]) > 1:
        task_keys.insert(0, "noise.ratio")
    best_trials: dict[str, StorageDirectory] = {}
    for spec in _list_best_trials(directory, runs_directory):
        values = spec["params"] | {"noise.ratio": spec["ratio"]}
        task = ", ".join(f"{key}={values[key]}" for key in task_keys)
        best_trials.setdefault(task, runs_directory / spec["name"])
    if not best_trials:
        raise InputError(
            f"{directory} has no complete trial: give one of the directories in {runs_directory}"
        )
    if task_keys:
        choices = "".join(f"\n  {trial} ({task})" for task, trial in sorted(best_trials.items()))
        raise InputError(
            f"{directory} has a best trial for each value of {' and '.join(task_keys)}, "
            f"so give one of them:{choices}"
        )
    return best_trials[""].location


def _locate_storage(directory: StorageDirectory, storage_location: str | None) -> StorageDirectory:
    """Return the directory that contains `runs/`. A reproduction stores each sweep under `series/NAME`."""
    if not storage_location or directory.has_file(files.RUNS):
        return directory
    storage = StorageDirectory(storage_location)
    *_, parent_name, name = directory.location.partition("?")[0].rstrip("/").split("/")
    if parent_name == files.SERIES and not storage.has_file(files.SWEEP):
        return storage / files.SERIES / name
    return storage


def _list_best_trials(directory: StorageDirectory, runs_directory: StorageDirectory) -> list[dict[str, Any]]:
    """Return the specs of the trials that the sweep selected. Until it ends, rank its complete trials."""
    if directory.has_file(files.SELECTION):
        names = directory.read_json(files.SELECTION)["trials"]
        return [(runs_directory / name).read_json(files.SPEC) for name in names]
    return _rank_complete_trials(runs_directory)


def _rank_complete_trials(runs_directory: StorageDirectory) -> list[dict[str, Any]]:
    """Return the specs of the complete trials by descending validation accuracy, then by number."""

    def read_trial(name: str) -> dict[str, Any] | None:
        directory = runs_directory / name
        if not directory.has_file(files.OUTCOME):
            return None
        spec = directory.read_json(files.SPEC)
        outcome = directory.read_json(files.OUTCOME)
        if spec["role"] != "trial" or outcome["state"] != "complete":
            return None
        return spec | {"val_accuracy": outcome["result"]["val_accuracy"]}

    with ThreadPoolExecutor(MAX_CONCURRENT_READS) as executor:
        trials = list(filter(None, executor.map(read_trial, runs_directory.list_entries())))
    return sorted(trials, key=lambda trial: (-trial["val_accuracy"], trial["number"]))
