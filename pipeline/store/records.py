"""A sweep's storage, the source of truth from which its tables and databases are made."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from dcml.config import Config
from dcml.config.key_effects import resolve_options
from dcml.errors import InputError
from dcml.location import Location
from dcml.redaction import redact_credentials
from dcml.schedule import Schedule, build_schedule, count_warmup_epochs
from dcml.storage import MAX_CONCURRENT_READS, StorageDirectory
from dcml.training import files, provenance
from dcml.training.input_pins import InputPins, check_data_unchanged, pin_inputs
from pipeline.output_directory import REPORT, resolve_output_directory
from pipeline.store import definition
from pipeline.store.time_usage import TIME_USAGE, TimeUsage
from search_spaces.space import SweepDefinition

WARMUP_CHECKPOINTS = "trunks"
TRACEBACK = "traceback.txt"  # of a run that raised an unexpected exception
_SWEEP_DIRECTORIES = (files.RUNS, files.SERIES, WARMUP_CHECKPOINTS, "best", "charts", "mlartifacts")
_SWEEP_TABLES = [f"{name}.parquet" for name in ("trials", "races", "confirmations", "comparisons", "curves")]
_SWEEP_FILES = (files.SWEEP, files.SELECTION, TIME_USAGE, *_SWEEP_TABLES, REPORT, "mlflow.db", "optuna.db")


@dataclass(frozen=True)
class RunSpec:
    """One run of a sweep.

    Its `role` is `trial`, `race` (a leading trial on a further seed), `confirmation` (of a best trial) or
    `reference`. Only the last two are tested.
    """

    name: str
    role: str
    ratio: float
    params: dict[str, Any]  # the varied keys
    fixed: dict[str, Any] = field(default_factory=dict)  # a confirmation's seed, a reference's mode
    number: int | None = None  # of a trial, within its ratio
    best_trial_name: str | None = None  # the trial that it retrains, or whose other keys it shares

    @property
    def is_tested(self) -> bool:
        return self.role in ("confirmation", "reference")

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Read the `content` of a spec.json, which stores `best_trial_name` as `winner`."""
        values = dict(content)
        values["best_trial_name"] = values.pop("winner", None)
        return cls(**values)

    def to_json(self) -> dict[str, Any]:
        content = asdict(self)
        content["winner"] = content.pop("best_trial_name")
        return content


@dataclass(frozen=True)
class RunOutcome:
    state: str  # complete, pruned or failed
    result: dict[str, Any] = field(default_factory=dict)  # result.json, without its config
    failure: str | None = None
    busy_seconds: float = 0.0
    worker: dict[str, Any] = field(default_factory=dict)  # the address, node, process and GPUs where it ended


@dataclass
class RunRecord:
    """The stored state of one run. `metrics` has a row for each finished epoch."""

    spec: RunSpec
    config_values: dict[str, Any]  # every dotted key of its config
    directory: StorageDirectory
    metrics: list[dict[str, Any]] = field(default_factory=list)
    outcome: RunOutcome | None = None
    crashed: bool = False  # it failed with an unexpected exception, and has a TRACEBACK file

    @cached_property
    def config(self) -> Config:
        """The run's config. Sampled values may be incompatible, but a run with metrics has a valid one."""
        return Config.from_stored(self.config_values)

    @property
    def state(self) -> str:
        return self.outcome.state if self.outcome else "running"

    @property
    def steps(self) -> int:
        return self.metrics[-1]["steps"] if self.metrics else 0

    @property
    def val_accuracy(self) -> float | None:
        return self.get_result("val_accuracy")

    @property
    def score(self) -> float:
        """The validation accuracy by which runs are ranked, which is 0 for a failed run."""
        return self.val_accuracy or 0.0

    @property
    def warmup_epoch_count(self) -> int:
        return self._warmup_epoch_count if self.metrics else 0

    @cached_property
    def _warmup_epoch_count(self) -> int:
        return count_warmup_epochs(self.schedule)

    @cached_property
    def schedule(self) -> Schedule:
        return build_schedule(self.config)

    @property
    def curriculum_epoch_count(self) -> int:
        """The number of finished epochs after the warm-up."""
        return max(0, len(self.metrics) - self.warmup_epoch_count)

    def get_result(self, key: str) -> Any:
        """Return the value of `key` in result.json, or None if the run has no such result."""
        return self.outcome.result.get(key) if self.outcome else None

    def record_outcome(self, outcome: RunOutcome) -> None:
        self.directory.write_json(files.OUTCOME, asdict(outcome))
        self.outcome = outcome


