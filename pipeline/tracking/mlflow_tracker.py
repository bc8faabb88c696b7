"""A sweep in MLflow: a parent run for each noise ratio, and a child for each run."""

import json
import tempfile
import textwrap
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dcml.config import MACHINE_KEYS
from dcml.config.sections import ModelConfig
from dcml.storage import StorageDirectory
from dcml.training import files
from dcml.training.provenance import PROVENANCE
from pipeline.output_directory import REPORT
from pipeline.store import best_trial, exports
from pipeline.store.comparisons import COMPARISONS
from pipeline.store.records import TRACEBACK, RunRecord, SweepStore
from pipeline.store.rows import Row
from pipeline.store.summary import Summary
from pipeline.tracking.mlflow_client import ARTIFACTS, create_client, prepare_local_database
from pipeline.tracking.mlflow_views import save_trials_view, write_method_runs
from search_spaces.space import format_values

SCRATCH_LABEL = "comparison"
_MAX_DIGEST_LENGTH = 32  # MLflow stores at most 36 characters
_MAX_NOTE_LENGTH = 5000
_STATUSES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
# These are logged at step 0, which the UI draws as bars.
_RESULT_METRICS = ("test_accuracy", "test_ci95", "measured_noise")
_NAME_TAG = "dcml.run"  # the tag by which a run is found again; users may rename runs


@dataclass
class _LoggedRun:
    run_id: str
    epoch_count: int = 0
    has_ended: bool = False
    is_deleted: bool = False


