"""DCML as published (Que and Yu, 2024): growing subjects, a frozen example proxy and small-loss queries."""

import numpy as np
from torch import Tensor

from dcml.curricula.policy import Objective, Policy, PolicyContext
from dcml.curricula.strategies import STRATEGIES, Strategy
from dcml.schedule import Subject
from dcml.specs import PolicySpec

_INITIAL_CLASS_FRACTION = 0.6
_CLASS_FRACTION_GROWTH = 0.7  # 0.1 for each of eight subjects


class PaperPolicy(Policy):
    spec = PolicySpec(assumes_known_ratio=True)
    refreshes = False

    def select_strategy(self, context: PolicyContext) -> Strategy:
        """`auto` is the strategy for the kind of added noise, which the paper assumes to be known."""
        if self.config.curriculum.strategy != "auto":
            return super().select_strategy(context)
        noise = self.config.noise
        return STRATEGIES[noise.kind if noise.added and noise.kind in STRATEGIES else "mixture"]

    def class_share(self, subject: Subject) -> float:
        return min(1.0, _INITIAL_CLASS_FRACTION + _CLASS_FRACTION_GROWTH * subject.progress)

    def select_queries(self, is_support: np.ndarray) -> np.ndarray:
        return np.ones_like(is_support)

    def create_objective(self, lambda_quantile: float) -> Objective:
        def average_smallest_losses(losses: Tensor) -> Tensor:
            """Eq. 7: only the queries with the smallest losses after adaptation count."""
            count = max(1, round(lambda_quantile * losses.shape[1]))
            return losses.topk(count, largest=False).values.mean(1)

        return average_smallest_losses