class SweepStore:
    """The runs of the sweep `space`, read from its storage.

    Sweeps that share a `root_directory`, and so its databases, each have a `series` name. `label` names their
    MLflow experiment and their Optuna studies.
    """

    def __init__(self, root_directory: Path, space: SweepDefinition, label: str, series: str = "") -> None:
        self.root_directory = root_directory
        self.space = space
        self.label = label
        self.series = series
        self.output_directory = _get_output_directory(root_directory, series)
        self.root_storage = _open_root_storage(root_directory, space)
        self.storage = _get_series_storage(self.root_storage, series)
        self._base_values = space.base.to_overrides()
        self.digests: list[str] = []  # of its data, once that is checked
        self.pins = InputPins()
        self.by_name: dict[str, RunRecord] = {}
        self._trials: dict[float, list[RunRecord]] = {ratio: [] for ratio in space.ratios}
        with ThreadPoolExecutor(MAX_CONCURRENT_READS) as executor:
            stored = list(
                filter(None, executor.map(self._read_record, (self.storage / files.RUNS).list_entries()))
            )
        for record in sorted(stored, key=lambda record: record.spec.number or 0):
            self._register_record(record)
        self.is_format_1 = bool(stored) and not self.storage.has_file(provenance.PROVENANCE)
        self.time_usage = TimeUsage.from_directory(self.storage, space.settings.time_limit_minutes)
        self._fingerprints: dict[str, str] = {}  # of its plug-ins, once training starts

    @classmethod
    def from_directory(cls, out: Location, series: str = "") -> "SweepStore":
        """Open the existing sweep `series` in the output directory `out`."""
        root_directory = resolve_output_directory(out)
        return cls(root_directory, *read_definition(_get_output_directory(root_directory, series)), series)

    @classmethod
    def from_definition(
        cls, root_directory: Path, space: SweepDefinition, series: str = "", label: str = ""
    ) -> "SweepStore":
        """Open the new or resumed sweep `space`, and write nothing.

        Raise InputError if `root_directory` or `sweep.storage` contains other work. A stored label replaces
        `label`.
        """
        label = label or f"{root_directory.resolve().name}-{uuid.uuid4().hex[:6]}"
        output_directory = StorageDirectory(_get_output_directory(root_directory, series))
        storage = _get_series_storage(_open_root_storage(root_directory, space), series)
        if series and not list_series(root_directory):
            _check_directory_unused(StorageDirectory(root_directory))
        for directory in (output_directory, storage):
            if directory.has_file(files.SWEEP):
                stored, label = read_definition(directory)
                if not stored.has_default_trials:
                    space = definition.keep_format_1_rules(space)
                definition.check_definition_unchanged(stored, space, directory)
                has_moved = bool(stored.settings.storage) != bool(space.settings.storage)
                if directory is output_directory and (has_moved or not storage.has_file(files.SWEEP)):
                    advice = (
                        f"add sweep.storage={stored.settings.storage}"
                        if stored.settings.storage
                        else "omit it"
                    )
                    raise InputError(f"the sweep in {directory} began with another sweep.storage: {advice}")
            else:
                _check_directory_unused(directory)
        if not storage.has_file(files.SWEEP):  # format 1 allowed these searches, and they still resume
            _check_search_keys(space)
        store = cls(root_directory, space, label, series)
        store.check_plugins_unchanged()
        return store

    def check_plugins_unchanged(self) -> None:
        fingerprints = provenance.compute_fingerprints(self.space.edge_configs)
        provenance.check_plugins_unchanged(self.storage, fingerprints)

    def start_training(self) -> None:
        """Record the code that trains the sweep. A format-1 sweep follows the current rules from here on."""
        self.check_plugins_unchanged()
        self._fingerprints = provenance.compute_fingerprints(self.space.edge_configs)
        provenance.write_provenance(self.storage, self._fingerprints)
        self.is_format_1 = False

    @property
    def result_directories(self) -> list[StorageDirectory]:
        """The output directory, and `sweep.storage` if it is set, which outlives the driver's machine."""
        directories = [StorageDirectory(self.output_directory)]
        if self.space.settings.storage:
            directories.append(self.storage)
        return directories

    def get_full_name(self, name: str) -> str:
        """Return the `name` of a run or study, made unique among all series."""
        return f"{self.series}-{name}" if self.series else name

    def save_definition(self) -> None:
        for directory in (self.storage, StorageDirectory(self.output_directory)):
            directory.write_json(files.SWEEP, {"label": self.label, **definition.to_json(self.space)})
        if self.digests:
            pin_inputs(self.storage, self.digests, self.pins)

    def set_inputs(self, digests: list[str], pins: InputPins) -> None:
        """Set the data's `digests` and `pins`, or raise InputError if the stored digests differ."""
        check_data_unchanged(self.storage, digests)
        self.pins = pins
        self.digests = digests

    def add_run(self, spec: RunSpec) -> RunRecord:
        """Store `spec` as a new run, and return its record."""
        record = self._create_record(spec)
        if self._fingerprints:  # a worker that has other plug-in code then rejects the run
            provenance.write_provenance(record.directory, self._fingerprints)
        record.directory.write_json(files.SPEC, spec.to_json())
        return self._register_record(record)

    def get_relative_path(self, name: str) -> str:
        """Return the path of the storage entry `name`, relative to `root_storage`."""
        return f"{files.SERIES}/{self.series}/{name}" if self.series else name

    def list_trials(self, ratio: float, arm_index: int | None = None) -> list[RunRecord]:
        """Return the trials of `ratio` by number, or only one arm's. Trials go to the arms round-robin."""
        trials = self._trials[ratio]
        return trials if arm_index is None else trials[arm_index :: len(self.space.arms)]

    @property
    def required_trial_count(self) -> int:
        """The number of trials that each ratio needs. At the time limit, that is one for each arm."""
        if self.time_usage.is_search_closed:
            return min(self.space.trial_count, len(self.space.arms))
        return self.space.trial_count

    @property
    def evaluation_seeds(self) -> tuple[int, ...]:
        """The seeds of `space`, or those of them that the time limit allowed."""
        return self.space.seeds[: self.time_usage.max_seed_count]

    def has_ended(self, spec: RunSpec) -> bool:
        return spec.name in self.by_name and self.by_name[spec.name].outcome is not None

    def is_search_finished(self, ratio: float) -> bool:
        trials = self._trials[ratio]
        return len(trials) >= self.required_trial_count and all(trial.outcome for trial in reversed(trials))

    def get_default_trial(self, ratio: float, arm_index: int) -> RunRecord | None:
        """Return the arm's trial with no search, once it has started."""
        trials = self._trials[ratio]
        return trials[arm_index] if self.space.has_default_trials and arm_index < len(trials) else None

    def is_default_trial(self, spec: RunSpec) -> bool:
        """Return whether the trial `spec` has the config of its arm with no search."""
        if spec.number is None:  # the sweep has no trials
            return True
        return self.space.has_default_trials and spec.number < len(self.space.arms)

    def count_planned_trials(self) -> int:
        """Return the total for all ratios. Format 1 repeated points, so it can exceed `space.trial_count`."""
        return sum(max(self.required_trial_count, len(trials)) for trials in self._trials.values())

    def get_arm_index(self, trial: RunRecord) -> int:
        return (trial.spec.number or 0) % len(self.space.arms)

    def _create_record(self, spec: RunSpec) -> RunRecord:
        config_values = resolve_options(
            self._base_values | {"noise.ratio": spec.ratio} | spec.params | spec.fixed
        )
        return RunRecord(spec, config_values, self.storage / files.RUNS / spec.name)

    def _read_record(self, name: str) -> RunRecord | None:
        directory = self.storage / files.RUNS / name
        if files.SPEC not in (file_names := directory.list_entries()):
            return None
        record = self._create_record(RunSpec.from_json(directory.read_json(files.SPEC)))
        if files.OUTCOME in file_names:
            record.outcome = RunOutcome(**directory.read_json(files.OUTCOME))
            record.crashed = record.state == "failed" and TRACEBACK in file_names
        if files.METRICS in file_names:
            record.metrics = directory.read_table(files.METRICS).to_pylist()
        return record

    def _register_record(self, record: RunRecord) -> RunRecord:
        self.by_name[record.spec.name] = record
        if record.spec.role == "trial":
            self._trials[record.spec.ratio].append(record)
        return record


