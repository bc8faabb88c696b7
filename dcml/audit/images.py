"""The examples of an audit: each distinct pair of an image and a label."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dcml.data.cache import CachedDataset, Split


@dataclass(frozen=True)
class AuditedImages:
    """`examples` are sorted by label and hash, so neither file names nor duplicates change a score."""

    examples: Split
    file_ids: list[str]
    file_examples: np.ndarray  # the index of each file's example

    @classmethod
    def from_dataset(cls, dataset: CachedDataset) -> Self:
        """Return an example for each distinct pair of an image and a given label in `dataset`."""
        all_examples = dataset.concatenate_splits()
        labels_by_name = {name: label for label, name in enumerate(all_examples.classes)}
        ids = [*all_examples.ids, *(duplicate.id for duplicate in dataset.duplicates)]
        image_indices = np.array(
            [*range(len(all_examples.ids)), *(duplicate.original_index for duplicate in dataset.duplicates)]
        )
        labels = np.array(
            [
                *all_examples.given_labels,
                *(labels_by_name[duplicate.class_name] for duplicate in dataset.duplicates),
            ]
        )
        pairs = np.column_stack([labels, all_examples.hashes[image_indices]])
        _, first_file_indices, file_examples = np.unique(
            pairs, axis=0, return_index=True, return_inverse=True
        )
        examples = replace(
            all_examples.select(image_indices[first_file_indices]),
            ids=[ids[index] for index in first_file_indices],
            true_labels=labels[first_file_indices],
            given_labels=labels[first_file_indices],
        )
        return cls(examples, ids, file_examples.ravel())

    @property
    def has_conflict(self) -> np.ndarray:
        """A mask of the examples whose image is also present under another label."""
        _, images, label_counts = np.unique(self.examples.hashes, return_inverse=True, return_counts=True)
        return np.asarray(label_counts[images] > 1)
