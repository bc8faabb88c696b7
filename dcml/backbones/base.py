"""The interface through which learners use a backbone."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TypeVar

from torch import Tensor, nn

from dcml.registry import reject_renamed_hooks

Weights = dict[str, Tensor]  # by parameter name, as `torch.func.functional_call` takes them
NormalizationStats = dict[str, tuple[Tensor, Tensor]]  # by layer: each channel's mean and inverse std
PIXEL_DIVISOR = 256  # a power of two, so that bf16 represents every scaled pixel value exactly
_Value = TypeVar("_Value")


class Backbone(nn.Module):
    """A module that owns its parameters, and can also run a batch of tasks with different weights.

    `ModuleBackbone` gives this interface to any `nn.Module`.
    """

    feature_count: int
    position_count = 1  # local vectors in the features, which are ordered by channel and then by position
    learning_rate: float | None = None  # Adam's peak rate at the default train.lr; None means train.lr
    inner_step_scale: float | None = None  # of learner.inner_lr; None leaves it to the learner
    uses_statistics = True  # whether any layer reads `NormalizationStats`
    recordable = True  # whether a training step can be captured as a CUDA graph

    def __init__(self, in_channels: int, image_size: int, width: int) -> None:
        super().__init__()
        reject_renamed_hooks(self, {"initial_weights": "__init__ and forward of a plain torch.nn.Module"})
        self.in_channels = in_channels
        self.image_size = image_size
        self.width = width
        self.activation_count = image_size * image_size * width  # of the first layer, for one image

    @abstractmethod
    def embed_tasks(self, weights: Weights, images: Tensor, statistics: NormalizationStats | None) -> Tensor:
        """Return features [task, example, feature] of `images` [task, example, height, width, channel].

        Each of `weights` has a leading task axis. If `statistics` is None, each task is normalized by its
        batch. If it is empty, it is filled from this batch. Otherwise examples are independent.
        """

    def embed_images(self, weights: Weights, images: Tensor, statistics: NormalizationStats | None) -> Tensor:
        """Like `embed_tasks`, with no task axis in `weights`, `images` or the result."""
        task_weights = {name: weight[None] for name, weight in weights.items()}
        return self.embed_tasks(task_weights, images[None], statistics)[0]

    def forward(self, images: Tensor) -> Tensor:
        """Return features [batch, feature] of `images` [batch, channel, height, width]."""
        return self.embed_images(get_weights(self), images.permute(0, 2, 3, 1), None)

    def create_instance(self) -> "Backbone":
        """Return a newly initialized backbone of the same architecture."""
        return type(self)(self.in_channels, self.image_size, self.width)

    def list_normalized_kernels(self) -> list[nn.Parameter]:
        """Return the kernels whose output is normalized, so that Muon may update them at constant norm."""
        return []


def get_weights(module: nn.Module) -> Weights:
    """Return the trainable parameters of `module`, by name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def select_by_prefix(values: Mapping[str, _Value], prefix: str) -> dict[str, _Value]:
    """Return the `values` whose names start with `prefix`, without that prefix."""
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}
