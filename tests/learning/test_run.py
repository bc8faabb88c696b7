import dataclasses
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from dcml import registry
from dcml.errors import DivergedError, InputError
from dcml.storage import StorageDirectory
from dcml.training import batches, checkpoint
from dcml.training.inputs import load_inputs
from dcml.training.run import Run
from dcml.training.saved_model import evaluate_saved
from tests.helpers import DIVERGING, make_tiny_config, read_file_contents, read_parquet_rows

pytestmark = pytest.mark.slow

MODES = [{"curriculum.mode": mode} for mode in ("none", "ccl", "ecl", "dcml", "oracle")]
MODES += [{"curriculum.policy": "paper"}, {"train.whole_class_epochs": 0}, {"curriculum.proxy_epochs": 0}]


def read_outputs(directory):
    """Return the result, the tables and the weights in `directory`, without `train_seconds`."""
    result = json.loads((directory / "result.json").read_text())
    tables = [
        read_parquet_rows(directory / f"{name}.parquet") for name in ("metrics", "examples", "cp_stats")
    ]
    for row in (result, *tables[0]):
        assert row.pop("train_seconds") > 0
    weights = torch.load(directory / "checkpoint.pt", weights_only=True)["model"]["weights"]
    return result, tables, {name: weight.tolist() for name, weight in weights.items()}


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    Run(make_tiny_config(), directory := tmp_path_factory.mktemp("run")).train()
    return directory


@pytest.mark.parametrize("overrides", MODES, ids=str)
def test_resume_is_bit_exact(overrides, tmp_path):
    Run(make_tiny_config(overrides), tmp_path / "whole").train()
    for _ in range(4):
        torch.manual_seed(np.random.randint(99))
        Run(make_tiny_config(overrides), tmp_path / "pieces").advance()
    Run(make_tiny_config(overrides), tmp_path / "pieces").train()
    assert read_outputs(tmp_path / "pieces") == read_outputs(tmp_path / "whole")


@pytest.mark.parametrize("write_count", range(2, 16))
def test_resume_after_a_failure_at_any_write_is_bit_exact(
    write_count, finished_directory, tmp_path, monkeypatch
):
    write = StorageDirectory.write
    remaining_writes = iter(range(write_count))

    def fail_to_write(*args):
        if next(remaining_writes, None) is None:
            raise OSError("No space left on device")
        write(*args)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(StorageDirectory, "write", fail_to_write)
        Run(make_tiny_config(), tmp_path).train()
    Run(make_tiny_config(), tmp_path).train()
    assert read_outputs(tmp_path) == read_outputs(finished_directory)


@pytest.mark.parametrize("policy", ["refreshed", "paper"])
def test_run_from_a_shared_warmup_equals_a_standalone_run(policy, tmp_path):
    warmups = StorageDirectory(tmp_path / "trunks")
    steps = []
    Run(
        make_tiny_config({"curriculum.proxy_epochs": 3, "curriculum.lambda": 0.5}),
        tmp_path / "first",
        warmups,
    ).train()
    config = make_tiny_config({"curriculum.proxy_epochs": 2, "curriculum.policy": policy})
    Run(config, tmp_path / "branch", warmups).train(steps.append)
    Run(config, tmp_path / "alone").train()
    assert steps == [12, 16]
    assert read_outputs(tmp_path / "branch") == read_outputs(tmp_path / "alone")
    Run(config.updated({"seed": 1}), tmp_path / "other", warmups).train(steps.append)
    assert steps[2:] == [4, 8, 12, 16]


@pytest.mark.parametrize("name", registry.list_built_ins(registry.LEARNERS))
def test_shared_warmup_equals_standalone_training_for_every_learner(name, tmp_path):
    overrides = {
        "learner.name": name,
        "task.shots": 3,
        "train.steps": 3,
        "train.epochs": 3,
        "eval.episodes": 2,
    }
    config = make_tiny_config(
        overrides | {"curriculum.proxy_epochs": 2, "learner.clusters": 100, "model.width": 4}
    )
    warmups = StorageDirectory(tmp_path / "warmups")
    first = Run(config.updated({"curriculum.lambda": 0.5}), tmp_path / "first", warmups)
    while not first.ended:
        first.advance()
    trained_steps = []
    Run(config, tmp_path / "branch", warmups).train(trained_steps.append)
    Run(config, tmp_path / "alone").train()
    assert trained_steps == [3]
    assert read_outputs(tmp_path / "branch") == read_outputs(tmp_path / "alone")


def test_training_restores_the_thread_count(finished_directory, tmp_path):
    torch.set_num_threads(3)
    thread_counts = set()
    Run(make_tiny_config({"train.steps": 1}), tmp_path).train(
        lambda steps: thread_counts.add(torch.get_num_threads())
    )
    evaluate_saved(finished_directory, {})
    assert thread_counts == {1} and torch.get_num_threads() == 3


