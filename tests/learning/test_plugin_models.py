"""Plain modules as backbones, fine-tuning, and the examples of docs/plugin-models.md."""

import os
import re
import selectors
import shutil
import socket
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch

from dcml import registry
from dcml.backbones.pretrained import Encoder
from dcml.backbones.revision import configure_hub_client, resolve_revision
from dcml.errors import InputError
from dcml.hardware import Hardware
from dcml.prediction import Classifier, served
from dcml.registry import local_files
from dcml.schema import describe_fields
from dcml.specs import LearnerSpec
from dcml.storage import StorageDirectory
from dcml.training.run import Run
from dcml.training.saved_model import evaluate_saved
from tests.helpers import make_tiny_config
from tests.own_data.images import make_image, save_small_dinov2

SHORT = {"train.steps": 2, "train.whole_class_epochs": 1, "curriculum.mode": "none", "eval.episodes": 2}
BACKBONE = """from torch import nn
class Plain(nn.Sequential):
    def __init__(self, in_channels, image_size, width):
        layers = nn.Conv2d(in_channels, width, 8, 8), nn.BatchNorm2d(width), nn.ReLU(True), nn.Dropout(0.2)
        super().__init__(*layers, nn.Flatten())
        self[0].unused = nn.Linear(2, 2)
"""


@pytest.fixture(autouse=True)
def _isolate_plugins(monkeypatch):
    monkeypatch.setattr(local_files, "_plugins", {})


@pytest.mark.parametrize("name", registry.list_built_ins(registry.LEARNERS))
def test_static_declarations_equal_those_of_the_class(name):
    learner_class = registry.load_class(registry.LEARNERS, name)
    assert registry.get_spec(registry.LEARNERS, name, LearnerSpec) == learner_class.spec
    static, imported = (
        [(*field[:3], field.constraint and field.constraint.description, field[4]) for field in fields]
        for fields in (
            registry.list_options(registry.LEARNERS, name),
            describe_fields(registry.merge_options(learner_class), "learner.").values(),
        )
    )
    assert static == imported


@pytest.mark.parametrize("name", registry.list_built_ins(registry.LEARNERS))
def test_plain_module_resumes_bit_exactly(name, tmp_path):
    backbone = registry.register_source("plain", BACKBONE.encode())
    config = make_tiny_config(SHORT | {"model.backbone": backbone, "learner.name": name, "task.shots": 3})
    Run(config, tmp_path / "resumed").advance()
    resumed = Run(config, tmp_path / "resumed")
    resumed.advance()
    uninterrupted = Run(config, tmp_path / "uninterrupted")
    uninterrupted.advance()
    uninterrupted.advance()
    torch.testing.assert_close(resumed.state.model.weights, uninterrupted.state.model.weights, atol=0, rtol=0)


@pytest.mark.parametrize("norm", ["inductive", "batch"])
def test_batch_norm_follows_model_norm(norm, tmp_path):
    backbone = registry.register_source("plain", BACKBONE.encode())
    run = Run(make_tiny_config(SHORT | {"model.backbone": backbone, "model.norm": norm}), tmp_path)
    run.advance()
    (view,) = run.state.model.encode_views(run.state.images[:20])
    few, many = (run.state.model.compute_logits([view[None, :5, None]], [view[None, 5:n]]) for n in (8, 20))
    assert torch.allclose(few, many[:, :3], atol=1e-4) == (norm == "inductive")


def test_wrong_output_shape_is_rejected(tmp_path):
    backbone = registry.register_source("maps", BACKBONE.replace(", nn.Flatten()", "").encode())
    with pytest.raises(InputError, match=r"\[batch, feature\].* returned \[3, 8, 2, 2\]"):
        Run(make_tiny_config({"model.backbone": backbone}), tmp_path)


def test_former_hook_name_is_rejected(tmp_path):
    source = b"from dcml.learners.base import Learner\nclass Old(Learner):\n    def scores(self): ..."
    with pytest.raises(InputError, match="override compute_logits"):
        Run(make_tiny_config({"learner.name": registry.register_source("old", source)}), tmp_path)


