"""Which runs a sweep compares: references, tasks, distinct points and crashed trials."""

import itertools

import pytest

import pipeline
from dcml.errors import InputError
from pipeline.inputs.runs import load_config
from pipeline.inputs.sweeps import load_space
from pipeline.store import exports
from pipeline.store.records import RunSpec, SweepStore
from pipeline.store.summary import Summary
from pipeline.sweeps.coordinator import Coordinator
from pipeline.sweeps.progress import SweepProgress
from search_spaces import sampling
from tests.pipeline.format_1 import write_format_1_sweep
from tests.pipeline.simulation import compute_peaked_accuracy, create_store, simulate_sweep
from trainables.messages import TrialReport

PROXY_EPOCHS = "curriculum.proxy_epochs"


@pytest.fixture
def space_path(tmp_path_factory):
    """A space with no searched key."""
    path = tmp_path_factory.mktemp("space") / "space.yaml"
    path.write_text("sweep: {trials: 4, seeds: 1}")
    return path


def list_references(store):
    return [run for run in store.by_name.values() if run.spec.role == "reference"]


@pytest.mark.parametrize("section", ["search", "grid"])
@pytest.mark.parametrize("learner_name", ["cactus", "mino"])
def test_a_reference_starts_clustering_with_its_trial(learner_name, section, space_path, tmp_path):
    overrides = {"learner.name": learner_name, section: {PROXY_EPOCHS: [1, 2]}}
    store = simulate_sweep(create_store(tmp_path, space_path, overrides))
    for row in Summary(store).rows:
        assert row.runs["none"][1].config.proxy_epochs == row.params[PROXY_EPOCHS]


def test_arms_use_one_reference_on_which_proxy_epochs_has_no_effect(space_path, tmp_path):
    store = simulate_sweep(create_store(tmp_path, space_path, {"grid": {PROXY_EPOCHS: [1, 2]}}))
    assert [run.spec.params for run in list_references(store)] == [{}]
    assert len(store.by_name) == store.space.run_count


@pytest.mark.parametrize(
    ("shared_params", "reference_name"),
    [({}, "noise0.4-none-seed1"), ({"train.lr": 0.01}, "noise0.4-trial000-none-seed1")],
)
def test_format_1_references_report_and_are_replaced_on_extension(
    shared_params, reference_name, space_path, tmp_path
):
    params = {PROXY_EPOCHS: 2} | shared_params
    overrides = {"learner.name": "cactus", "search": {key: [value] for key, value in params.items()}}
    specs = [
        RunSpec("noise0.4-trial000", "trial", 0.4, params, number=0),
        RunSpec("noise0.4-trial000-seed1", "confirmation", 0.4, params, {"seed": 1}),
        RunSpec(reference_name, "reference", 0.4, shared_params, {"seed": 1, "curriculum.mode": "none"}),
    ]
    summary = Summary(write_format_1_sweep(tmp_path, space_path, overrides, specs))
    assert summary.finished and summary.rows[0].gain.seeds == 1
    assert f"do not share the best trial's {PROXY_EPOCHS}" in str(summary)

    simulate_sweep(create_store(tmp_path, space_path, overrides | {"sweep.seeds": 2}))
    summary = pipeline.status(tmp_path)
    assert summary.finished and "do not share" not in str(summary)
    assert [run.config.proxy_epochs for run in summary.rows[0].runs["none"].values()] == [2, 2]


