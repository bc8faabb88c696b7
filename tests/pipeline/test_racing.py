"""The default as a candidate and a baseline, and the race that may replace it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pipeline
from dcml.errors import InputError
from dcml.seeding import create_rng
from dcml.training.run_path import resolve_run_path
from pipeline.inputs.runs import load_config
from pipeline.inputs.sweeps import load_space
from pipeline.store import exports
from pipeline.store.summary import Summary
from tests.helpers import read_parquet_rows
from tests.pipeline.simulation import create_store, simulate_sweep

NO_PRUNING = {"sweep.trials": 4, "sweep.early_stopping": "off"}


def create_curve(search_accuracies, further_accuracies):
    """Return a flat curve with an accuracy for each trial number, on the search's seed and on the others."""

    def get_accuracy(record, epoch):
        if record.config.curriculum.mode == "none":
            return 0.3
        number = int(record.spec.name.partition("trial")[2][:3])
        seed = record.config.seed
        return further_accuracies[number] + seed % 10 / 1000 if seed else search_accuracies[number]

    return get_accuracy


def list_run_names(store, role):
    return sorted(name for name, run in store.by_name.items() if run.spec.role == role)


@pytest.mark.parametrize(
    "overrides",
    [{}, {"search": {"model.width": [8, 16]}}, {"train.optimiser": "adam", "learner.name": "protonet"}],
)
@pytest.mark.parametrize("space_name", ["dcml", "recipe"])
def test_first_trial_trains_the_config_with_no_search(space_name, overrides, tmp_path):
    store = simulate_sweep(create_store(tmp_path, space_name, overrides), steps=1)
    expected = store.space.base.updated({"noise.ratio": 0.4})
    assert store.list_trials(0.4)[0].config.resolve_auto_values() == expected.resolve_auto_values()


def test_only_the_paper_policy_is_given_the_true_ratio(tmp_path):
    lambdas = {}
    for ratio in (0.2, 0.4):
        store = create_store(tmp_path / str(ratio), "policies", {"sweep.noise_ratios": [ratio]})
        simulate_sweep(store, lambda record, epoch: 0.5)
        lambdas[ratio] = [
            [t.config.curriculum.lambda_ for t in store.list_trials(ratio, arm)] for arm in (0, 1)
        ]
        assert lambdas[ratio][1][:2] == ["auto", 1 - ratio]
    assert lambdas[0.2][0] == lambdas[0.4][0]


def test_lead_on_one_seed_does_not_replace_the_default(tmp_path):
    curve = create_curve([0.6, 0.7, 0.65, 0.62], [0.6, 0.59, 0.6, 0.9])
    store = simulate_sweep(create_store(tmp_path, overrides=NO_PRUNING), curve)
    exports.write_results(store)
    summary = Summary(store)
    (row,) = summary.rows
    assert (row.trial_id, row.is_default, row.gain_over_default.mean) == ("noise0.4-trial000", True, 0)
    assert list_run_names(store, "race") == [f"noise0.4-trial00{number}-race1000000" for number in range(3)]
    assert list_run_names(store, "reference") == [f"noise0.4-none-seed{seed}" for seed in (1, 2, 3)]
    assert "found nothing better than the default" in str(summary)
    assert load_config(summary.best(0.4), {}).curriculum.lambda_ == "auto"
    assert resolve_run_path(tmp_path) == str(tmp_path / "runs/noise0.4-trial000")
    assert summary.trials["curriculum.lambda"].to_pylist()[0] is None
    assert summary.trials["curriculum.lambda"].type == "double"


def test_race_selects_by_the_further_seeds_before_any_trial_is_tested(tmp_path):
    started = []
    store = create_store(tmp_path, overrides=NO_PRUNING)
    curve = create_curve([0.6, 0.7, 0.65, 0.5], [0.6, 0.62, 0.64, 0.9])
    simulate_sweep(store, curve, on_change=lambda record: started.append(record.spec.role))
    exports.write_results(store)
    (row,) = Summary(store).rows
    assert row.trial_id == "noise0.4-trial002" and row.gain_over_default.mean == pytest.approx(0.04)
    assert "race" not in started[started.index("confirmation") :]
    assert "The search beat the default config" in str(pipeline.status(tmp_path))
    races = read_parquet_rows(tmp_path / "races.parquet")
    assert {race["seed"] for race in races}.isdisjoint({0, *store.space.seeds})
    assert all(store.by_name[race["run"]].get_result("test_accuracy") is None for race in races)


def test_no_race_runs_without_a_challenger(tmp_path):
    curve = create_curve([0.6, 0.602, 0.5, 0.6], [0.6] * 4)
    store = simulate_sweep(create_store(tmp_path, overrides=NO_PRUNING), curve)
    assert not list_run_names(store, "race") and Summary(store).rows[0].is_default


def test_without_race_seeds_the_highest_accuracy_wins_and_a_loss_on_test_is_stated(tmp_path):
    curve = create_curve([0.6, 0.7, 0.5, 0.5], [0.6, 0.5, 0.5, 0.5])
    store = simulate_sweep(create_store(tmp_path, overrides=NO_PRUNING | {"sweep.race_seeds": 0}), curve)
    assert Summary(store).rows[0].trial_id == "noise0.4-trial001" and not list_run_names(store, "race")
    assert "worse than the default" in str(Summary(store))


def test_failed_default_leaves_the_race_to_the_other_trials(tmp_path):
    curve = create_curve([None, 0.7, 0.69, 0.5], [0.6, 0.6, 0.65, 0.5])
    store = simulate_sweep(create_store(tmp_path, overrides=NO_PRUNING), curve)
    assert Summary(store).finished and Summary(store).rows[0].trial_id == "noise0.4-trial002"


def test_extension_reuses_the_runs_of_a_default_that_had_won(tmp_path):
    curve = create_curve([0.6, 0.5, 0.5, 0.7], [0.6, 0.5, 0.5, 0.7])
    simulate_sweep(create_store(tmp_path, overrides=NO_PRUNING | {"sweep.trials": 3}), curve)
    store = simulate_sweep(create_store(tmp_path, overrides=NO_PRUNING), curve)
    (row,) = Summary(store).rows
    assert row.gain_over_default.mean == pytest.approx(0.1)
    assert [run.spec.name for run in row.runs["default"].values()] == [
        f"noise0.4-trial000-seed{s}" for s in (1, 2, 3)
    ]


@settings(max_examples=8)
@given(cuts=st.lists(st.integers(1, 40), max_size=3), seed=st.integers(0, 99))
def test_selected_trial_leads_the_default_on_the_race_seeds(cuts, seed, tmp_path_factory):
    out = tmp_path_factory.mktemp("sweep")
    overrides = NO_PRUNING | {"sweep.seeds": 0, "train.epochs": 4}
    for steps in (*cuts, None):
        store = create_store(out, overrides=overrides)
        simulate_sweep(store, lambda record, epoch: create_rng(record.spec.name, seed).random(), steps=steps)
    (row,) = Summary(store).rows
    races = exports.build_races_table(store).to_pylist()
    selected, default = (
        [race["val_accuracy"] for race in races if race["trial_id"] == name]
        for name in (row.trial_id, "noise0.4-trial000")
    )
    assert Summary(store).finished and (row.is_default or sum(selected) > sum(default) > 0)
    assert len(selected) == len(default) or row.is_default


def test_evaluation_seed_cannot_be_a_race_seed():
    with pytest.raises(InputError, match="seeds of the race"):
        load_space("dcml", {"sweep.seeds": [1_000_001]})
