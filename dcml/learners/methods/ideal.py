"""IDEAL (An et al., 2023): two encoders, and supports weighted within their class and across the task."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dcml.backbones.base import Backbone, NormalizationStats, Weights
from dcml.backbones.dual_encoder import DualEncoder
from dcml.config import Config
from dcml.learners.base import EpisodeLabels, TrainingOutput, directions
from dcml.learners.common.label_correction import create_one_hot_labels
from dcml.learners.common.support_denoising import SupportDenoisingLearner
from dcml.learners.methods.rapnets import Attention, require_trained_shots
from dcml.specs import LearnerSpec, Range

_LOGIT_SCALE = 10.0
_WITHIN_CLASS_WEIGHT = 0.9
_AUXILIARY_LOSS_WEIGHT = 0.1
_KMEANS_ITERATIONS = 3
_SHIFT_PIXELS = 2


class Denoiser(nn.Module):
    """The attention within a class, and the predictor of the contrastive loss."""

    def __init__(self, shot_count: int, feature_count: int) -> None:
        super().__init__()
        self.attention = Attention(shot_count)
        self.predictor = nn.Sequential(
            nn.Linear(feature_count, feature_count), nn.ReLU(), nn.Linear(feature_count, feature_count)
        )


class IDEAL(SupportDenoisingLearner):
    spec = LearnerSpec(search={"learner.injected_noise": Range(0.1, 0.6)})

    learning_rate = 0.01
    denoiser: Denoiser

    def __init__(self, backbone: Backbone, config: Config) -> None:
        super().__init__(DualEncoder(backbone), config)

    def create_denoiser(self) -> nn.Module:
        return Denoiser(self.task.shots, self.backbone.feature_count // 2)

    def set_class_sizes(self, class_sizes: Tensor) -> None:
        require_trained_shots(self, class_sizes)

    def classify(self, weights: Weights, support: Tensor, query: Tensor, *, training: bool) -> Tensor:
        support_halves = _split_encoders(support)
        class_attention, cluster_attention = self.compute_attention(support_halves)
        return _compute_cosine_logits(
            support_halves, _split_encoders(query), class_attention, cluster_attention
        )

    def compute_attention(self, support: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Return support weights by class [task, way, shot] and by cluster [task, support, way].

        `support` has the features [task, way, shot, feature] of the supervised and the contrastive encoder.
        """
        supervised, contrastive = support
        class_attention = self.denoiser.attention(contrastive.flatten(0, 1)).view(contrastive.shape[:3])
        points = supervised.flatten(1, 2)
        centers = supervised.detach().mean(2)
        for _ in range(_KMEANS_ITERATIONS):
            distances = torch.cdist(points.detach(), centers)
            members = (distances == distances.amin(2, keepdim=True)).to(points)
            sizes = members.sum(1)[..., None]
            centers = torch.where(sizes > 0, members.mT @ points.detach() / sizes.clamp(min=1), centers)
        return class_attention, (_LOGIT_SCALE * points @ F.normalize(centers, dim=2).mT).softmax(1)

    def compute_loss(
        self,
        weights: Weights,
        support: Tensor,
        query: Tensor,
        statistics: NormalizationStats | None,
        labels: EpisodeLabels,
    ) -> TrainingOutput:
        """Add the contrastive encoder's losses, in episodes only. Its second view is a shifted image."""
        views = torch.cat([support, support.roll((_SHIFT_PIXELS, _SHIFT_PIXELS), (3, 4))], 2)
        view_features, query_features = self.embed_episodes(weights, views, query, statistics)
        (supervised, contrastive), (_, other_view) = map(_split_encoders, view_features.chunk(2, 2))
        class_attention, cluster_attention = self.compute_attention((supervised, contrastive))
        points = supervised.flatten(1, 2)
        one_hot_labels = create_one_hot_labels(supervised)
        is_same_class = one_hot_labels @ one_hot_labels.mT
        signs = 2 * is_same_class - 1 - torch.eye(is_same_class.shape[1], device=is_same_class.device)
        predicted = F.normalize(self.denoiser.predictor(contrastive), dim=3)
        attention_loss = -((1 - class_attention).clamp(min=1e-14).log() * labels.is_swapped).sum(2).mean(1)
        class_agreement = (signs * (points @ points.mT)).mean((1, 2))
        view_agreement = (
            (predicted * other_view.detach() + contrastive * supervised.detach()).sum(3).mean((1, 2))
        )
        auxiliary_loss = _AUXILIARY_LOSS_WEIGHT * (attention_loss - class_agreement - view_agreement)
        logits = _compute_cosine_logits(
            (supervised, contrastive), _split_encoders(query_features), class_attention, cluster_attention
        )
        return TrainingOutput(logits, auxiliary_loss)


def _split_encoders(features: Tensor) -> tuple[Tensor, Tensor]:
    first, second = features.chunk(2, -1)
    return directions(first), directions(second)


def _compute_cosine_logits(
    support: tuple[Tensor, Tensor],
    query: tuple[Tensor, Tensor],
    class_attention: Tensor,
    cluster_attention: Tensor,
) -> Tensor:
    def compute_cosines(support_features: Tensor, query_features: Tensor) -> Tensor:
        cluster_means = cluster_attention.mT @ support_features.flatten(1, 2)
        class_means = (class_attention[..., None] * support_features).sum(2)
        prototypes = cluster_means.lerp(class_means, _WITHIN_CLASS_WEIGHT)
        return query_features @ F.normalize(prototypes, dim=2).mT

    return _LOGIT_SCALE * torch.add(*map(compute_cosines, support, query))
