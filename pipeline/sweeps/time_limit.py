"""Ends a sweep within `sweep.time_limit_minutes`, by shortening its search and then its evaluation."""

import math
import time
from collections.abc import Callable, Iterable

from pipeline.store.racing import MAX_CHALLENGERS
from pipeline.store.records import RunRecord, RunSpec, SweepStore

_FINAL_SECONDS = 10.0  # to stop Ray, and to write the tables, the report and the databases
_SAVE_INTERVAL_SECONDS = 10.0
_SMOOTHING = 0.2  # the weight of the latest epoch in the duration of a run


def _get_remaining_fraction(record: RunRecord) -> float:
    return float(1 - record.steps / record.config_values["train.steps"])


class TimeLimit:
    """Measures the runs of `store`, and decides what still fits. With no limit, everything does.

    `start_time` is the value of `clock`, in seconds, at which the command began.
    """

    def __init__(
        self, store: SweepStore, start_time: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._store = store
        self._usage = store.time_usage
        self._clock = clock
        self._origin = start_time - self._usage.elapsed_seconds
        self._save_time = -math.inf
        self._report_times: dict[str, float] = {}  # of the latest report of each running run
        self._is_measured = False

    def record_report(self, record: RunRecord, busy_seconds: float) -> None:
        """Measure the epoch that `record` has just reported, which took `busy_seconds` on its worker."""
        usage = self._usage
        now = self._clock()
        previous_time = self._report_times.get(record.spec.name)
        self._report_times[record.spec.name] = now
        usage.slot_count = max(usage.slot_count if self._is_measured else 1, len(self._report_times))
        if record.outcome:
            del self._report_times[record.spec.name]
        if record.metrics and record.state in ("running", "complete"):
            epoch_seconds = busy_seconds if previous_time is None else now - previous_time
            run_seconds = epoch_seconds * len(record.schedule)
            usage.run_seconds = _SMOOTHING * run_seconds + (1 - _SMOOTHING) * (
                usage.run_seconds or run_seconds
            )
            self._is_measured = True
        if now - self._save_time > _SAVE_INTERVAL_SECONDS:
            self.save()

    def allows_new_trial(self) -> bool:
        """Return whether another full run fits before the race and the evaluation.

        If it does not, and no trial is left to improve the estimate, close the search.
        """
        if self._has_search_time_for(1.0):
            return True
        trials = (trial for ratio in self._store.space.ratios for trial in self._store.list_trials(ratio))
        if all(trial.outcome for trial in trials):
            self._usage.is_search_closed = True
            self.save()
        return False

    def allows_completion(self, trial: RunRecord) -> bool:
        """Return whether the running `trial` can finish. Until its second report, the slots are uncounted."""
        is_measured = trial.spec.name in self._report_times
        return not is_measured or self._has_search_time_for(_get_remaining_fraction(trial))

    def select_evaluation(self, specs: Iterable[RunSpec]) -> RunSpec | None:
        """Return the next of the ready `specs`, seed by seed. A seed that does not fit is dropped.

        The race and the first evaluation seed always run.
        """
        if self._usage.limit_minutes is None:
            return next(iter(specs), None)
        seeds = self._store.evaluation_seeds
        specs_by_seed_index: dict[int, list[RunSpec]] = {}
        for spec in specs:
            seed_index = seeds.index(spec.fixed["seed"]) if spec.is_tested else -1
            specs_by_seed_index.setdefault(seed_index, []).append(spec)
        if not specs_by_seed_index:
            return None
        seed_index = min(specs_by_seed_index)
        next_specs = specs_by_seed_index[seed_index]
        if seed_index <= 0 or self._has_time_for(
            self._count_rounds(len(next_specs)) + self._count_queued_rounds()
        ):
            return next_specs[0]
        self._usage.max_seed_count = seed_index
        self.save()
        return None

    def save(self) -> None:
        if self._usage.limit_minutes is not None:
            self._save_time = self._clock()
            self._usage.elapsed_seconds = self._save_time - self._origin
            self._usage.save(self._store.storage)

    def _has_search_time_for(self, run_fraction: float) -> bool:
        """Return whether `run_fraction` of a run fits before the longest possible race and evaluation."""
        if self._usage.limit_minutes is None:
            return True
        space = self._store.space
        race_round_count = self._count_rounds(space.study_count * (1 + MAX_CHALLENGERS)) * len(
            space.race_seeds
        )
        return self._has_time_for(
            run_fraction + race_round_count + self._count_rounds(space.evaluation_run_count)
        )

    def _count_queued_rounds(self) -> float:
        """Return the time until a slot is free, in full runs."""
        running = [run for run in self._store.by_name.values() if not run.outcome]
        remaining_count = sum(map(_get_remaining_fraction, running))
        return remaining_count / self._usage.slot_count if len(running) >= self._usage.slot_count else 0.0

    def _count_rounds(self, run_count: int) -> int:
        return math.ceil(run_count / self._usage.slot_count)

    def _has_time_for(self, round_count: float) -> bool:
        """Return whether `round_count` full runs, one after another, end within the limit."""
        assert self._usage.limit_minutes is not None
        end_seconds = self._clock() - self._origin + round_count * (self._usage.run_seconds or 0.0)
        return end_seconds + _FINAL_SECONDS <= 60 * self._usage.limit_minutes
