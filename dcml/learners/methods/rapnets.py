"""RapNets (Lu et al., 2020), from descriptions alone: a BiLSTM weights supports by their correlations."""

import torch.nn.functional as F
from torch import Tensor, nn

from dcml.backbones.base import Weights
from dcml.errors import InputError
from dcml.learners.base import Learner
from dcml.learners.common.label_correction import MIN_SHOTS
from dcml.learners.common.support_denoising import SupportDenoisingLearner
from dcml.learners.methods.protonet import PrototypeLearner
from dcml.specs import LearnerSpec, Range

_HIDDEN_SIZE = 20


class Attention(nn.Module):
    """Weights the supports of a class by their pairwise cosines, sorted from the most typical support."""

    def __init__(self, shot_count: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(shot_count, _HIDDEN_SIZE, 2, batch_first=True, bidirectional=True)
        self.scorer = nn.Sequential(
            nn.Flatten(),
            nn.Linear(2 * _HIDDEN_SIZE * shot_count, _HIDDEN_SIZE),
            nn.LayerNorm(_HIDDEN_SIZE),
            nn.ReLU(),
            nn.Linear(_HIDDEN_SIZE, shot_count),
        )

    def forward(self, support: Tensor) -> Tensor:
        """Return weights [class, shot] of `support` [class, shot, feature]."""
        points = F.normalize(support, dim=2)
        cosines = points @ points.mT
        order = cosines.sum(2).argsort(dim=1, descending=True, stable=True)
        cosines = cosines.take_along_dim(order[:, :, None], 1).take_along_dim(order[:, None], 2)
        return self.scorer(self.lstm(cosines)[0]).softmax(1).take_along_dim(order.argsort(1), 1)


def require_trained_shots(learner: Learner, class_sizes: Tensor) -> None:
    """Reject class sizes other than `task.shots`, for which the layers of `Attention` are built."""
    if (class_sizes != learner.task.shots).any():
        raise InputError(
            f"{learner.name} was trained with task.shots={learner.task.shots}, and needs that many "
            f"distinct supports in every class; got {int(class_sizes.min())} to {int(class_sizes.max())}"
        )


class RapNets(SupportDenoisingLearner, PrototypeLearner):
    spec = LearnerSpec(search={"learner.injected_noise": Range(0.1, 0.6)})

    learning_rate = 0.01

    def create_denoiser(self) -> nn.Module:
        return Attention(self.task.shots)

    def set_class_sizes(self, class_sizes: Tensor) -> None:
        if class_sizes.max() >= MIN_SHOTS:
            require_trained_shots(self, class_sizes)
        super().set_class_sizes(class_sizes)

    def compute_prototypes(self, weights: Weights, support: Tensor, training: bool) -> Tensor:
        if support.shape[2] < MIN_SHOTS:
            return self.average_supports(support)
        attention = self.denoiser(support.flatten(0, 1)).view(*support.shape[:3], 1)
        return (attention * support).sum(2)