@pytest.mark.parametrize(
    ("key", "domain"),
    [
        ("task.ways", [2, 10]),
        ("task.shots", {"low": 1, "high": 3}),
        ("eval.support_noise", {"low": 0, "high": 0.5}),
        ("data.name", ["glyphs", "omniglot"]),
        ("data.path", ["a", "b"]),
        ("noise.kind", ["symmetric", "asymmetric"]),
        ("model.norm", ["inductive", "batch"]),
    ],
)
def test_a_task_key_is_rejected_in_a_search(key, domain, space_path, tmp_path):
    with pytest.raises(InputError, match=f"{key} changes the task.*under grid"):
        pipeline.sweep(space_path, {"search": {key: domain}}, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_preprocessing_and_a_constant_task_key_may_be_searched(space_path, tmp_path):
    overrides = {"search": {"data.image_size": [16, 32], "task.ways": [3]}}
    space = create_store(tmp_path, space_path, overrides).space
    assert space.trial_count == 3 and space.default_points == [{"data.image_size": "auto", "task.ways": 3}]


def test_a_format_1_search_over_tasks_opens_and_resumes(space_path, tmp_path):
    overrides = {"search": {"task.ways": [2, 10]}}
    specs = [RunSpec("noise0.4-trial000", "trial", 0.4, {"task.ways": 2}, number=0)]
    write_format_1_sweep(tmp_path, space_path, overrides, specs)
    assert "task.ways solve different tasks" in str(pipeline.status(tmp_path))
    assert Summary(simulate_sweep(create_store(tmp_path, space_path, overrides))).finished


def test_each_task_of_a_grid_has_its_own_best_config(space_path, tmp_path):
    overrides = {"grid": {"task.ways": [2, 10], "curriculum.lambda": [0.5, 0.75]}}
    store = simulate_sweep(create_store(tmp_path, space_path, overrides))
    exports.write_results(store)
    summary = Summary(store)
    for ways in (2, 10):
        config = load_config(summary.best(0.4, {"task.ways": ways}), {})
        assert (config.task.ways, config.curriculum.lambda_) == (ways, 0.75)
    assert len(list((tmp_path / "best").glob("*-task*.yaml"))) == 2
    assert "best/noise0.4-task1.yaml" in str(summary)
    with pytest.raises(InputError, match="a best trial for each task"):
        summary.best(0.4)


def test_grid_keys_with_the_same_last_component_have_separate_columns(space_path, tmp_path):
    overrides = {"grid": {"data.name": ["glyphs"], "learner.name": ["anil"]}}
    (cells,) = Summary(simulate_sweep(create_store(tmp_path, space_path, overrides))).build_cells()
    assert (cells["data.name"], cells["learner.name"]) == ("glyphs", "anil")


@pytest.mark.parametrize("fixed_values", [{}, {"data.name": "custom"}])
def test_a_grid_varies_data_path(fixed_values, tmp_path):
    paths = [str(tmp_path / name) for name in "ab"]
    space, _ = load_space("demo", fixed_values | {"grid": {"data.path": paths}})
    assert {(config.data.name, config.data.path) for config in space.edge_configs} == {
        ("custom", path) for path in paths
    }
    assert space.ratios == (0.0,)


def test_a_varied_data_path_cannot_change_on_resume(tmp_path):
    create_store(tmp_path, overrides={"grid": {"data.path": ["a", "b"]}})
    with pytest.raises(InputError, match=r"another config: data\.path"):
        create_store(tmp_path, overrides={"grid": {"data.path": ["b", "a"]}})


def test_a_fixed_key_may_depend_on_a_varied_key():
    space, _ = load_space("dcml", {"task.least_ways": 8, "grid": {"task.ways": [10, 20]}})
    assert {config.task.all_ways for config in space.edge_configs} == {range(8, 11), range(8, 21)}


@pytest.mark.parametrize("redraw_count", [1, 30])
def test_a_finite_space_runs_each_point_once(redraw_count, space_path, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_MAX_RESAMPLES", redraw_count)
    search = {"curriculum.sigma": [0.5, 0.9], "curriculum.subjects": {"low": 6, "high": 8, "log": True}}
    overrides = {"search": search, "grid": {"model.width": [8, 16]}, "sweep.trials": 40}
    simulate_sweep(create_store(tmp_path, space_path, overrides), steps=20)
    summary = pipeline.status(tmp_path)
    assert f"{12 - len(SweepStore.from_directory(tmp_path).list_trials(0.4))} to come" in str(summary)

    store = simulate_sweep(create_store(tmp_path, space_path, overrides))
    points = sorted(tuple(trial.spec.params.values()) for trial in store.list_trials(0.4))
    assert points == list(itertools.product((8, 16), (0.5, 0.9), (6, 7, 8)))
    summary = Summary(create_store(tmp_path, space_path, overrides | {"sweep.trials": 50}))
    assert summary.finished and "12 points" in str(summary) and "to come" not in str(summary)


def test_a_format_1_sweep_with_repeated_points_is_finished(space_path, tmp_path, capsys):
    overrides = {"search": {"curriculum.sigma": [0.5, 0.9]}, "sweep.seeds": 0}
    specs = [
        RunSpec(f"noise0.4-trial{number:03}", "trial", 0.4, {"curriculum.sigma": sigma}, number=number)
        for number, sigma in enumerate([0.5, 0.9, 0.5, 0.5])
    ]
    summary = Summary(write_format_1_sweep(tmp_path, space_path, overrides, specs))
    assert "Sweep finished. Trials: 4 complete.\n" in str(summary)

    store = create_store(tmp_path, space_path, overrides | {"sweep.seeds": 1})
    progress = SweepProgress([store], quiet=False)
    progress.close()
    assert "64%" in capsys.readouterr().err  # 4 trials of 7/8 run each, and 2 runs to come
    assert len(simulate_sweep(store).by_name) == 6


def test_crashed_trials_are_visible_beside_the_best_trial(tmp_path):
    store = create_store(tmp_path, overrides={"sweep.trials": 10, "sweep.seeds": 0})
    simulate_sweep(store, compute_peaked_accuracy, workers=1, steps=8)
    coordinator = Coordinator(store, lambda record: None)
    for index in range(8):
        coordinator.handle_report(
            coordinator.get_next_run(), TrialReport(done=True, failure=f"diverged {index // 2}")
        )
    report = TrialReport(done=True, failure="ZeroDivisionError: division by zero", traceback="Traceback")
    coordinator.handle_report(coordinator.get_next_run(), report)
    for summary in (Summary(store), pipeline.status(tmp_path)):
        assert summary.crashed_runs == ["noise0.4-trial009"]
        assert str(summary).startswith("Sweep finished, but 1 of 10 runs CRASHED.")
        assert "1 failed: ZeroDivisionError" in str(summary) and "4 failed for other reasons" in str(summary)
        assert str(tmp_path / "runs/noise0.4-trial009/traceback.txt") in str(summary)
        assert summary.build_cells()[0]["crashed trials"] == "1 of 10"
