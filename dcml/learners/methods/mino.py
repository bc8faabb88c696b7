"""MINO, from its appendix: MAML with a dynamic head on DBSCAN's clusters. Tasks are weighted by SVCCA."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dcml.backbones.base import NormalizationStats, Weights
from dcml.learners.base import EpisodeLabels, TrainingOutput
from dcml.learners.methods.maml import MAMLBase
from dcml.schema import choice_field
from dcml.specs import LearnerSpec, Range

_EXPLAINED_VARIANCE = 0.99


class MINO(MAMLBase):
    spec = LearnerSpec(
        labels="clustered each epoch",
        pretraining_fraction=0,
        warmup_fraction=0.5,
        default_clustering="dbscan",
        prefers_dynamic_head=True,
        overrides={"noise.ratio": 0},
        search={"learner.min_samples": Range(2, 8), "learner.whiten": ("on", "off")},
    )

    @dataclass(frozen=True)
    class Options:
        scaler: str = choice_field("on", "on", "off")

    recordable = False  # a singular value decomposition synchronizes with the device

    def count_inner_steps(self, training: bool) -> int:
        """Return at least 2, because the meta-scaler compares the last two steps."""
        return max(2, super().count_inner_steps(training))

    def compute_loss(
        self,
        weights: Weights,
        support: Tensor,
        query: Tensor,
        statistics: NormalizationStats | None,
        labels: EpisodeLabels,
    ) -> TrainingOutput:
        *_, previous_weights, final_weights = self.iterate_inner_steps(
            weights, support, statistics, training=True
        )
        logits = self.compute_adapted_logits(final_weights, query, statistics)
        if self.options.scaler == "off":
            return TrainingOutput(logits)
        with torch.no_grad():
            previous_logits = self.compute_adapted_logits(previous_weights, query, statistics)
            return TrainingOutput(logits, task_weight=compute_svcca(previous_logits, logits))


def compute_svcca(first: Tensor, second: Tensor) -> Tensor:
    """Return the SVCCA similarity [task] of two batches of matrices [task, row, column]."""
    first_basis, first_rank = _find_leading_subspace(first)
    second_basis, second_rank = _find_leading_subspace(second)
    correlations = torch.linalg.svdvals(first_basis.mT @ second_basis)
    return correlations.sum(1) / first_rank.minimum(second_rank).clamp(min=1)


def _find_leading_subspace(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the leading left singular vectors, the rest zeroed, and their count."""
    centered = (matrix - matrix.mean(1, keepdim=True)).nan_to_num(0, 0, 0)
    vectors, singular_values, _ = torch.linalg.svd(centered, False)
    variances = singular_values.square()
    is_kept = variances.cumsum(1) - variances < _EXPLAINED_VARIANCE * variances.sum(1, keepdim=True)
    return vectors * is_kept[:, None], is_kept.sum(1)
