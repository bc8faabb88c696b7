"""Food-101 (Bossard et al., 2014), whose training labels are unverified.

Training classes use the training images, and held-out classes the verified test images. There is no standard
class split: in sorted order, classes with index % 5 == 3 are `val`, and those with index % 5 == 4 are `test`.
"""

import json
from pathlib import Path

from dcml.data import image_files
from dcml.data.source import Catalogue
from dcml.specs import DatasetSpec

IMAGE_SIZE = image_files.IMAGE_SIZE
spec = DatasetSpec(has_real_noise=True, has_true_labels=False, is_mirror_invariant=True)
DIRECTORY_NAME = "food-101"


def files(root: Path) -> list[Path]:
    download_hint = "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz and unpack it"
    return image_files.require_files(
        _find_directory(root), ["meta/train.json", "meta/test.json"], ["images"], download_hint
    )


def read(root: Path) -> Catalogue:
    noisy_images, clean_images = (json.loads(path.read_text()) for path in files(root))
    names = sorted(noisy_images)
    splits = {
        "train": [name for index, name in enumerate(names) if index % 5 < 3],
        "val": names[3::5],
        "test": names[4::5],
    }
    class_by_path = {
        f"images/{image}.jpg": name
        for split, split_names in splits.items()
        for name in split_names
        for image in (noisy_images if split == "train" else clean_images).get(name, ())
    }
    return image_files.create_catalogue(_find_directory(root), class_by_path, splits)


def _find_directory(root: Path) -> Path:
    return image_files.find_directory(root, DIRECTORY_NAME, "food101", "meta/train.json")
