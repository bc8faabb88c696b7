"""Similarity-weighted prototypes (Liang et al., 2022), at test time: central supports get more weight."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dcml.backbones.base import Weights
from dcml.learners.methods.protonet import PrototypeLearner
from dcml.schema import range_field
from dcml.specs import LearnerSpec, Range


class WeightedProtoNet(PrototypeLearner):
    spec = LearnerSpec(search={"learner.temperature": Range(1.0, 200.0, log=True)})

    @dataclass(frozen=True)
    class Options:
        temperature: float = range_field(20.0, 0, 10**9, above=True)

    def compute_prototypes(self, weights: Weights, support: Tensor, training: bool) -> Tensor:
        if training:
            return self.average_supports(support)
        is_real = self.weigh_supports(torch.ones_like(support[..., 0])) > 0
        distances = torch.cdist(support, support).square() * is_real[:, :, None]
        similarity = -distances.sum(3) / (is_real.sum(2, keepdim=True) - 1).clamp(min=1)
        attention = (similarity / self.options.temperature).where(is_real, -torch.inf).softmax(2)
        return (attention[..., None] * support).sum(2)
