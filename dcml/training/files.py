"""The files of a run directory. docs/outputs.md describes them."""

from dcml.config import MACHINE_KEYS, Config
from dcml.errors import InputError
from dcml.schema import check_config_unchanged, flatten_dict, unflatten_dict
from dcml.storage import StorageDirectory
from dcml.training import provenance

CONFIG = "config.json"
RESULT = "result.json"
CHECKPOINT = "checkpoint.pt"
PREVIOUS_CHECKPOINT = "checkpoint.earlier.pt"  # the previous epoch's; kept until the run ends
METRICS = "metrics.parquet"
CP_STATS = "cp_stats.parquet"
EXAMPLES = "examples.parquet"
CP_PARTS = "cp_stats.parts"  # one file for each epoch; kept until the run ends
DATA = "data.json"  # the digests of the input data, and its `InputPins`
STOP = "stop.json"  # requests a trial to write its current results and stop
RUN_FILES = (CONFIG, RESULT, CHECKPOINT, METRICS, CP_STATS, EXAMPLES)

SWEEP = "sweep.json"  # marks a sweep directory
SELECTION = "selection.json"  # names the best trials of a sweep
RUNS = "runs"  # the run directories of a sweep
SERIES = "series"  # the sweep directories of a reproduction
SPEC = "spec.json"  # marks a run of a sweep
OUTCOME = "outcome.json"  # marks a run of a sweep that has ended
AUDIT = "audit.json"  # marks an audit directory


def read_config(directory: StorageDirectory) -> Config:
    """Return the config stored in the run directory `directory`, migrated to the current format."""
    return Config.from_stored(flatten_dict(directory.read_json(CONFIG)))


def initialize_run_directory(directory: StorageDirectory, config: Config) -> None:
    """Write `config` and the provenance to `directory`, or check them against those of a resumed run.

    Raise InputError if `directory` has another config, files of another job, or results of other plug-in
    code.
    """
    is_resumed = directory.has_file(CONFIG)
    if is_resumed:
        check_config_unchanged(
            read_config(directory).to_flat_dict(), config.to_flat_dict(), directory, MACHINE_KEYS
        )
    elif existing_names := [name for name in RUN_FILES if directory.has_file(name)]:
        raise InputError(
            f"{directory} already contains {existing_names[0]} from another job. Choose another --out"
        )
    fingerprints = provenance.compute_fingerprints([config])
    provenance.check_plugins_unchanged(directory, fingerprints)
    if not directory.has_file(RESULT):  # the current code did not produce a finished format-1 run
        provenance.write_provenance(directory, fingerprints)
    if not is_resumed:
        directory.write_json(CONFIG, unflatten_dict(config.to_flat_dict()))
