"""The probability that each label is noisy, from image features and estimated label transitions."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dcml.audit.candidates import CandidateClasses, find_candidate_classes
from dcml.curricula.prototypes import compute_balanced_mean
from dcml.hardware import flush_denormals

_ROUND_COUNT = 3
_EM_ITERATION_COUNT = 10
_LOGIT_SCALES = [4 * 1.2**i for i in range(15)]
_INITIAL_NOISE_RATIO = 0.3
_MAX_RESAMPLED_FRACTION = 0.99
_SIZE_SHRINKAGE = 2  # median class sizes added to each estimate, so that small differences have no effect
_PRIOR_NOISE_RATIO = 0.15
_PRIOR_NOISE_WEIGHT = 100  # in images
_PRIOR_COUNT_PER_PAIR = 0.5  # pseudo-counts of the transition prior, for each class pair
_MIN_PRIOR_COUNT = 50  # the same, summed over a class's pairs


@dataclass(frozen=True)
class LabelErrorScores:
    error_probabilities: np.ndarray  # [image]; the probability that the given label is noisy
    suggested_labels: np.ndarray  # [image]; the most probable class other than the given one

    @property
    def is_suspect(self) -> np.ndarray:
        """A mask [image] of the labels that are more probably noisy than clean."""
        return self.error_probabilities > 0.5


@flush_denormals()
def score_labels(
    features: Tensor, given_labels: np.ndarray, class_count: int, has_conflict: np.ndarray | None = None
) -> LabelErrorScores:
    """Return the scores of `given_labels` [image], which are below `class_count`.

    `features` is [image, feature]. Each round weights the images in the prototypes by the clean probabilities
    of the previous round. `has_conflict` [image] marks images that are also present under another label,
    which are excluded from all prototypes.
    """
    labels = torch.from_numpy(given_labels).to(features.device)
    class_sizes = torch.bincount(labels, minlength=class_count)
    class_sums = features.new_zeros(class_count, features.shape[1]).index_add_(0, labels, features)
    centered_features = F.normalize(features - compute_balanced_mean(class_sums, class_sizes), dim=1)
    clean_probabilities = torch.ones_like(centered_features[:, 0])
    noise_ratio = _INITIAL_NOISE_RATIO
    conflict_indices = [] if has_conflict is None else np.flatnonzero(has_conflict).tolist()
    for _ in range(_ROUND_COUNT):
        clean_probabilities[conflict_indices] = 0
        candidates = find_candidate_classes(centered_features, labels, class_count, clean_probabilities)
        probabilities = _compute_posterior(candidates, class_sizes, noise_ratio)
        clean_probabilities = probabilities[:, 0].float().clamp(min=1e-3)
        noise_ratio = _estimate_noise_ratio(probabilities)
    suggested_labels = candidates.classes.gather(1, 1 + probabilities[:, 1:-1].argmax(1, keepdim=True))[:, 0]
    return LabelErrorScores(probabilities[:, 1:].sum(1).cpu().numpy(), suggested_labels.cpu().numpy())


def _estimate_noise_ratio(probabilities: Tensor) -> float:
    """Return the expected fraction of noisy labels, shrunk upwards to `_PRIOR_NOISE_RATIO`.

    Without the prior, a small data set is fitted almost as well by zero noise and a low logit scale.
    """
    noisy_count = float(probabilities[:, 1:].sum())
    image_count = len(probabilities)
    prior_count = _PRIOR_NOISE_RATIO * _PRIOR_NOISE_WEIGHT
    return max(noisy_count / image_count, (noisy_count + prior_count) / (image_count + _PRIOR_NOISE_WEIGHT))


def _compute_posterior(candidates: CandidateClasses, label_counts: Tensor, noise_ratio: float) -> Tensor:
    """Return each candidate's probability of being the true class, and in a last column that of all others.

    Expectation–maximisation fits the true classes' sizes, and `transitions`: the probability that an image of
    the candidate gets the given label. The counts that score an image exclude that image.
    """
    candidate_labels = candidates.classes
    class_count = len(label_counts)
    cosines = torch.column_stack([candidates.cosines, candidates.mean_other_cosines]).double()
    pair_indices = (candidate_labels * class_count + candidate_labels[:, :1]).unique(return_inverse=True)[1]
    prior_count = max(_PRIOR_COUNT_PER_PAIR * class_count, _MIN_PRIOR_COUNT)
    label_fractions = label_counts.double()[candidate_labels[:, :1]] / len(candidate_labels)

    def compute_prior_transitions(noise_ratio: float) -> Tensor:
        """Return the transitions if a fraction of the labels is resampled by label frequency."""
        resampled_fraction = min(noise_ratio * class_count / (class_count - 1), _MAX_RESAMPLED_FRACTION)
        transitions = (resampled_fraction * label_fractions).repeat(1, cosines.shape[1])
        transitions[:, 0] += 1 - resampled_fraction
        return transitions

    def count_leave_one_out(groups: Tensor, probabilities: Tensor) -> Tensor:
        candidate_probabilities = probabilities[:, :-1]
        return F.pad(
            torch.bincount(groups.flatten(), candidate_probabilities.flatten())[groups]
            - candidate_probabilities,
            (0, 1),
        ).relu_()

    transitions = compute_prior_transitions(noise_ratio)
    true_sizes = cosines.new_ones(class_count)
    for _ in range(_EM_ITERATION_COUNT):
        candidate_sizes = true_sizes[candidate_labels]
        other_size = (true_sizes.sum() - candidate_sizes.sum(1)).relu_()
        log_priors = torch.column_stack([candidate_sizes, other_size]).log()
        joint_probabilities = (
            (cosines * scale + log_priors).softmax(1) * transitions for scale in _LOGIT_SCALES
        )
        best_joint = max(joint_probabilities, key=lambda joint: float(joint.sum(1).log().sum()))
        probabilities = F.normalize(best_joint, p=1, dim=1)
        prior = prior_count * compute_prior_transitions(_estimate_noise_ratio(probabilities))
        pair_counts = count_leave_one_out(pair_indices, probabilities)
        class_counts = count_leave_one_out(candidate_labels, probabilities)
        transitions = (pair_counts + prior) / (class_counts + prior_count)
        true_sizes = torch.bincount(candidate_labels.flatten(), probabilities[:, :-1].flatten(), class_count)
        true_sizes += _SIZE_SHRINKAGE * label_counts[label_counts > 0].median()
    return probabilities