def test_output_files_match_the_documentation(finished_directory):
    result, (metrics, examples, pairs), _ = read_outputs(finished_directory)
    assert {path.name for path in finished_directory.iterdir()} == {
        "data.json",
        "provenance.json",
        *(
            "config.json",
            "result.json",
            "checkpoint.pt",
            "metrics.parquet",
            "cp_stats.parquet",
            "examples.parquet",
        ),
    }
    assert (result["steps"], result["measured_noise"], result["transductive"]) == (16, 0.3, False)
    assert (
        result["val_accuracy"] == metrics[-1]["val_accuracy"]
        and 0 < result["test_ci95"] < result["test_accuracy"]
    )
    assert [(row["epoch"], row["steps"]) for row in metrics] == [(1, 4), (2, 8), (3, 12), (4, 16)]
    assert np.mean([row["label"] != row["true_label"] for row in examples]) == 0.3
    assert all(row["id"].startswith(row["true_label"]) for row in examples)
    assert max(row["score"] for row in examples if row["kept"]) <= metrics[-1]["lambda_threshold"]
    assert len(pairs) == 3 * 100 * 99
    for pair in pairs:
        epoch_metrics = metrics[pair["epoch"] - 1]
        hard_group = "similar" if pair["sigma"] < epoch_metrics["sigma_threshold"] else "noisy"
        assert pair["group"] == ("easy" if pair["mu"] < epoch_metrics["mu_threshold"] else hard_group)
        assert not (pair["allowed"] and pair["group"] == "noisy")


def test_losses_match_the_golden_curve(tmp_path):
    """Update the expected losses only for an intended numerical change."""
    Run(make_tiny_config({"curriculum.mode": "none"}), tmp_path).train()
    losses = [row["train_loss"] for row in read_parquet_rows(tmp_path / "metrics.parquet")]
    assert losses == pytest.approx([7.914, 7.828, 6.951, 2.458], rel=0.02)


def test_run_finished_early_does_not_train_further(tmp_path):
    run = Run(make_tiny_config(), tmp_path)
    run.advance()
    result = run.finish(test=False)
    assert result["steps"] == 4 and Run(make_tiny_config(), tmp_path).train() == result
    with pytest.raises(InputError, match="has ended"):
        Run(make_tiny_config(), tmp_path).advance()


@pytest.mark.parametrize("overrides", MODES[:-1], ids=str)
def test_only_the_oracle_depends_on_true_labels(overrides, tmp_path):
    inputs = load_inputs(make_tiny_config())
    weights = []
    splits = inputs.splits
    for name, shift in (("honest", 0), ("lying", np.arange(2400) % 2)):
        train = dataclasses.replace(splits["train"], true_labels=(splits["train"].true_labels + shift) % 100)
        Run(
            make_tiny_config(overrides),
            tmp_path / name,
            inputs=dataclasses.replace(inputs, splits=splits | {"train": train}),
        ).train()
        weights.append(read_outputs(tmp_path / name)[2])
    assert (weights[0] != weights[1]) == (overrides.get("curriculum.mode") == "oracle")


def test_oracle_never_samples_a_mislabeled_example(tmp_path):
    run = Run(
        make_tiny_config(
            {"curriculum.mode": "oracle", "noise.ratio": 0.8, "task.shots": 5, "train.steps": 400}
        ),
        tmp_path,
    )
    plan = run.state.curriculum.plan_epoch(1)
    assert (plan.sampler.is_support == ~run.state.data.is_mislabeled).all() and not plan.get_active_classes(
        run.config.task
    ).all()
    for _, tasks in batches.sample_episodes(run.config, plan):
        assert (
            not run.state.data.is_mislabeled[tasks.support].any()
            and not run.state.data.is_mislabeled[tasks.query].any()
        )
    assert not run.state.data.is_mislabeled[
        next(batches.iterate_pretraining_batches(run.config, plan.get_kept_examples(run.config.task), 0))
    ].any()


@pytest.mark.parametrize("kept_count", [7, 60, 120])
def test_pretraining_cycles_through_every_kept_example(kept_count):
    config = make_tiny_config({"train.steps": 12})
    mask = np.isin(np.arange(200), np.arange(kept_count) + 40)
    sampled_batches = [
        indices
        for epoch in range(1, 5)
        for (indices,) in itertools.islice(
            batches.iterate_pretraining_batches(config, mask, 3 * (epoch - 1)), 3
        )
    ]
    assert {len(indices) for indices in sampled_batches} == {2 * 5 * 4}
    passes = np.concatenate(sampled_batches)[: 4 * kept_count].reshape(4, kept_count)
    assert (np.sort(passes) == np.flatnonzero(mask)).all() and (passes[0] != passes[1]).any()


@pytest.mark.parametrize("key", ["mu_start", "sigma", "lambda"])
def test_thresholds_affect_pretraining(key, tmp_path):
    overrides = {"train.whole_class_epochs": 4, "curriculum.mu_end": 0.9}
    for name, changes in (("default", {}), ("changed", {f"curriculum.{key}": 0.5})):
        Run(make_tiny_config(overrides | changes), tmp_path / name).train()
    assert read_outputs(tmp_path / "default")[2] != read_outputs(tmp_path / "changed")[2]


