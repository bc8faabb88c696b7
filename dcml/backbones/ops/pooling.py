"""2 × 2 max-pooling that keeps only the argmax indices for the backward pass.

PyTorch's own keeps its input, the largest tensor of a step, and its double backward adds a
gradient of zeros to that.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def apply_max_pool(x: Tensor) -> Tensor:
    """Return `F.max_pool2d(x, 2)` for `x` [example, channel, height, width]."""
    if x.requires_grad:
        return _MaxPool.apply(x)
    row_maxima = torch.maximum(x[:, :, :-1:2], x[:, :, 1::2])  # F.max_pool2d always computes indices
    return torch.maximum(row_maxima[..., :-1:2], row_maxima[..., 1::2])


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y, indices = F.max_pool2d(x, 2, return_indices=True)
        ctx.save_for_backward(indices)
        ctx.size = x.shape[2:]
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        # F.max_unpool2d imports SymPy to check its arguments, which takes over a second.
        return torch.ops.aten.max_unpool2d(gradient, ctx.saved_tensors[0], ctx.size)
