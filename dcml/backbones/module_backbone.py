"""Any `torch.nn.Module` as a backbone. Tasks run one after another, through `torch.func`."""

from collections.abc import Callable
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from dcml.backbones.base import Backbone, NormalizationStats, Weights, get_weights, select_by_prefix
from dcml.backbones.ops.batch_norm import BatchNormOverride
from dcml.errors import InputError

DEFAULT_LEARNING_RATE = 0.001
_PROBE_BATCH_SIZE = 3


class ModuleBackbone(Backbone):
    """Wraps the module that `create_module` returns. docs/plugin-models.md gives the module's contract.

    With `uses_running_statistics`, BatchNorm layers keep the statistics that they were pretrained with.
    """

    recordable = False  # an arbitrary `forward` may synchronize with the device

    def __init__(
        self,
        create_module: Callable[[], nn.Module],
        in_channels: int,
        image_size: int,
        width: int,
        uses_running_statistics: bool = False,
    ) -> None:
        super().__init__(in_channels, image_size, width)
        self._create_module = create_module
        self._uses_running_statistics = uses_running_statistics
        self.module = create_module()
        self.learning_rate = getattr(self.module, "learning_rate", DEFAULT_LEARNING_RATE)
        self.inner_step_scale = self.learning_rate  # a larger step collapses the features of a deep network
        self.activation_count = getattr(self.module, "input_size", image_size) ** 2 * width
        self._probe_module()

    def create_instance(self) -> Backbone:
        return ModuleBackbone(
            self._create_module, self.in_channels, self.image_size, self.width, self._uses_running_statistics
        )

    def embed_tasks(self, weights: Weights, images: Tensor, statistics: NormalizationStats | None) -> Tensor:
        """bf16 `images` select autocast. The features have the dtype of `weights`."""
        task_weights = {
            name: weight.unbind() for name, weight in select_by_prefix(weights, "module.").items()
        }
        dtype = next(iter(weights.values())).dtype
        is_bf16 = images.dtype == torch.bfloat16
        features = []
        with (
            torch.autocast(images.device.type, torch.bfloat16, is_bf16, cache_enabled=False),
            # Fused attention kernels have no second derivative.
            sdpa_kernel(SDPBackend.MATH) if self.training else nullcontext(),
        ):
            for task, task_images in enumerate(images):
                parameters = {name: weight[task] for name, weight in task_weights.items()}
                inputs = task_images.permute(0, 3, 1, 2)
                inputs = inputs.to(dtype, copy=True, memory_format=torch.contiguous_format)
                features.append(self._call_module(parameters, inputs, statistics))
        return torch.stack(features).to(dtype)

    def _call_module(
        self, parameters: Weights, inputs: Tensor, statistics: NormalizationStats | None
    ) -> Tensor:
        tensors = [*self.module.named_buffers(), *parameters.items()]
        layer_names = {id(tensor): name for name, tensor in tensors}
        with BatchNormOverride(statistics, layer_names, self._uses_running_statistics):
            return functional_call(self.module, parameters, (inputs,))

    @torch.no_grad()
    def _probe_module(self) -> None:
        """Set `feature_count` and `uses_statistics` from one forward pass, or raise InputError."""
        name = type(self.module).__name__
        if not isinstance(self.module, nn.Module):
            raise InputError(f"the backbone {name} must be a torch.nn.Module")
        shape = [_PROBE_BATCH_SIZE, self.in_channels, self.image_size, self.image_size]
        statistics: NormalizationStats = {}
        self.eval()
        try:
            features = self._call_module({}, torch.rand(shape), statistics)
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            raise InputError(f"{name}.forward failed on images of shape {shape}: {error}") from error
        if not isinstance(features, Tensor) or features.dim() != 2 or len(features) != _PROBE_BATCH_SIZE:
            actual = list(features.shape) if isinstance(features, Tensor) else f"a {type(features).__name__}"
            raise InputError(
                f"{name}.forward must return [batch, feature]; for images {shape} it returned {actual}"
            )
        if not get_weights(self):
            raise InputError(f"the backbone {name} has no trainable parameter")
        self.feature_count = features.shape[1]
        self.uses_statistics = bool(statistics)
