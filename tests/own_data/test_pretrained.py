"""Pretrained features equal those of the model's image processor and pooled output."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image

import pipeline
from dcml.config import Config
from dcml.errors import InputError
from dcml.prediction import Classifier
from dcml.training.inputs import load_inputs
from tests.helpers import TINY
from tests.own_data.images import make_image, save_small_dinov2, write_class_directories

VIT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
STAGES = {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1], "num_attention_heads": [1, 1, 1, 1]}
CLASSIFIERS = {  # the config's arguments, and the processor
    "ViT": (VIT, "ViT"),
    "IJepa": (VIT, "ViT"),
    "Swin": ({"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 1]}, "ViT"),
    "Segformer": (STAGES, "Segformer"),
    "PoolFormer": (STAGES, "PoolFormer"),
    "MobileViT": ({"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7}, "MobileViT"),
    "EfficientNet": ({"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}, "EfficientNet"),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("data")
    for kind in range(2):
        (directory / str(kind)).mkdir()
        make_image(kind, np.random.default_rng(0)).resize((300, 200)).save(directory / f"{kind}/image.png")
    return directory


def load_features(data, backbone, overrides=None):
    location = {"data.name": "custom", "data.path": str(data), "model.backbone": str(backbone)}
    examples = load_inputs(
        Config().updated(location | {"train.precision": "fp32"} | (overrides or {}))
    ).concatenate_splits()
    return examples.images[:, 0, 0], [Image.open(data / image_id) for image_id in examples.ids]


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_features_are_the_inputs_of_the_models_classifier(name, data, tmp_path):
    arguments, processor_name = CLASSIFIERS[name]
    torch.manual_seed(0)
    model = getattr(hf, f"{name}ForImageClassification")(getattr(hf, f"{name}Config")(**arguments))
    for parameter in model.parameters():  # the default initialization gives features near zero
        if parameter.dim() > 1:
            torch.nn.init.kaiming_normal_(parameter)
    processor = getattr(hf, f"{processor_name}ImageProcessor")()
    model.eval().save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    features, images = load_features(data, tmp_path)
    captured = []
    model.classifier.register_forward_pre_hook(lambda module, inputs: captured.append(inputs[0].numpy()))
    with torch.no_grad():
        model(**processor(images, return_tensors="pt"))
    if name == "PoolFormer":  # its classifier has an additional normalization
        with torch.no_grad():
            captured = [model.poolformer(**processor(images, return_tensors="pt"))[0].mean((2, 3)).numpy()]
    assert np.abs(features - captured[0]).max() < 0.01 * np.abs(features[0] - features[1]).max()


def test_features_match_the_timm_model(data, tmp_path):
    import timm

    model = timm.create_model("test_resnet", num_classes=0).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    features, images = load_features(data, tmp_path)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        np.testing.assert_allclose(features, model(torch.stack(list(map(transform, images)))), atol=1e-4)


def test_model_with_random_output_is_rejected(data, tmp_path):
    hf.ViTMAEModel(hf.ViTMAEConfig(**VIT, initializer_range=0.2)).save_pretrained(tmp_path)
    hf.ViTImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="its output is random"):
        load_features(data, tmp_path)


def test_precision_and_explicit_size_are_part_of_the_cache_key(data, dinov2):
    default, _ = load_features(data, dinov2)
    for overrides in ({"train.precision": "bf16"}, {"data.image_size": 112}):
        assert not np.array_equal(load_features(data, dinov2, overrides)[0], default)
    assert np.array_equal(load_features(data, dinov2)[0], default)


def test_run_keeps_its_revision_when_the_hub_has_a_newer_one(dinov2, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--example--changing"
    (repository / "refs").mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copytree(dinov2, repository / "snapshots" / ("a" * 40))
    (repository / "refs/main").write_text("a" * 40)
    write_class_directories(tmp_path / "data", [f"class{i}" for i in range(15)], 3)
    overrides = TINY | {
        "data.path": tmp_path / "data",
        "model.backbone": "example/changing",
        "train.steps": 2,
    }
    pipeline.train(None, overrides, out=tmp_path / "run", quiet=True)
    assert json.loads((tmp_path / "run/data.json").read_text())["pins"]["revisions"] == {
        "example/changing": "a" * 40
    }
    query = make_image(0, np.random.default_rng(5))
    expected = Classifier(tmp_path / "run", tmp_path / "data").predict(query)
    save_small_dinov2(repository / "snapshots" / ("b" * 40), seed=1)
    (repository / "refs/main").write_text("b" * 40)
    assert Classifier(tmp_path / "run", tmp_path / "data").predict(query) == expected


def test_changed_model_directory_is_rejected(tmp_path):
    write_class_directories(tmp_path / "data", [f"class{i}" for i in range(15)], 3)
    backbone = save_small_dinov2(tmp_path / "model")
    overrides = TINY | {"data.path": tmp_path / "data", "model.backbone": backbone, "train.steps": 2}
    pipeline.train(None, overrides, out=tmp_path / "run", quiet=True)
    save_small_dinov2(backbone, seed=1)
    with pytest.raises(InputError, match="has changed since training"):
        Classifier(tmp_path / "run", tmp_path / "data")