def read_definition(location: Path | StorageDirectory) -> tuple[SweepDefinition, str]:
    """Return the definition and the label of the sweep in the directory `location`."""
    directory = location if isinstance(location, StorageDirectory) else StorageDirectory(location)
    if not directory.has_file(files.SWEEP):
        raise InputError(
            f"{directory} contains no sweep: give the --out directory of `dcml sweep`, `demo` or `reproduce`"
        )
    stored = directory.read_json(files.SWEEP)
    return definition.from_json(stored), stored["label"]


def list_series(root_directory: Path) -> list[str]:
    """Return the names of the sweeps that share `root_directory`. A single sweep has none."""
    return [
        name
        for name in (StorageDirectory(root_directory) / files.SERIES).list_entries()
        if (_get_output_directory(root_directory, name) / files.SWEEP).exists()
    ]


def _get_output_directory(root_directory: Path, series: str) -> Path:
    return root_directory / files.SERIES / series if series else root_directory


def _check_directory_unused(directory: StorageDirectory) -> None:
    for name in (*_SWEEP_FILES, *files.RUN_FILES, *_SWEEP_DIRECTORIES):
        if directory.has_file(name):
            raise InputError(f"{directory} already holds {name} from other work. Choose another directory")


def _check_search_keys(space: SweepDefinition) -> None:
    if space.searched_task_keys:
        raise InputError(
            f"{space.searched_task_keys[0]} changes the task, so the accuracies of its values are not "
            "comparable: list the values under grid, not under search"
        )
    if ineffective_keys := space.list_ineffective_keys():
        raise InputError(
            f"{ineffective_keys[0]} has no effect under this sweep's learner.name, curriculum.policy and "
            "curriculum.mode: remove it from search"
        )


def _get_series_storage(root_storage: StorageDirectory, series: str) -> StorageDirectory:
    return root_storage / files.SERIES / series if series else root_storage


def _open_root_storage(root_directory: Path, space: SweepDefinition) -> StorageDirectory:
    try:
        root_storage = StorageDirectory(space.settings.storage or root_directory)
        root_storage.list_entries()
    except (ValueError, OSError) as error:
        raise InputError(redact_credentials(f"sweep.storage cannot be used: {error}")) from None
    return root_storage
