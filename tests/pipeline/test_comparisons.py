"""Pairwise comparisons within a sweep and across sweeps, and the tables and charts that accompany them."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pipeline
from dcml.errors import InputError
from dcml.seeding import create_rng
from dcml.training import files
from pipeline.inputs.runs import load_config
from pipeline.plotting import assign_method_colours
from pipeline.reports.importance import compute_importances
from pipeline.store import exports
from pipeline.store.summary import Summary
from tests.helpers import read_parquet_rows
from tests.pipeline.simulation import compute_peaked_accuracy, create_store, simulate_sweep

UNSEARCHED = {"sweep.trials": 0, "sweep.references": ["none"], "train.epochs": 2}


def compute_noisy_accuracy(record, epoch):
    penalty = 0.05 * (record.config.curriculum.policy == "paper")
    return compute_peaked_accuracy(record, epoch) - penalty + create_rng(record.spec.name).normal(0, 0.001)


def write_sweep(out, overrides=None, space="dcml"):
    store = simulate_sweep(create_store(out, space, overrides), compute_noisy_accuracy)
    exports.write_results(store)
    return store


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    return write_sweep(tmp_path_factory.mktemp("policies"), {"sweep.trials": 24}, "policies")


def test_every_pair_has_a_paired_t_interval(policies):
    comparisons = read_parquet_rows(policies.output_directory / "comparisons.parquet")
    names = ("refreshed", "paper", "none", "default", "oracle", "default (paper)")
    pairs = {(row["method_a"], row["method_b"]): row for row in comparisons}
    assert set(pairs) == set(itertools.combinations(names, 2)) and len(pairs) == len(comparisons)
    runs = read_parquet_rows(policies.output_directory / "confirmations.parquet")
    for first, second in itertools.combinations(("refreshed", "paper", "none"), 2):
        accuracies = (
            [run["test_accuracy"] for run in runs if run["policy"] == name] for name in (first, second)
        )
        low, high = stats.ttest_rel(*accuracies).confidence_interval()
        assert pairs[first, second] == {
            "noise_ratio": 0.4,
            "method_a": first,
            "method_b": second,
            "difference": pytest.approx((low + high) / 2),
            "ci95": pytest.approx((high - low) / 2),
            "seed_count": 3,
        }


def test_printed_table_names_the_better_policy(policies):
    (line,) = (
        line for line in str(Summary(policies)).splitlines() if "refreshed" in line and "  paper" in line
    )
    assert line.split()[-1] == "refreshed"


def test_each_policy_has_a_best_config(policies):
    for row in Summary(policies).rows:
        name = row.arm["curriculum.policy"]
        config = load_config(policies.output_directory / f"best/noise0.4-{name}.yaml", {})
        assert (config.curriculum.policy, config.curriculum.lambda_) == (
            name,
            row.params["curriculum.lambda"],
        )
    assert load_config(Summary(policies).best(0.4), {}).curriculum.policy == "refreshed"


def test_curves_table_has_each_epoch_with_its_keys(policies):
    curves = read_parquet_rows(policies.output_directory / "curves.parquet")
    for name, run in policies.by_name.items():
        rows = [row for row in curves if row["run"] == name]
        assert [row["val_accuracy"] for row in rows] == [row["val_accuracy"] for row in run.metrics]
        assert {(row["seed"], row["curriculum.sigma"]) for row in rows} == {
            (run.config.seed, run.spec.params.get("curriculum.sigma"))
        }


def test_different_tasks_are_not_paired(tmp_path):
    store = write_sweep(tmp_path, UNSEARCHED | {"grid": {"task.ways": [5, 10]}})
    pairs = [(row["method_a"], row["method_b"]) for row in Summary(store).comparisons.to_pylist()]
    assert pairs == [("ways=5", "none"), ("ways=10", "none (ways=10)")]


def test_arm_named_like_a_reference_keeps_a_distinct_name(tmp_path):
    store = write_sweep(tmp_path, UNSEARCHED | {"grid": {"curriculum.mode": ["none", "ecl"]}})
    assert [method.name for method in Summary(store).methods] == ["mode=none", "mode=ecl", "none"]


def test_compare_pairs_the_methods_of_several_sweeps(tmp_path):
    first = write_sweep(tmp_path / "a/out", UNSEARCHED)
    second = write_sweep(
        tmp_path / "b/out", UNSEARCHED | {"curriculum.policy": "paper", "sweep.seeds": [2, 3, 4]}
    )
    for _ in range(2):
        compared = pipeline.compare([tmp_path / "a/out", tmp_path / "b/out"], out=tmp_path / "compared")
    rows = read_parquet_rows(tmp_path / "compared/comparisons.parquet")
    (row,) = (r for r in rows if (r["method_a"], r["method_b"]) == ("a/out/refreshed", "b/out/paper"))
    differences = [
        first.by_name[name].get_result("test_accuracy") - second.by_name[name].get_result("test_accuracy")
        for name in ("noise0.4-seed2", "noise0.4-seed3")
    ]
    assert (len(rows), row["seed_count"], row["difference"]) == (6, 2, pytest.approx(sum(differences) / 2))
    assert (
        "b/out/paper" in str(compared)
        and "Learning curves" in (tmp_path / "compared/report.html").read_text()
    )
    with pytest.raises(InputError, match="from other work"):
        pipeline.compare([tmp_path / "a/out", tmp_path / "b/out"], out=tmp_path / "a/out")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"task.shots": 5}, "task.shots is 1 and 5"),
        ({"eval.episodes": 10}, "eval.episodes is 1000 and 10"),
        ({"data.name": "omniglot"}, "other images or labels"),
        ({"sweep.noise_ratios": [0.2]}, "noise ratios differ"),
        ({"sweep.seeds": [7]}, "no evaluation seed in common"),
        ({"sweep.seeds": 0, "sweep.trials": 1}, "no tested run"),
    ],
)
def test_incomparable_sweeps_are_rejected_with_the_cause(change, cause, tmp_path):
    directories = [
        write_sweep(tmp_path / name, UNSEARCHED | keys).output_directory
        for name, keys in (("a", {}), ("b", change))
    ]
    with pytest.raises(InputError, match=cause):
        pipeline.compare(directories, out=tmp_path / "compared")
    with pytest.raises(InputError, match=cause):
        pipeline.ui(directories)
    assert not (tmp_path / "compared").exists()


def test_format_1_sweeps_are_compared_by_their_data_digests(tmp_path):
    for name, digest in (("a", "same"), ("b", "same"), ("c", "other")):
        for run in write_sweep(tmp_path / name, UNSEARCHED).by_name.values():
            del run.outcome.result["test_fingerprint"]
            run.record_outcome(run.outcome)
            run.directory.write_json(files.DATA, {"digests": [digest]})
    assert len(pipeline.compare([tmp_path / "a", tmp_path / "b"], out=tmp_path / "compared").table) == 6
    with pytest.raises(InputError, match="may differ"):
        pipeline.compare([tmp_path / "a", tmp_path / "c"], out=tmp_path / "compared")


@pytest.mark.parametrize(
    ("trial_count", "has_signal", "expected_keys"),
    [(30, True, ["curriculum.lambda"]), (12, True, []), (30, False, [])],
)
def test_importance_needs_enough_trials_and_a_signal(trial_count, has_signal, expected_keys, tmp_path):
    overrides = {
        "sweep.trials": trial_count,
        "sweep.seeds": 0,
        "sweep.early_stopping": "off",
        "train.epochs": 2,
    }
    curve = (
        compute_peaked_accuracy if has_signal else lambda record, epoch: create_rng(record.spec.name).random()
    )
    store = simulate_sweep(create_store(tmp_path, overrides=overrides), curve)
    assert list(compute_importances(store.space, store.list_trials(0.4)))[:1] == expected_keys


@given(st.lists(st.sampled_from(["none", "default", "oracle"]) | st.text(), unique=True, max_size=60))
def test_methods_have_distinct_colours(names):
    assert len(set(assign_method_colours(names).values())) == len(names)
