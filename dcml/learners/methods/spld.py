"""MAML with self-paced learning with diversity (Jiang et al., 2014): easy examples of many classes."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dcml.learners.methods.maml import MAMLBase
from dcml.schema import range_field
from dcml.specs import LearnerSpec, Range

_DIVERSITY = 0.2  # γ, as a fraction of λ


class SelfPacedMAML(MAMLBase):
    spec = LearnerSpec(search={"learner.kept_share": Range(0.3, 1.0)})

    @dataclass(frozen=True)
    class Options:
        kept_share: float = range_field(0.6, 0, 1, above=True)

    def reweight_losses(self, losses: Tensor, labels: Tensor, progress: float) -> Tensor:
        """Keep the losses below the threshold λ, a quantile of `losses` that rises to 1 with `progress`."""
        detached = losses.detach()
        quantile = self.options.kept_share + progress * (1 - self.options.kept_share)
        threshold = detached.sort().values[..., round(quantile * (detached.shape[-1] - 1)), None]
        mask = select_examples(detached, labels, threshold, _DIVERSITY * threshold).to(losses.dtype)
        return losses * mask / mask.mean(-1, keepdim=True).clamp(min=1e-6)


def select_examples(
    losses: Tensor, groups: Tensor, threshold: Tensor | float, diversity: Tensor | float
) -> Tensor:
    """Return a mask of `losses` [..., example], each of which belongs to one of `groups` [..., example].

    The i-th lowest of a group is kept if it is below `threshold` + `diversity` / (√i + √(i − 1)).
    """
    has_lower_loss = (groups[..., None] == groups[..., None, :]) & (losses[..., None] > losses[..., None, :])
    rank = has_lower_loss.sum(-1) + 1
    return losses < threshold + diversity / (torch.sqrt(rank) + torch.sqrt(rank - 1))
