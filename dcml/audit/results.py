"""An audit's three tables: of images, of classes and of pairs of classes."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from dcml.audit.images import AuditedImages
from dcml.audit.label_scoring import LabelErrorScores, score_labels
from dcml.curricula.pair_table import build_pair_table
from dcml.curricula.pairs import EASY, NOISY, SIMILAR, PairStatistics
from dcml.curricula.partition import ClassPartition
from dcml.curricula.proxy import compute_proxy_statistics
from dcml.data.cache import Split

_MIN_SIMILARITY_FRACTION = 0.1  # of the median probability that a class assigns to itself
# A pair is noisy if its mislabeled images reach both this count and this fraction of the given class.
_MIN_MISLABELED_COUNT = 1.5
_MIN_MISLABELED_FRACTION = 0.04


@dataclass(frozen=True)
class AuditResults:
    examples: pa.Table  # by descending score
    classes: pa.Table  # by descending estimated noise
    cp_stats: pa.Table
    mu_threshold: float
    estimated_noise: float  # over distinct images

    @property
    def suspects(self) -> pa.Table:
        """The rows of `examples` whose label is more probably noisy than clean."""
        return self.examples.filter(~pc.field("kept"))

    @property
    def pairs(self) -> pa.Table:
        """The noisy class pairs by descending mislabeled count, followed by the similar pairs."""
        sort_keys = [("group", "ascending"), ("misfiled", "descending"), ("mu", "descending")]
        hard_pairs = self.cp_stats.filter(pc.field("group") != "easy").sort_by(sort_keys)
        pair_types = pc.if_else(pc.equal(hard_pairs["group"], "noisy"), "mixed up", "similar")
        return hard_pairs.select(["class_a", "class_b", "misfiled", "mu", "sigma"]).add_column(
            2, "verdict", pair_types
        )


def audit_labels(images: AuditedImages, features: Tensor) -> AuditResults:
    """Score `images.examples` from their `features` [example, feature]. Files get their example's score."""
    split = images.examples
    labels = split.given_labels
    class_names = pa.array(split.classes)
    scores = score_labels(features, labels, len(class_names), images.has_conflict)
    class_sizes = np.bincount(labels, minlength=len(class_names))
    is_suspect = scores.is_suspect
    examples = pa.table(
        {
            "label": class_names.take(labels),
            "score": scores.error_probabilities,
            "kept": ~is_suspect,
            "suggested_label": class_names.take(np.where(is_suspect, scores.suggested_labels, labels)),
            "likeliest_other": class_names.take(scores.suggested_labels),
        }
    )
    examples = examples.take(images.file_examples).add_column(0, "id", pa.array(images.file_ids))
    classes = pa.table(
        {
            "label": class_names,
            "images": class_sizes,
            "suspects": np.bincount(labels[is_suspect], minlength=len(class_names)),
            "estimated_noise": np.bincount(labels, scores.error_probabilities, len(class_names))
            / class_sizes.clip(min=1),
        }
    )
    return AuditResults(
        examples.sort_by([("score", "descending"), ("id", "ascending")]),
        classes.sort_by([("estimated_noise", "descending"), ("label", "ascending")]),
        *_classify_pairs(split, features, scores, class_sizes),
        float(scores.error_probabilities.mean()),
    )


def _classify_pairs(
    split: Split, features: Tensor, scores: LabelErrorScores, class_sizes: np.ndarray
) -> tuple[pa.Table, float]:
    """Return the table of CP statistics, and the threshold on CP-mean above which a pair is similar.

    A pair (a, b) is noisy if images of class b are labelled a.
    """
    partition = ClassPartition(len(class_sizes), 5, 0)
    is_suspect = scores.is_suspect
    pairs = PairStatistics(
        [compute_proxy_statistics(features, split.given_labels, partition).pairs], partition
    )
    transition_counts = Counter(
        zip(
            split.given_labels[is_suspect].tolist(), scores.suggested_labels[is_suspect].tolist(), strict=True
        )
    )
    mislabeled_counts = np.zeros(pairs.partners.shape, int)
    for (given_label, true_label), count in transition_counts.items():
        mislabeled_counts[given_label, pairs.partners[given_label] == true_label] = count
    threshold = _MIN_SIMILARITY_FRACTION * float(np.median(1 - pairs.compute_confusion()))
    is_noisy = (
        mislabeled_counts
        >= np.maximum(_MIN_MISLABELED_COUNT, _MIN_MISLABELED_FRACTION * class_sizes)[:, None]
    )
    mu_from_noise = (
        mislabeled_counts / class_sizes.clip(min=1)[:, None] * threshold / _MIN_SIMILARITY_FRACTION
    )
    # Mislabeled images raise CP-mean without any similarity, and a class of one image has no prototype.
    is_similar = (pairs.mu - mu_from_noise >= threshold) & (class_sizes > 1)[:, None]
    groups = np.where(is_noisy, NOISY, np.where(is_similar, SIMILAR, EASY))
    table = build_pair_table(0, split.classes, pairs, groups, allowed=~is_noisy, misfiled=mislabeled_counts)
    return table, threshold
