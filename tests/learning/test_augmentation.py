import numpy as np
import pytest
import torch

from dcml.data.transforms import apply_affine, rotate_matrices, sample_affine_matrices
from dcml.seeding import create_rng
from dcml.training import trainer
from dcml.training.evaluation import sample_evaluation_episodes
from dcml.training.run import Run
from tests.helpers import make_tiny_config


def augment_images(kind, channels):
    images = torch.from_numpy(create_rng("test").integers(256, size=(40, 16, 16, channels), dtype=np.uint8))
    matrices = sample_affine_matrices(kind, create_rng("test"), 40)
    return images.float(), apply_affine(images, torch.from_numpy(matrices)), matrices


def test_mirror_augmentation_flips_or_preserves_each_image():
    before, after, _ = augment_images(make_tiny_config({"data.name": "cifar_fs"}).augment, 3)
    is_unchanged, is_mirrored = (
        (after - candidate).abs().amax((1, 2, 3)) < 0.01 for candidate in (before, before.flip(2))
    )
    assert (is_unchanged ^ is_mirrored).all() and 10 < is_unchanged.sum() < 30


@pytest.mark.parametrize("overrides", [{}, {"data.name": "custom", "data.path": "signs"}])
def test_bend_augmentation_distorts_without_mirroring(overrides):
    before, after, matrices = augment_images(make_tiny_config(overrides).augment, 3)
    assert (np.linalg.det(matrices[:, :, :2]) > 0.6).all()
    assert ((after - before).abs().mean((1, 2, 3)) > 10).all()


def test_translation_shifts_pixels_with_border_padding():
    ramp = torch.arange(4, dtype=torch.uint8).expand(1, 4, 4)[..., None]
    assert apply_affine(ramp, torch.tensor([[[1, 0, 0.5], [0, 1, 0]]]))[0, 0, :, 0].tolist() == [1, 2, 3, 3]


def test_quarter_rotation_matches_numpy():
    images, _, matrices = augment_images("none", 1)
    after = apply_affine(images, torch.from_numpy(rotate_matrices(matrices, np.arange(40) % 4)))
    assert after.numpy() == pytest.approx(np.stack([np.rot90(x, i) for i, x in enumerate(images)]), abs=0.01)


def test_each_rotation_is_a_separate_class_and_is_constant_within_a_way(tmp_path, monkeypatch):
    last_arguments = {}

    def record_calls(name):
        original_function = getattr(trainer, name)
        monkeypatch.setattr(
            trainer, name, lambda *inputs: last_arguments.update({name: inputs}) or original_function(*inputs)
        )

    def get_last_rotations():
        matrices = last_arguments["apply_affine"][1]
        return (torch.atan2(matrices[:, 1, 0], matrices[:, 0, 0]) / (torch.pi / 2)).round().long() % 4

    record_calls("apply_affine")
    record_calls("compute_pretraining_gradient")
    run = Run(make_tiny_config({"train.augment": "turn", "train.whole_class_epochs": 1}), tmp_path)
    run.advance()
    assert (last_arguments["compute_pretraining_gradient"][2] // len(run.state.data.train.classes)).equal(
        get_last_rotations()
    )
    run.advance()
    by_way = get_last_rotations().view(run.config.train.tasks * run.config.task.ways, -1)
    assert (by_way == by_way[:, :1]).all() and len(by_way.unique()) > 1


@pytest.mark.parametrize("name", ["maml", "protonet"])
def test_rotation_augmentation_gives_rotation_invariant_logits(name, tmp_path):
    run = Run(make_tiny_config({"train.augment": "turn", "learner.name": name}), tmp_path)
    run.advance()
    split = run.state.data.splits["val"]
    images = torch.from_numpy(split.images)
    episodes = sample_evaluation_episodes(split, run.config.task, 4)
    original_logits, rotated_logits = (
        torch.cat(list(run.state.model.iterate_logits(x, episodes)))
        for x in (images, images.rot90(1, (1, 2)))
    )
    torch.testing.assert_close(original_logits, rotated_logits)
    assert original_logits.std(2).min() > 1e-3
