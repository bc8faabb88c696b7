"""Image directories for tests, and a small model with DINOv2's architecture."""

import numpy as np
from PIL import Image


def make_image(kind, rng, image_size=24):
    """Return a noisy image of class `kind`: a blurred 3 × 3 colour pattern with left-right symmetry."""
    pattern = np.random.default_rng([7, kind]).uniform(30, 225, (3, 2, 3))[:, [0, 1, 0]]
    pixels = (pattern + rng.normal(0, 12, pattern.shape)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels).resize((image_size, image_size), Image.Resampling.BILINEAR)


def write_class_directories(directory, names, images_per_class, noise_ratio=0.0, first_kind=0, seed=0):
    """Write the images, and return each one's true class by its path relative to `directory`."""
    rng = np.random.default_rng(seed)
    true_classes = {}
    for kind, name in enumerate(names):
        for i in range(images_per_class):
            label = (
                names[(kind + rng.integers(1, len(names))) % len(names)]
                if i < noise_ratio * images_per_class
                else name
            )
            (directory / label).mkdir(parents=True, exist_ok=True)
            make_image(first_kind + kind, rng).save(directory / (path := f"{label}/{kind}-{i}.png"))
            true_classes[path] = name
    return true_classes


def save_small_dinov2(directory, seed=0):
    """Save a model with random weights to `directory`. Its class token still depends on the patch mean."""
    import torch
    from transformers import BitImageProcessor, Dinov2Config, Dinov2Model

    torch.manual_seed(seed)
    shape = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 4, "patch_size": 37}
    Dinov2Model(Dinov2Config(**shape, image_size=111, initializer_range=0.2)).save_pretrained(directory)
    BitImageProcessor().save_pretrained(directory)
    return directory
