"""The progress bar of the sweeps that run together. Its unit is one full run."""

from collections import Counter
from collections.abc import Sequence

from pipeline.progress import create_progress_bar
from pipeline.store.best_trial import list_required_runs
from pipeline.store.records import RunRecord, SweepStore

_PRIOR_TRIAL_COST = 0.3  # in full runs; the estimate until some trials have ended
_PRIOR_TRIAL_COUNT = 4  # the weight of that estimate


class SweepProgress:
    """Shows one bar for all `stores`, and a line for each run that ends, unless `quiet`."""

    def __init__(self, stores: Sequence[SweepStore], quiet: bool) -> None:
        self._counters = {store: _CostCounter(store) for store in stores}
        self._quiet = quiet
        self._bar = create_progress_bar(self._estimate_total_cost(), "Sweep", self._get_spent_cost(), quiet)

    def handle_change(self, store: SweepStore, record: RunRecord) -> None:
        self._counters[store].count_record(record)
        self._bar.total = self._estimate_total_cost()
        self._bar.update(self._get_spent_cost() - self._bar.n)
        if record.outcome and not self._quiet:
            detail = record.outcome.failure or f"validation {record.val_accuracy:.4f}"
            if record.state == "pruned":
                detail += " (on eval.curve_episodes)"
            line = f"{store.get_full_name(record.spec.name)}: {record.state} at step {record.steps}, {detail}"
            self._bar.write(line, file=self._bar.fp)

    def close(self) -> None:
        self._bar.close()

    def _get_spent_cost(self) -> float:
        return sum(
            counter.ended_cost + sum(counter.running_costs.values()) for counter in self._counters.values()
        )

    def _estimate_total_cost(self) -> float:
        total_cost = sum(counter.estimate_total_cost() for counter in self._counters.values())
        return max(self._get_spent_cost(), total_cost)


class _CostCounter:
    """The cost of one sweep, in full runs. During the search, counting a record takes constant time."""

    def __init__(self, store: SweepStore) -> None:
        self._store = store
        self.running_costs: dict[str, float] = {}
        self.ended_cost = 0.0
        self._sampled_trial_cost = 0.0  # of the ended trials that could be pruned
        self._ended_counts: Counter[str] = Counter()  # of `first` trials, `sampled` trials and `tested` runs
        for record in store.by_name.values():
            self.count_record(record)

    def count_record(self, record: RunRecord) -> None:
        spec = record.spec
        self.running_costs[spec.name] = _compute_cost(record)
        if not record.outcome:
            return
        cost = self.running_costs.pop(spec.name)
        self.ended_cost += cost
        if spec.role != "trial":
            self._ended_counts["tested"] += spec.is_tested
        elif (spec.number or 0) < len(self._store.space.arms):
            self._ended_counts["first"] += 1
        else:
            self._ended_counts["sampled"] += 1
            self._sampled_trial_cost += cost

    def estimate_total_cost(self) -> float:
        """Return the total, if each remaining trial that can be pruned costs the mean of those so far."""
        store = self._store
        space = store.space
        counts = self._ended_counts
        if all(map(store.is_search_finished, space.ratios)):
            remaining_specs = [spec for spec in list_required_runs(store) if not store.has_ended(spec)]
            race_run_count = sum(not spec.is_tested for spec in remaining_specs)
            if not race_run_count:
                return self.ended_cost + len(remaining_specs)
            return self.ended_cost + race_run_count + max(0, space.evaluation_run_count - counts["tested"])
        trial_cost = 1.0
        if space.settings.early_stopping != "off":
            cost_sum = self._sampled_trial_cost + _PRIOR_TRIAL_COUNT * _PRIOR_TRIAL_COST
            trial_cost = cost_sum / (counts["sampled"] + _PRIOR_TRIAL_COUNT)
        sampled_count = store.count_planned_trials() - space.study_count - counts["sampled"]
        full_run_count = (
            space.study_count - counts["first"] + max(0, space.evaluation_run_count - counts["tested"])
        )
        return self.ended_cost + sampled_count * trial_cost + full_run_count


def _compute_cost(record: RunRecord) -> float:
    """Return the fraction of a full run that `record` has trained, excluding a trial's shared warm-up."""
    if record.spec.role != "trial":
        return 1.0 if record.outcome else record.steps / record.config_values["train.steps"]
    if not record.metrics:
        return 0.0
    return record.curriculum_epoch_count / len(record.schedule)
