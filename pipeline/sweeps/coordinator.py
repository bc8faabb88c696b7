"""Schedules and prunes the runs of one sweep, and records their outcomes. It does not depend on Ray."""

import time
from collections import Counter, deque
from collections.abc import Callable

from dcml.errors import RunError
from dcml.training import files
from pipeline.log import logger
from pipeline.store import best_trial
from pipeline.store.records import TRACEBACK, WARMUP_CHECKPOINTS, RunOutcome, RunRecord, RunSpec, SweepStore
from pipeline.sweeps.pruner import should_stop
from pipeline.sweeps.time_limit import TimeLimit
from search_spaces.sampling import Sampler
from trainables.messages import TrialReport, TrialRequest

_MAX_RESTARTS = 3  # of a run whose process or node dies repeatedly within one epoch
_MAX_INITIAL_FAILURES = 6  # a sweep stops if this many trials fail before any succeeds


class Coordinator:
    """Drives the sweep in `store`, and calls `on_change` when a run starts, finishes an epoch or ends."""

    def __init__(
        self, store: SweepStore, on_change: Callable[[RunRecord], None], time_limit: TimeLimit | None = None
    ) -> None:
        self._time_limit = time_limit or TimeLimit(store, time.monotonic())
        self.store = store
        self._on_change = on_change
        space = store.space
        store.start_training()
        self._samplers = {
            (ratio, arm_index): Sampler(space, ratio, arm_index)
            for ratio in space.ratios
            for arm_index in range(len(space.arms))
        }
        self._busy_seconds: dict[str, float] = {}  # of each running run, by name
        self._trial_state_counts = Counter(
            run.state for run in store.by_name.values() if run.spec.role == "trial" and run.outcome
        )
        self._death_counts: Counter[str] = Counter()
        self._unfinished = deque(record for record in store.by_name.values() if not record.outcome)
        for ratio in space.ratios:
            for trial in store.list_trials(ratio):
                self._get_sampler(trial).add_point(trial.spec.params)
                if trial.outcome:
                    self._report_to_sampler(trial)

    def has_work(self) -> bool:
        """Return whether any run has not ended. A running one may need to be restarted."""
        is_searching = not all(map(self.store.is_search_finished, self.store.space.ratios))
        return (
            is_searching
            or bool(self._unfinished or self._busy_seconds)
            or self._find_next_evaluation() is not None
        )

    def get_next_run(self) -> RunRecord | None:
        """Start and return the next run, if any is ready: interrupted runs, then trials, then the rest."""
        if self._unfinished:
            record = self._unfinished.popleft()
            self._prune_trial(record)
        elif spec := self._create_next_trial() or self._find_next_evaluation():
            record = self.store.add_run(spec)
        else:
            return None
        self._busy_seconds[record.spec.name] = 0.0
        self._on_change(record)
        return record

    def create_request(self, record: RunRecord) -> TrialRequest:
        """Return the request that trains `record`. Its directories are relative to `store.root_storage`."""
        return TrialRequest(
            config_values=record.config_values,
            run_directory=self.store.get_relative_path(f"{files.RUNS}/{record.spec.name}"),
            warmup_directory=self.store.get_relative_path(WARMUP_CHECKPOINTS),
            data_digests=self.store.digests,
            pins=self.store.pins,
            evaluates_test_split=record.spec.is_tested,
        )

    def handle_report(self, record: RunRecord, report: TrialReport) -> None:
        """Update `record` from the `report` of one step. Raise RunError if the sweep must stop."""
        if report.is_node_error:
            reason = str(report.failure).removeprefix("OSError: ")
            raise RunError(
                f"{record.spec.name} is blocked on {report.worker['address']}: {reason}\n"
                "Fix that, and repeat the command to resume from the last valid checkpoints"
            )
        if report.failure:  # if a plug-in was edited, stop the sweep and leave this run resumable
            self.store.check_plugins_unchanged()
        for message in report.log_messages:
            logger.warning(message)
        self._death_counts.pop(record.spec.name, None)
        if report.metrics is not None:
            record.metrics = report.metrics
        self._busy_seconds[record.spec.name] += report.busy_seconds
        if report.done:
            self._finish_run(record, report)
        else:
            self._prune_trial(record)
        self._time_limit.record_report(record, report.busy_seconds)
        self._on_change(record)
        failure_count = self._trial_state_counts["failed"]
        if failure_count >= _MAX_INITIAL_FAILURES and failure_count == self._trial_state_counts.total():
            raise RunError(f"the first {failure_count} trials all failed, the last with: {report.failure}")

    def handle_process_death(self, record: RunRecord) -> None:
        """Queue `record` to resume from its checkpoint, or fail it after `_MAX_RESTARTS` restarts."""
        self._death_counts[record.spec.name] += 1
        if (death_count := self._death_counts[record.spec.name]) <= _MAX_RESTARTS:
            self._unfinished.append(record)
        else:
            failure = f"its process died {death_count} times in one epoch, perhaps for lack of memory"
            self.handle_report(record, TrialReport(done=True, failure=failure))

    def _create_next_trial(self) -> RunSpec | None:
        space = self.store.space
        ratio = min(space.ratios, key=lambda ratio: len(self.store.list_trials(ratio)))
        number = len(self.store.list_trials(ratio))
        is_optional = number >= len(space.arms)
        if number >= self.store.required_trial_count or (
            is_optional and not self._time_limit.allows_new_trial()
        ):
            return None
        name = f"{best_trial.format_ratio_prefix(ratio)}-trial{number:03}"
        arm_index = number % len(space.arms)
        sampler = self._samplers[ratio, arm_index]
        params = space.arms[arm_index] | sampler.sample_point()
        sampler.add_point(params)
        return RunSpec(name, "trial", ratio, params, number=number)

    def _find_next_evaluation(self) -> RunSpec | None:
        required_specs = best_trial.list_required_runs(self.store)
        return self._time_limit.select_evaluation(
            spec for spec in required_specs if spec.name not in self.store.by_name
        )

    def _prune_trial(self, record: RunRecord) -> None:
        """Stop a trial that is behind or out of time. An arm's first trial always finishes."""
        store = self.store
        if record.spec.role != "trial" or (record.spec.number or 0) < len(store.space.arms):
            return
        is_pruned = not self._time_limit.allows_completion(record)
        if not is_pruned and store.space.settings.early_stopping != "off":
            is_pruned = should_stop(record, store.list_trials(record.spec.ratio, store.get_arm_index(record)))
        if is_pruned:
            record.directory.write_json(files.STOP, {"epoch": len(record.metrics)})

    def _finish_run(self, record: RunRecord, report: TrialReport) -> None:
        busy_seconds = self._busy_seconds.pop(record.spec.name)
        if report.traceback:
            record.directory.write(TRACEBACK, report.traceback.encode())
            record.crashed = True
        if report.failure:
            state = "failed"
            result = {}
        else:
            result = record.directory.read_json(files.RESULT)
            del result["config"]
            state = "complete" if result["steps"] == record.config.train.steps else "pruned"
        record.record_outcome(RunOutcome(state, result, report.failure, busy_seconds, report.worker))
        if record.spec.role == "trial":
            self._trial_state_counts[record.state] += 1
            self._report_to_sampler(record)

    def _get_sampler(self, trial: RunRecord) -> Sampler:
        return self._samplers[trial.spec.ratio, self.store.get_arm_index(trial)]

    def _report_to_sampler(self, trial: RunRecord) -> None:
        self._get_sampler(trial).add_result(
            trial.spec.params, trial.state, trial.val_accuracy, len(trial.metrics)
        )
