"""The replay benchmark, on its stored curves."""

import numpy as np
import pytest

from benchmarks.replay.curve_table import CurveTable
from benchmarks.replay.searchers import replay_baseline, replay_dcml


@pytest.fixture(scope="module")
def table():
    return CurveTable("glyphs-paper-dcml")


def test_stored_point_finds_its_own_curve_once(table):
    assert [table.find_config(point, []) for point in table.points] == list(range(1, 96))
    assert table.find_config(table.points[4], [5]) != 5


def test_unpruned_searches_select_their_highest_accuracy_and_count_each_epoch(table):
    overrides = {"sweep.trials": 5, "sweep.early_stopping": "off", "sweep.race_seeds": 0}
    *_, baseline = replay_baseline("random search", table, (2, 0, 1), 1, 5)
    for search in (replay_dcml(table, (2, 0, 1), 1, overrides), baseline):
        indices = [trial.config_index for trial in search.trials]
        assert (
            indices[0] == 0 and search.selected_index == indices[np.argmax(table.accuracies[indices, 2, -1])]
        )
        assert (
            search.count_runs(table, shares_warmup=False) == 5 > search.count_runs(table, shares_warmup=True)
        )