def test_default_policy_estimates_the_noise_and_improves_accuracy(tmp_path):
    overrides = {
        "noise.ratio": 0.4,
        "train.steps": 160,
        "train.tasks": 4,
        "task.queries": 6,
        "model.width": 16,
    }
    overrides |= {"learner.name": "protonet", "eval.episodes": 500, "train.epochs": 8}
    runs = {
        mode: Run(make_tiny_config(overrides | {"curriculum.mode": mode}), tmp_path / mode)
        for mode in ("dcml", "none")
    }
    with_curriculum, without_curriculum = (run.train() for run in runs.values())
    assert with_curriculum["val_accuracy"] > without_curriculum["val_accuracy"] + 0.02
    assert with_curriculum["estimated_noise"] == pytest.approx(0.4, abs=0.07)
    assert runs["dcml"].metrics[-1]["kept_noise"] < 0.1


@pytest.mark.parametrize("steps", [1, 3, 7])
def test_optimizer_step_count_equals_train_steps(steps, tmp_path):
    run = Run(make_tiny_config({"train.steps": steps}), tmp_path)
    assert run.train()["steps"] == run.state.trainer.optimizer.step_counts["backbone.block0.gain"] == steps


def test_non_finite_loss_raises_diverged_error(tmp_path):
    with pytest.raises(DivergedError, match="not finite"):
        Run(make_tiny_config(DIVERGING), tmp_path).train()
    assert not (tmp_path / "result.json").exists()


def test_non_finite_proxy_features_raise_diverged_error(tmp_path):
    run = Run(make_tiny_config({"curriculum.proxy_epochs": 0}), tmp_path)
    run.state.model.weights["backbone.block3.gain"].data.fill_(torch.inf)
    with pytest.raises(DivergedError, match="features are not finite"):
        run.advance()


def test_changed_config_is_rejected_without_modifying_files(finished_directory):
    before = read_file_contents(finished_directory)
    with pytest.raises(InputError, match=r"seed is 0 there and 1 here"):
        Run(make_tiny_config({"seed": 1}), finished_directory)
    Run(make_tiny_config(), finished_directory).train()
    assert read_file_contents(finished_directory) == before


def test_saved_model_reproduces_its_accuracy_and_accepts_evaluation_overrides(finished_directory):
    expected = json.loads((finished_directory / "result.json").read_text())["test_accuracy"]
    assert evaluate_saved(finished_directory, {})["test_accuracy"] == expected
    assert evaluate_saved(finished_directory / "checkpoint.pt", {"task.shots": 5})["test_accuracy"] > expected
    assert evaluate_saved(finished_directory, {"eval.support_noise": 0.6})["test_accuracy"] < expected
    assert evaluate_saved(finished_directory, {"task.ways": 2})["test_accuracy"] > expected
    with pytest.raises(InputError, match="cannot change"):
        evaluate_saved(finished_directory, {"model.width": 4})


def test_truncated_foreign_and_newer_checkpoints_are_rejected(finished_directory, tmp_path):
    (tmp_path / "short").write_bytes((finished_directory / "checkpoint.pt").read_bytes()[:999])
    torch.save({"config": make_tiny_config()}, tmp_path / "objects")
    torch.save({"format_version": 99}, tmp_path / "newer")
    for name, cause in (("short", "corrupt"), ("objects", "not a dcml checkpoint"), ("newer", "upgrade")):
        with pytest.raises(InputError, match=cause):
            checkpoint.load_checkpoint(StorageDirectory(tmp_path), name)


@pytest.mark.parametrize(("corrupt_pattern", "expected_epoch"), [(["checkpoint.pt"], 2), (["*.pt"], 0)])
@pytest.mark.parametrize(
    "corrupt_content",
    [lambda content: content[:999], lambda content: content[:9000] + bytes(2000) + content[11000:]],
)
def test_run_resumes_from_the_last_intact_checkpoint(
    corrupt_pattern, expected_epoch, corrupt_content, tmp_path, caplog
):
    run = Run(make_tiny_config(), tmp_path / "broken")
    for _ in range(3):
        run.advance()
    for path in (tmp_path / "broken").glob(*corrupt_pattern):
        path.write_bytes(corrupt_content(path.read_bytes()))
    resumed = Run(make_tiny_config(), tmp_path / "broken")
    uninterrupted = Run(make_tiny_config(), tmp_path / "unbroken")
    assert resumed.epoch == expected_epoch and "checkpoint.pt is corrupt" in caplog.text
    assert resumed.train()["test_accuracy"] == uninterrupted.train()["test_accuracy"]
    torch.testing.assert_close(resumed.state.model.weights, uninterrupted.state.model.weights, atol=0, rtol=0)


def test_training_imports_no_sweep_dependency(tmp_path):
    program = (
        "import sys; from tests.helpers import make_tiny_config; "
        "from dcml.training.run import Run;"
        "Run(make_tiny_config(), sys.argv[1]).train();"
        "print(*{name.partition('.')[0] for name in sys.modules})"
    )
    imported = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert "torch" in imported and not {"ray", "optuna", "mlflow", "scipy", "pipeline"} & set(imported)
