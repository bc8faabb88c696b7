"""The split of a custom data set by class, so that evaluation and training classes are disjoint."""

import hashlib
import unicodedata
from collections import defaultdict

from dcml.data.custom.image_index import ImageIndex
from dcml.data.source import SPLITS, WORDNET_ID, load_standard_split

_HELD_OUT_FRACTION = 0.2  # of the classes, for each of val and test
_MIN_HELD_OUT_CLASSES = 5  # enough for a 5-way task


def split_classes(image_index: ImageIndex) -> dict[str, list[str]]:
    """Return the class names of `train`, `val` and `test`.

    The splits of `image_index` are kept if their classes are disjoint, and a missing split is taken from the
    training classes. Those are ordered by a hash of their names, so the split is independent of the seed, and
    adding a class moves at most two others.
    """
    splits_by_class: dict[str, set[str]] = defaultdict(set)
    for record in image_index.entries:
        splits_by_class[record.label].add(record.split or "train")
    has_shared_classes = any(len(class_splits) > 1 for class_splits in splits_by_class.values())
    is_complete = not has_shared_classes and set().union(*splits_by_class.values()) == set(SPLITS)
    if not is_complete and (standard_split := _match_mini_imagenet(list(splits_by_class))):
        image_index.notices.append("its classes are those of miniImageNet, so they have its standard split")
        return standard_split
    if has_shared_classes:
        image_index.notices.append(
            "its splits share classes, so their images were pooled and split again by class"
        )
        splits_by_class = {name: {"train"} for name in splits_by_class}
    splits = {
        split: sorted(name for name in splits_by_class if split in splits_by_class[name])
        for split in ("train", "val", "test")
    }
    training_classes = sorted(splits["train"], key=_hash_name)
    missing_splits = [name for name in ("val", "test") if not splits[name]]
    class_count = min(
        max(_MIN_HELD_OUT_CLASSES, round(_HELD_OUT_FRACTION * len(splits_by_class))),
        len(training_classes) // (1 + len(missing_splits)),
    )
    for name in missing_splits:
        splits[name] = sorted(training_classes[:class_count])
        training_classes = training_classes[class_count:][::-1]  # the next split takes from the other end
    return splits | {"train": sorted(training_classes)}


def _hash_name(name: str) -> bytes:
    """Return the sort key of a class. Stored runs depend on the split, and so on this normalization."""
    return hashlib.sha256(" ".join(unicodedata.normalize("NFKC", name).casefold().split()).encode()).digest()


def _match_mini_imagenet(labels: list[str]) -> dict[str, list[str]] | None:
    """Return the standard split of `labels` if each contains one of miniImageNet's 100 WordNet ids."""
    splits = load_standard_split("mini_imagenet")
    wordnet_ids = ["".join(WORDNET_ID.findall(label)) for label in labels]
    if sorted(wordnet_ids) != sorted(name for names in splits.values() for name in names):
        return None
    label_by_id = dict(zip(wordnet_ids, labels, strict=True))
    return {split: sorted(label_by_id[name] for name in names) for split, names in splits.items()}
