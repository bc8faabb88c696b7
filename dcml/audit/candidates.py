"""The leave-one-out cosine similarity of each image to its given class and to the nearest other classes."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dcml.curricula.prototypes import compute_whitening_matrix

_FOLD_COUNT = 10
_MAX_ALTERNATIVES = 24  # candidate classes of an image, apart from the given class
_MAX_BATCH_ELEMENTS = 1 << 22  # of the [image, class] similarity matrix


class CandidateClasses(NamedTuple):
    classes: Tensor  # [image, candidate]. The first candidate is the given class
    cosines: Tensor  # [image, candidate]
    mean_other_cosines: Tensor  # [image]; the mean over the classes that are not candidates


def find_candidate_classes(
    features: Tensor, labels: Tensor, class_count: int, weights: Tensor
) -> CandidateClasses:
    """Return each image's candidate classes, and its cosine similarities to their prototypes.

    `features` is [image, feature]. `labels` [image] are the given labels, and `weights` [image] weight the
    images in the prototypes. An image is excluded from the prototype of its class, and its fold from the
    whitening, which would otherwise shrink the direction that identifies a noisy label.
    """
    image_count, feature_count = features.shape
    alternative_count = min(_MAX_ALTERNATIVES, class_count - 1)
    other_count = max(1, class_count - 1 - alternative_count)
    weighted = features * weights[:, None]
    class_sums = features.new_zeros(class_count, feature_count).index_add_(0, labels, weighted)
    class_weights = features.new_zeros(class_count).index_add_(0, labels, weights)
    scatter = features.T @ weighted
    candidates = CandidateClasses(
        labels[:, None].repeat(1, 1 + alternative_count),
        features.new_empty(image_count, 1 + alternative_count),
        weights.clone(),
    )
    sorted_indices = labels.argsort(stable=True)
    for fold_index in range(min(_FOLD_COUNT, image_count)):
        fold = sorted_indices[fold_index::_FOLD_COUNT]
        out_of_fold_sums = class_sums.index_add(0, labels[fold], weighted[fold], alpha=-1)
        out_of_fold_weights = class_weights.index_add(0, labels[fold], weights[fold], alpha=-1)
        out_of_fold_means = out_of_fold_sums / out_of_fold_weights.clamp(min=1e-3)[:, None]
        within_scatter = scatter - features[fold].T @ weighted[fold] - out_of_fold_sums.T @ out_of_fold_means
        whitening = compute_whitening_matrix(within_scatter / image_count, image_count)
        whitened_sums = class_sums @ whitening
        prototypes = F.normalize(whitened_sums, dim=1)
        for indices in fold.split(max(1, _MAX_BATCH_ELEMENTS // class_count)):
            whitened = features[indices] @ whitening
            leave_one_out_sums = whitened_sums[labels[indices]] - whitened * weights[indices, None]
            directions = F.normalize(whitened, dim=1)
            given_cosines = (directions * F.normalize(leave_one_out_sums, dim=1)).sum(1)
            # -2 is below every cosine, so `topk` skips the given class. The row sum adds it back.
            similarities = (directions @ prototypes.T).scatter_(1, labels[indices, None], -2)
            top_cosines, top_classes = similarities.topk(alternative_count)
            candidates.classes[indices, 1:] = top_classes
            candidates.cosines[indices] = torch.column_stack([given_cosines, top_cosines])
            other_sums = similarities.sum(1) + 2 - top_cosines.sum(1)
            candidates.mean_other_cosines[indices] = other_sums / other_count
    # The only image of a class has no leave-one-out prototype, so it ties with its best alternative.
    is_singleton = torch.bincount(labels, minlength=class_count)[labels] == 1
    candidates.cosines[is_singleton, 0] = candidates.cosines[is_singleton, 1]
    return candidates