def test_documented_examples_train(tmp_path):
    page = (Path(__file__).parents[2] / "docs/plugin-models.md").read_text()
    backbone, learner = re.findall("```python\n(.*?)```", page, re.DOTALL)
    overrides = {
        "model.backbone": registry.register_source("residual", backbone.encode()),
        "learner.name": registry.register_source("cosine", learner.encode()),
    }
    run = Run(make_tiny_config(SHORT | overrides), tmp_path)
    initial = run.state.model.weights["backbone.module.network.conv1.weight"].clone()
    plan = run.state.curriculum.plan_epoch(2)
    run.state.trainer.train_epoch(plan, lambda step_count: None)
    assert run.state.model.weights["scale"] != 10
    assert not run.state.model.weights["backbone.module.network.conv1.weight"].equal(initial)


def test_finetuned_model_trains_evaluates_predicts_and_exports(tmp_path):
    overrides = {"model.backbone": str(save_small_dinov2(tmp_path / "model")), "model.finetune": "on"}
    run = Run(make_tiny_config(SHORT | overrides), tmp_path / "run")
    initial = {name: weight.clone() for name, weight in run.state.model.weights.items()}
    result = run.train()
    assert any(not run.state.model.weights[name].equal(initial[name]) for name in initial if "patch" in name)
    assert result["pretrained"]
    assert evaluate_saved(tmp_path / "run", {})["test_accuracy"] == result["test_accuracy"]
    support = {str(kind): [make_image(kind, np.random.default_rng(0))] for kind in range(2)}
    classifier = Classifier(tmp_path / "run", support)
    expected = classifier.predict(support["1"])
    assert expected[0].label == "1"

    served.save_classifier(classifier, StorageDirectory(tmp_path / "export"))
    shutil.rmtree(tmp_path / "model")  # an export does not need the pretrained model
    assert Classifier(tmp_path / "export", support).predict(support["1"]) == expected


def test_cached_revision_loads_without_hub_requests(tmp_path, monkeypatch):
    revision = "a" * 40
    save_small_dinov2(tmp_path / "models--example--cached/snapshots" / revision)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(f"request to {host}"))
    assert Encoder("example/cached", revision, 112, Hardware("cpu", "fp32", 1)).feature_count == 48


def test_cache_miss_downloads_and_reports_the_root_cause(monkeypatch):
    def fail_to_load(*_, local_files_only=False, **__):
        raise OSError("generic message") from (None if local_files_only else TimeoutError("no response"))

    monkeypatch.setattr("transformers.AutoImageProcessor.from_pretrained", fail_to_load)
    with pytest.raises(InputError, match="TimeoutError: no response; generic message"):
        Encoder("example/missing", "a" * 40, 112, Hardware("cpu", "fp32", 1))


def test_resolving_a_revision_disables_hub_telemetry(monkeypatch):
    monkeypatch.delenv("HF_HUB_DISABLE_TELEMETRY", raising=False)
    resolve_revision("example/pinned", "a" * 40)
    assert os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"


def test_very_long_hub_timeout_can_open_a_connection(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    configure_hub_client()
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        selector = selectors.DefaultSelector()
        selector.register(client, selectors.EVENT_WRITE)
        assert selector.select(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)


@pytest.mark.parametrize("norm", ["inductive", "batch"])
def test_inner_step_follows_the_learning_rate_of_a_module(norm, tmp_path):
    overrides = {"model.backbone": str(save_small_dinov2(tmp_path / "model")), "model.finetune": "on"}
    overrides |= {"model.norm": norm, "learner.inner_lr": 0.5}
    model = Run(make_tiny_config(overrides), tmp_path / "run").state.model
    name = next(name for name in model.weights if "patch" in name)
    adapted = model.learner.apply_inner_step({name: torch.zeros(1)}, {name: torch.ones(1)})
    assert adapted[name].item() == pytest.approx(-0.5 * 2e-5)
