"""Tests that require a CUDA device."""

import pytest
import torch

from dcml import registry
from dcml.training import trainer
from dcml.training.run import Run
from dcml.training.saved_model import evaluate_saved
from tests.helpers import make_tiny_config

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
GPU = {"train.device": "cuda", "train.precision": "auto", "train.steps": 24}
CASES = [
    *({"learner.name": name, "task.shots": 3} for name in registry.list_built_ins(registry.LEARNERS)),
    {"model.norm": "batch"},
    {"model.backbone": "resnet12"},
    {"curriculum.policy": "paper", "train.whole_class_epochs": 0},
]


def has_same_weights(first, second):
    return all(
        torch.equal(weight, second.state.model.weights[name])
        for name, weight in first.state.model.weights.items()
    )


@pytest.mark.parametrize("overrides", CASES, ids=str)
def test_cuda_graph_replay_and_resume_are_bit_exact(overrides, tmp_path, monkeypatch):
    config = make_tiny_config(GPU | overrides)
    Run(config, tmp_path / "recorded").advance()
    (recorded := Run(config, tmp_path / "recorded")).train()
    monkeypatch.setattr(trainer, "_GRAPH_DEVICE", None)
    (eager := Run(config, tmp_path / "eager")).train()
    assert has_same_weights(recorded, eager)


@pytest.mark.parametrize("overrides", CASES, ids=str)
def test_initial_gpu_losses_match_the_cpu(overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    short_overrides = overrides | {
        "train.steps": 4,
        "train.lr": 1e-4,
        "train.precision": "fp32",
        "curriculum.mode": "none",
    }
    runs = [
        Run(make_tiny_config(short_overrides | {"train.device": device}), tmp_path / device)
        for device in ("cpu", "cuda")
    ]
    for run in runs:
        run.train()
    cpu_losses, gpu_losses = ([row["train_loss"] for row in run.metrics] for run in runs)
    assert gpu_losses == pytest.approx(cpu_losses, rel=0.01)


def test_gpu_checkpoint_evaluates_on_the_cpu(tmp_path):
    result = Run(make_tiny_config(GPU | {"train.steps": 200, "eval.episodes": 200}), tmp_path).train()
    cpu_result = evaluate_saved(tmp_path, {"train.device": "cpu"})
    assert cpu_result["test_accuracy"] == pytest.approx(result["test_accuracy"], abs=0.01)
    assert result["test_accuracy"] > 0.5
