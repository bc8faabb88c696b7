"""The data of one run. Loading it needs no torch, so a sweep is checked before any worker starts."""

from dataclasses import replace

import numpy as np

from dcml.config import Config
from dcml.data.cache import CachedDataset, Split
from dcml.data.custom.image_index import format_names
from dcml.data.episodes import EpisodeSampler
from dcml.errors import InputError
from dcml.noise.model import inject_label_noise


class TrainingData:
    """The splits of `inputs`, and the training labels. True labels are for diagnostics and the oracle.

    `labels` [example] includes the synthetic noise. `is_trusted` [example] marks the examples that training
    may sample.
    """

    def __init__(self, config: Config, inputs: CachedDataset) -> None:
        self.splits = inputs.splits
        self.train = self.splits["train"]
        self.duplicates = [
            duplicate
            for duplicate in inputs.duplicates
            if duplicate.split == "train" and not duplicate.has_conflicting_label
        ]
        self.labels = inject_label_noise(self.train, config.noise, config.seed)
        self.has_true_labels = config.has_true_labels
        self.is_mislabeled = self.labels != self.train.true_labels
        self.is_trusted = (
            ~self.is_mislabeled if config.curriculum.mode == "oracle" else np.ones_like(self.is_mislabeled)
        )
        if config.unsupervised:
            self.has_true_labels = False
            names = [f"cluster {index}" for index in range(config.learner.options.clusters)]
            self.labels = np.zeros_like(self.labels)  # until the first clustering
            self.train = replace(self.train, classes=[*names, "no cluster"])
        else:
            sampler = EpisodeSampler(self.labels, len(self.train.classes), self.is_trusted, self.is_trusted)
            require_tasks(config, "train", self.train, sampler)
        for name in ("val", "test"):
            require_tasks(config, name, self.splits[name])

    def set_cluster_labels(self, clusters: np.ndarray) -> None:
        """Use `clusters` [example] as the labels. The last class, `no cluster`, is excluded from training."""
        self.labels = clusters
        self.is_trusted = clusters < len(self.train.classes) - 1

    def measure_noise(self, indices: np.ndarray | slice) -> float | None:
        """Return the mislabeled fraction of the examples at `indices`, or None without true labels."""
        return float(self.is_mislabeled[indices].mean()) if self.has_true_labels else None


def require_tasks(
    config: Config, split_name: str, split: Split, sampler: EpisodeSampler | None = None
) -> None:
    """Raise InputError unless `sampler`, by default over all of `split`, can sample a `config.task`."""
    task = config.task
    sampler = sampler or EpisodeSampler(split.true_labels, len(split.classes))
    is_usable = sampler.find_usable_classes(task.shots)
    class_count = len(is_usable)
    if class_count < task.ways:
        hint = f": try task.ways={class_count}" if class_count > 1 else ""
        raise InputError(
            f"task.ways={task.ways} is more than the {class_count} {split_name} classes "
            f"of {config.data.name}{hint}"
        )
    if is_usable.sum() < task.ways:
        small_classes = [split.classes[label] for label in np.flatnonzero(~is_usable)]
        raise InputError(
            f"task.shots={task.shots} needs classes of more than {task.shots} examples, but "
            f"{config.data.name} has {is_usable.sum()} such {split_name} classes and task.ways={task.ways}. "
            f"These have too few distinct images: {format_names(small_classes)}"
        )
