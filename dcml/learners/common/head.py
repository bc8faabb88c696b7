"""The linear head and the inner learning rates of gradient-based learners."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dcml.backbones.base import Backbone, Weights
from dcml.config import Config
from dcml.errors import InputError
from dcml.learners.base import Learner
from dcml.learners.common.label_correction import create_one_hot_labels, estimate_soft_labels
from dcml.schema import choice_field, range_field

HEAD_NAMES = ("head.weight", "head.bias")
_REFERENCE_FEATURE_COUNT = 300.0  # at which an inductive head's learning rate equals `inner_lr`
_BACKBONE_STEP_SCALE = 0.02


class HeadLearner(Learner):
    """A learner with a linear head. With batch statistics, as in the papers, all weights use `inner_lr`.

    Fixed statistics do not re-center a layer after a step, so such steps overshoot. An inductive model
    therefore standardizes each feature vector for the head, and scales the backbone's learning rate by
    `_BACKBONE_STEP_SCALE`. The head's is scaled so that the logit update is independent of `feature_count`.
    """

    learning_rate = None

    @dataclass(frozen=True)
    class Options:
        inner_steps: int = range_field(1, 1, 100, at_evaluation=True)
        inner_lr: float = range_field(0.1, 0, 10**9, above=True, at_evaluation=True)
        extra_eval_steps: int = range_field(0, 0, 100, at_evaluation=True)
        head: str = choice_field("auto", "auto", "static", "dynamic")

        def has_dynamic_head(self, config: Config) -> bool:
            if self.head == "auto":
                return len(config.task.all_ways) > 1 or config.learner.spec.prefers_dynamic_head
            return self.head == "dynamic"

        def check_config(self, config: Config) -> None:
            if self.head == "static" and len(config.task.all_ways) > 1:
                raise InputError(
                    "a static head has one number of ways, so task.least_ways needs a dynamic one"
                )

        def get_evaluation_overrides(self, config: Config, way_count: int) -> dict[str, Any]:
            """Keep the head type, and scale `inner_lr` by `way_count` to preserve the logit update."""
            return {
                "learner.head": "dynamic" if self.has_dynamic_head(config) else "static",
                "learner.inner_lr": self.inner_lr * way_count / config.task.ways,
            }

    def __init__(self, backbone: Backbone, config: Config) -> None:
        super().__init__(backbone, config)
        self.dynamic_head = self.options.has_dynamic_head(config)
        if not self.dynamic_head:  # label order is arbitrary, so any nonzero initialization is only noise
            self.head = nn.ParameterDict()
            self.head["weight"], self.head["bias"] = self._create_zero_head(self.ways).values()

    def _create_zero_head(self, way_count: int, **tensor_options: Any) -> Weights:
        return {
            "head.weight": torch.zeros(way_count, self.backbone.feature_count, **tensor_options),
            "head.bias": torch.zeros(way_count, **tensor_options),
        }

    def add_dynamic_head(self, weights: Weights, way_count: int) -> Weights:
        """Return `weights` with a zero head of `way_count` ways, unless the head is a learned parameter."""
        if not self.dynamic_head:
            return weights
        reference = next(iter(weights.values()))
        head = self._create_zero_head(
            way_count, dtype=reference.dtype, device=reference.device, requires_grad=True
        )
        return weights | head

    def resize_head(self, weights: Weights) -> Weights:
        """Give every way the mean row of the head in `weights`."""
        return weights | {
            name: weights[name].mean(0).expand(self.ways, *weights[name].shape[1:])
            for name in HEAD_NAMES
            if name in weights
        }

    def count_inner_steps(self, training: bool) -> int:
        return self.options.inner_steps + (0 if training else self.options.extra_eval_steps)

    def get_inner_learning_rate(self, name: str) -> float:
        """Return the inner learning rate of the weight `name`."""
        if self.backbone.inner_step_scale is not None and name not in HEAD_NAMES:
            return self.options.inner_lr * self.backbone.inner_step_scale
        if self.transductive or name == "head.bias":
            return self.options.inner_lr
        if name == "head.weight":
            return self.options.inner_lr * (_REFERENCE_FEATURE_COUNT / self.backbone.feature_count)
        return self.options.inner_lr * _BACKBONE_STEP_SCALE

    def apply_inner_step(self, weights: Weights, gradients: Weights) -> Weights:
        """Return `weights` after one step of gradient descent on those that are in `gradients`."""
        return weights | {
            name: weights[name].sub(gradient, alpha=self.get_inner_learning_rate(name))
            for name, gradient in gradients.items()
        }

    def normalize_head_input(self, features: Tensor) -> Tensor:
        """Standardize each vector of `features` [..., feature], unless the model is transductive."""
        return features if self.transductive else F.layer_norm(features, features.shape[-1:])

    def compute_logit_gradient(self, logits: Tensor, features: Tensor, training: bool) -> Tensor:
        """Return the gradient of each task's inner loss by its supports' `logits` [task, support, way].

        `features` [task, way, shot, feature] are the head's inputs.
        """
        gradient = (logits.softmax(2) - create_one_hot_labels(features)) / logits.shape[1]
        return self.weigh_supports(gradient.unflatten(1, features.shape[1:3])).flatten(1, 2)


class LabelCorrectingHeadLearner(HeadLearner):
    """With `defence`, the inner loss at evaluation uses soft labels that are estimated from the supports."""

    @dataclass(frozen=True)
    class Options:
        defence: str = choice_field("on", "on", "off", at_evaluation=True)

    def compute_logit_gradient(self, logits: Tensor, features: Tensor, training: bool) -> Tensor:
        if not self.should_correct_labels(features, training):
            return super().compute_logit_gradient(logits, features, training)
        soft_labels = estimate_soft_labels(features.detach(), self.support_weights)
        return (logits.softmax(2) * soft_labels.sum(2, keepdim=True) - soft_labels) / logits.shape[1]


def compute_head_gradients(logit_gradient: Tensor, inputs: Tensor) -> Weights:
    """Backpropagate `logit_gradient` [task, support, way] to the head, given its `inputs`."""
    return {"head.weight": logit_gradient.mT @ inputs, "head.bias": logit_gradient.sum(1)}


def apply_head(weights: Weights, inputs: Tensor) -> Tensor:
    """Return logits [task, example, way] of `inputs` [task, example, feature], by task."""
    return torch.baddbmm(weights["head.bias"][:, None], inputs, weights["head.weight"].mT)