class MlflowTracker:
    """Writes the sweeps in `stores`, by series name, to one experiment.

    That is their own, unless `scratch_directory` is given for a temporary database and its artifacts.
    """

    def __init__(self, stores: Mapping[str, SweepStore], scratch_directory: Path | None = None) -> None:
        self._series_names = {store: name for name, store in stores.items()}
        store = next(iter(stores.values()))
        uri = None if scratch_directory else store.space.settings.mlflow_uri
        directory = scratch_directory or store.root_directory
        self.label = SCRATCH_LABEL if scratch_directory else store.label
        client = create_client(uri or prepare_local_database(directory))
        self._client = client
        if experiment := client.get_experiment_by_name(self.label):
            self._experiment_id = experiment.experiment_id
            if experiment.lifecycle_stage != "active":  # MLflow does not allow its name to be reused
                client.restore_experiment(self._experiment_id)
        else:
            artifacts = None if uri and uri.startswith("http") else (directory / ARTIFACTS).as_uri()
            kind = {"mlflow.experimentKind": "custom_model_development"}
            self._experiment_id = client.create_experiment(self.label, artifacts, kind)
            save_trials_view(client, self._experiment_id)
        self._logged: dict[str, _LoggedRun] = {}
        page = None
        while page is None or page.token:
            page = client.search_runs([self._experiment_id], run_view_type=3, page_token=page and page.token)
            for run in page:
                self._logged[run.data.tags.get(_NAME_TAG)] = _LoggedRun(
                    run_id=run.info.run_id,
                    epoch_count=int(run.data.metrics.get("epoch", 0)),
                    has_ended=run.info.status != "RUNNING",
                    is_deleted=run.info.lifecycle_stage != "active",
                )

    def write_record(self, store: SweepStore, record: RunRecord) -> None:
        logged = self._get_or_create_run(store, record.spec.name, self._build_tags(store, record))
        if logged.has_ended or logged.is_deleted:
            return
        rows = record.metrics[logged.epoch_count :]
        values = [
            (key, value, row["epoch"]) for row in rows for key, value in row.items() if value is not None
        ]
        unlogged_keys = MACHINE_KEYS - store.space.varied.keys()  # a logged value cannot change
        params = {key: value for key, value in record.config_values.items() if key not in unlogged_keys}
        self._log_batch(logged, values, params if not logged.epoch_count else {})
        logged.epoch_count = max(logged.epoch_count, len(record.metrics))
        if record.outcome:
            self._upload_files(logged, record.directory, (*files.RUN_FILES, PROVENANCE, TRACEBACK))
            results = [
                (key, value, 0) for key in _RESULT_METRICS if (value := record.get_result(key)) is not None
            ]
            failure = {"failure": record.outcome.failure[:5000]} if record.outcome.failure else {}
            node = {"node": record.outcome.worker["address"]} if record.outcome.worker else {}
            provenance = self._link_provenance(logged, record)
            self._log_batch(logged, results, tags={"state": record.state, **failure, **node, **provenance})
            self._client.set_terminated(logged.run_id, _STATUSES[record.state])
            logged.has_ended = True

    def _link_provenance(self, logged: _LoggedRun, record: RunRecord) -> dict[str, str]:
        """Log the data set of `record` as the run's input, and return tags for it and for its code."""
        from mlflow.entities import Dataset, DatasetInput

        tags = {}
        if record.directory.has_file(files.DATA):
            tags["data_fingerprint"] = digest = record.directory.read_json(files.DATA)["digests"][0]
            name = record.config_values["data.name"]
            dataset = Dataset(
                name, digest[:_MAX_DIGEST_LENGTH], "code", json.dumps({"tags": {"data.name": name}})
            )
            self._client.log_inputs(logged.run_id, [DatasetInput(dataset)])
        if record.directory.has_file(PROVENANCE):
            stored = record.directory.read_json(PROVENANCE)
            version = "+".join(filter(None, [stored["dcml_version"], stored.get("code_fingerprint")]))
            tags |= {"code_version": version, "mlflow.source.name": f"dcml {version}"}
            tags |= {"plugins": format_values(stored["plugins"])} if stored["plugins"] else {}
        return tags

    def finalize_sweeps(self) -> None:
        methods = []
        for store, series in self._series_names.items():
            summary = Summary(store)
            prefix = f"{series}/" if series else ""
            methods += [replace(method, name=prefix + method.name) for method in summary.methods]
            for ratio in store.space.ratios if summary.finished else ():
                self._finalize_parent_run(store, summary, ratio)
        write_method_runs(
            self._client, self._experiment_id, methods, {store.series for store in self._series_names}
        )

    def _finalize_parent_run(self, store: SweepStore, summary: Summary, ratio: float) -> None:
        parent = self._get_parent_run(store, ratio)
        if parent.is_deleted:
            return
        rows = [row for row in summary.rows if row.noise_ratio == ratio]
        for task_index, task in enumerate(store.space.tasks):
            if task:
                self._log_batch(parent, [], tags={f"task{task_index}": format_values(task)})
            task_rows = [row for row in rows if store.space.get_task(row.arm) == task]
            if trial := best_trial.select_task_trial(store, ratio, task):
                task_rows = [row for row in task_rows if row.trial_id == trial.spec.name]
            if len(task_rows) == 1:
                self._log_best_row(parent, task_rows[0], f"task{task_index}_" if task else "")
        tags = {
            "mlflow.note.content": textwrap.indent(summary.format_results(ratio), "    ")[:_MAX_NOTE_LENGTH]
        }
        if crash_count := sum(trial.crashed for trial in store.list_trials(ratio)):
            tags["crashed_trials"] = str(crash_count)
        self._log_batch(parent, [], tags=tags)
        output_directory = StorageDirectory(store.output_directory)
        self._upload_files(parent, output_directory, (COMPARISONS, REPORT))
        charts_directory = output_directory / exports.get_charts_path(ratio)
        self._upload_files(parent, charts_directory, charts_directory.list_entries())
        self._client.set_terminated(parent.run_id, "FINISHED" if rows else "FAILED")

    def _log_best_row(self, parent: _LoggedRun, best: Row, prefix: str) -> None:
        """Log the accuracies and gains of the `best` row of one task, under names with `prefix`."""
        estimates = {
            f"{name}_test_accuracy": each for name, each in {"winner": best.test, **best.references}.items()
        }
        gains = {"gain_over_none": best.gain, "gain_over_default": best.gain_over_default}
        values = {name: each.mean if each else None for name, each in (estimates | gains).items()}
        values |= {f"{name}_ci95": gain.ci95 for name, gain in gains.items() if gain}
        values["winner_val_accuracy"] = best.val_accuracy
        tags = {f"{prefix}winner": best.trial_id} if best.trial_id else {}
        tags[f"{prefix}winner_is_default"] = str(best.is_default).lower()
        metrics = [(prefix + name, value, 0) for name, value in values.items() if value is not None]
        self._log_batch(parent, metrics, tags=tags)

    def _build_tags(self, store: SweepStore, record: RunRecord) -> dict[str, str]:
        spec = record.spec
        trial_tag = "raced_trial" if spec.role == "race" else "winner"
        return {
            "mlflow.parentRunId": self._get_parent_run(store, spec.ratio).run_id,
            "role": spec.role,
            "noise_ratio": str(spec.ratio),
            "policy": exports.get_policy_name(record),
            "mode": record.config_values["curriculum.mode"],
            "seed": str(record.config_values["seed"]),
            "pretrained": str(ModelConfig(record.config_values["model.backbone"]).pretrained).lower(),
            "state": "running",
            **({"trial_id": spec.name} if spec.role == "trial" else {}),
            **({trial_tag: spec.best_trial_name} if spec.best_trial_name else {}),
        }

    def _get_parent_run(self, store: SweepStore, ratio: float) -> _LoggedRun:
        tags = {"role": "study", "noise_ratio": str(ratio)}
        return self._get_or_create_run(store, best_trial.format_ratio_prefix(ratio), tags)

    def _get_or_create_run(self, store: SweepStore, name: str, tags: dict[str, str]) -> _LoggedRun:
        """Return the run called `name` in the series of `store`, creating it with `tags` if needed."""
        if series := self._series_names[store]:
            name = f"{series}-{name}"
            tags = tags | {"series": series}
        if name not in self._logged:
            run = self._client.create_run(self._experiment_id, tags=tags | {_NAME_TAG: name}, run_name=name)
            self._logged[name] = _LoggedRun(run.info.run_id)
        return self._logged[name]

    def _log_batch(
        self,
        logged: _LoggedRun,
        values: list[tuple[str, float, int]],
        params: dict[str, Any] | None = None,
        tags: dict[str, str] | None = None,
    ) -> None:
        from mlflow.entities import Metric, Param, RunTag

        now = int(time.time() * 1000)
        self._client.log_batch(
            logged.run_id,
            [Metric(key, value, now, step) for key, value, step in values],
            [Param(key, str(value)) for key, value in (params or {}).items()],
            [RunTag(key, value) for key, value in (tags or {}).items()],
            synchronous=True,
        )

    def _upload_files(self, logged: _LoggedRun, directory: StorageDirectory, names: Iterable[str]) -> None:
        """Upload those of the files `names` that `directory` has."""
        with tempfile.TemporaryDirectory() as temporary_directory:
            for name in filter(directory.has_file, names):
                (Path(temporary_directory) / name).write_bytes(directory.read(name))
            self._client.log_artifacts(logged.run_id, temporary_directory)
