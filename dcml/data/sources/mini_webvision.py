"""A subset of WebVision 1.0 (Li et al., 2017).

`train` has classes 0–49, with the unverified Google search results. `val` has classes 50–69 and `test`
classes 70–89, with the images that the data set's annotators verified.
"""

from pathlib import Path

from dcml.data import image_files
from dcml.data.source import Catalogue
from dcml.specs import DatasetSpec

IMAGE_SIZE = image_files.IMAGE_SIZE
spec = DatasetSpec(has_real_noise=True, has_true_labels=False, is_mirror_invariant=True)
DIRECTORY_NAME = "webvision"
_SPLITS = {"train": range(50), "val": range(50, 70), "test": range(70, 90)}


def files(root: Path) -> list[Path]:
    list_names = ["info/train_filelist_google.txt", "info/val_filelist.txt"]
    download_hint = (
        "the resized WebVision 1.0 from https://data.vision.ee.ethz.ch/cvl/webvision/ and unpack it"
    )
    return image_files.require_files(
        _find_directory(root), list_names, ["google", "val_images_256"], download_hint
    )


def read(root: Path) -> Catalogue:
    noisy_rows, verified_rows = (
        [line.split() for line in path.read_text().splitlines() if line.strip()] for path in files(root)
    )
    splits = {split: list(map(str, labels)) for split, labels in _SPLITS.items()}
    training_classes = set(splits["train"])
    held_out_classes = {*splits["val"], *splits["test"]}
    class_by_path = {image: label for image, label in noisy_rows if label in training_classes}
    class_by_path |= {
        f"val_images_256/{image}": label for image, label in verified_rows if label in held_out_classes
    }
    return image_files.create_catalogue(_find_directory(root), class_by_path, splits)


def _find_directory(root: Path) -> Path:
    return image_files.find_directory(root, DIRECTORY_NAME, "webvision", "info/val_filelist.txt")
