"""Correction of mislabeled supports, from the supports alone and without knowing the noise ratio."""

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_SHOTS = 3  # with fewer, a mislabeled support is indistinguishable from a clean one
_LOGIT_SCALE = 10.0
_ITERATIONS = 6
_NOISE_RATIOS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
_NOISE_PRIOR_PENALTY = 3.0  # in nats: the log prior odds of a noise ratio of 0 against each other ratio


def create_one_hot_labels(support: Tensor) -> Tensor:
    """Return the given labels [task, support, way] of `support` [task, way, shot, feature]."""
    task_count, way_count, shot_count = support.shape[:3]
    labels = torch.eye(way_count, dtype=support.dtype, device=support.device)[:, None].expand(
        -1, shot_count, -1
    )
    return labels.flatten(0, 1).expand(task_count, -1, -1)


def estimate_soft_labels(support: Tensor, support_weights: Tensor | None = None) -> Tensor:
    """Return weights [task, support, way] for `support` [task, way, shot, feature], with equal sums by way.

    `support_weights` [1, way, shot] is 0 for padding. A way below `MIN_SHOTS` keeps its given labels.
    """
    given_labels = create_one_hot_labels(support)
    way_count, shot_count = support.shape[1:3]
    points = support.flatten(1, 2)
    is_real = torch.ones_like(given_labels[:1, :, :1])
    noise_ratios = points.new_tensor(_NOISE_RATIOS).view(-1, 1, 1, 1)
    support_ratios = noise_ratios
    if support_weights is not None:
        mask = support_weights > 0
        is_real = mask.view_as(is_real).to(points)
        support_ratios = noise_ratios * (mask.sum(2, keepdim=True) >= MIN_SHOTS).expand_as(mask).reshape_as(
            is_real
        )
    points = F.normalize(points - (points * is_real).mean(1, keepdim=True) / is_real.mean(), dim=2)
    similarity = points @ points.mT * (1 - torch.eye(way_count * shot_count, device=points.device))
    transition_probability = (
        given_labels * (1 - support_ratios) + (1 - given_labels) * support_ratios / (way_count - 1)
    ) * is_real
    soft_labels = (given_labels * is_real).expand_as(transition_probability)
    for _ in range(_ITERATIONS):
        class_similarity = (
            similarity @ soft_labels / (soft_labels.sum(2, keepdim=True) - soft_labels).clamp(min=0.5)
        )
        joint = (_LOGIT_SCALE * class_similarity).softmax(3) * transition_probability
        soft_labels = soft_labels.lerp(F.normalize(joint, p=1, dim=3, eps=1e-30), 0.7)
    log_likelihoods = joint.sum(3).clamp(min=1e-30).log() * is_real[..., 0]
    evidence = log_likelihoods.sum(2) - _NOISE_PRIOR_PENALTY * (noise_ratios > 0).view(-1, 1)
    soft_labels = (evidence.softmax(0)[..., None, None] * soft_labels).sum(0)
    return shot_count * F.normalize(soft_labels, p=1, dim=1)
