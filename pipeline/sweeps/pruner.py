"""Early stopping of trials that are behind the leader of their arm.

Trials are identical during the warm-up, so none is pruned there. The rule reads only stored metrics, so
resuming a sweep does not change its decisions. Its constants were selected on the replay benchmark.
"""

import statistics
from collections.abc import Iterable

import numpy as np

from pipeline.store.records import RunRecord

_RUNG_COUNT = 8  # a trial is ranked after every 1/8 of its epochs
_WINDOW_RUNG_COUNT = 2  # one epoch's accuracy is too noisy to rank by
_PROMOTION_FRACTION = 0.25  # of the trials at a rung
_INITIAL_MARGIN = 0.02  # in validation accuracy; it falls to 0 at the end of the run


def should_stop(trial: RunRecord, others: Iterable[RunRecord]) -> bool:
    """Return whether `trial` is at a rung, and is behind the leader of the `others` that have its schedule.

    It continues within a margin of the leader, if it is in the top `_PROMOTION_FRACTION` of the trials with
    its warm-up length. The leader is the best complete trial or, until there is one, the best at the rung.
    """
    if not trial.curriculum_epoch_count:
        return False
    epoch_count = len(trial.schedule)
    epoch_number = len(trial.metrics)
    rung_epochs = max(1, epoch_count // _RUNG_COUNT)
    window_start = epoch_number - _WINDOW_RUNG_COUNT * rung_epochs
    if window_start < 0 or epoch_number == epoch_count or trial.curriculum_epoch_count % rung_epochs:
        return False

    def compute_mean_accuracy(run: RunRecord) -> float:
        return statistics.fmean(row["val_accuracy"] for row in run.metrics[window_start:epoch_number])

    competitors = [
        other
        for other in others
        if other is not trial
        and other.state != "failed"
        and len(other.metrics) >= epoch_number
        and len(other.schedule) == epoch_count
        and other.metrics[epoch_number - 1]["steps"] == trial.steps
    ]
    if not competitors:
        return False
    accuracy = compute_mean_accuracy(trial)
    complete = [other for other in competitors if other.state == "complete"]
    leader = (
        max(complete, key=lambda run: run.score) if complete else max(competitors, key=compute_mean_accuracy)
    )
    deficit = compute_mean_accuracy(leader) - accuracy
    if deficit > _INITIAL_MARGIN * (1 - epoch_number / epoch_count):
        return True
    peers = [other for other in competitors if other.warmup_epoch_count == trial.warmup_epoch_count]
    cutoff = np.quantile([accuracy, *map(compute_mean_accuracy, peers)], 1 - _PROMOTION_FRACTION)
    return deficit > 0 and bool(accuracy < cutoff)
