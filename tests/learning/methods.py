"""Factories for a standalone learner and for seeded input features."""

import torch

from dcml import registry
from dcml.backbones.adapter import Adapter
from tests.helpers import make_tiny_config


def make_learner(name, overrides=None):
    """Return the learner `name` with an `Adapter` backbone, whose inputs are 16 features."""
    config = make_tiny_config({"learner.name": name, "model.norm": "batch"} | (overrides or {}))
    torch.manual_seed(torch.Generator().initial_seed())
    return registry.load_class(registry.LEARNERS, name)(Adapter(16, 1, 1), config)


def sample_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def make_clusters(true_labels, spread=0.1):
    """Return supports [1, way, shot, feature] of the classes `true_labels`, and the class centres."""
    centres = 10 * torch.eye(16, dtype=torch.float64)[: len(true_labels)]
    return (
        centres[torch.tensor(true_labels)][None]
        + spread * sample_normal(1, len(true_labels), len(true_labels[0]), 16),
        centres,
    )
