"""Detection of class directories and split directories."""

import pytest

from dcml.data.source import load_standard_split
from dcml.data.sources import custom
from dcml.errors import InputError

CLASSES = [f"class{index:02}" for index in range(15)]
MINI_IMAGENET = load_standard_split("mini_imagenet")
WORDNET_IDS = [name for names in MINI_IMAGENET.values() for name in names]


def read_tree(root, directories, loose_files=()):
    """Read two empty image files in each of `directories`. Listing opens no image."""
    for name in [
        *(f"{directory}/{index}.png" for directory in directories for index in (0, 1)),
        *loose_files,
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return custom.read(root)


@pytest.mark.parametrize(
    ("patterns", "loose_files"),
    [
        (["train/{}", "test/{}"], ["unlabeled/0.png", "unlabeled/1.png"]),
        (["train/{}", "test/{}", "eval/{}"], []),
        (["train/{}", "test/{}", "extra/{}"], ["preview.png", "train/preview.png"]),
        (["archive/train/{}", "archive/test/{}"], ["cover.png", "archive/preview.png"]),
        (["train_set/{}", "Test images/{}"], []),
        (["birds_train/{}", "birdsValidation/{}"], ["unlabeled/images/0.png"]),
        (["seg_train/seg_train/{}", "seg_test/seg_test/{}"], []),
        (["train2017/{}", "val2017/{}"], [f"train2017/{index}.png" for index in range(40)]),
        (["fold1/{}", "fold2/{}"], []),
        (["{}/train", "{}/test"], []),
        (["{}/train/images", "{}/test/images"], []),
    ],
)
def test_a_class_in_several_split_directories_is_one_class(patterns, loose_files, tmp_path):
    directories = [pattern.format(name) for pattern in patterns for name in CLASSES]
    catalogue = read_tree(tmp_path, directories, loose_files)
    assert sorted(label.removesuffix("/images") for label in set(catalogue.classes)) == CLASSES
    assert len(catalogue.ids) == 2 * len(directories)
    assert all(
        label.removesuffix("/images") in id
        for id, label in zip(catalogue.ids, catalogue.classes, strict=True)
    )
    assert [len(names) for names in catalogue.splits.values()] == [5, 5, 5]
    assert sorted(cause.partition(":")[0] for cause in catalogue.unusable) == sorted(loose_files)


def test_disjoint_splits_are_kept_under_other_names(tmp_path):
    catalogue = read_tree(tmp_path, ["train_set/a", "Valid-Data/b", "Test images/c"], ["unlabeled/0.png"])
    assert catalogue.splits == {"train": ["a"], "val": ["b"], "test": ["c"]}


@pytest.mark.parametrize(
    ("directories", "cause"),
    [
        (["train/cat", "train/dog", "extra/cat"], "train and extra both have the class directory cat"),
        (["train/cat", "train/dog", "cat"], "train and cat both have the class directory cat"),
        (["train/cat", "test/images/cat"], "test/images/cat may be the class cat"),
    ],
)
def test_an_ambiguous_tree_is_rejected(directories, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_tree(tmp_path, directories)


@pytest.mark.parametrize(
    "directories",
    [
        ["A", "a", "x²", "x2", "1", "1.0", "NA", "two  spaces", "two spaces", "Cat", "cat"],
        ["Greek/character01", "Greek/character02", "Latin/character01", "Latin/character02"],
        ["images_background/Greek/character01", "images_evaluation/Braille/character01"],
        ["train_station/indoor", "church/indoor", "church/outdoor"],
        ["vehicles/train", "vehicles/bus", "glassware/test tube"],
        ["blood_test/positive", "eye_test/positive"],
        ["train", "test", "cat"],
    ],
)
@pytest.mark.parametrize("has_previews", [False, True])
def test_directory_names_are_used_verbatim_as_classes(directories, has_previews, tmp_path):
    parents = {name.rpartition("/")[0] for name in directories} if has_previews else ()
    catalogue = read_tree(tmp_path, directories, [f"./{parent}/preview.png" for parent in parents])
    assert sorted(catalogue.classes) == sorted(directories * 2)
    assert len(catalogue.unusable) == len(parents)


def test_previews_do_not_merge_the_classes_of_an_archive(tmp_path):
    previews = [f"archive/{name}.png" for name in CLASSES]
    assert (
        sorted(set(read_tree(tmp_path, [f"archive/{name}" for name in CLASSES], previews).classes)) == CLASSES
    )


def test_a_hierarchy_inside_splits_keeps_its_classes(tmp_path):
    catalogue = read_tree(tmp_path, ["train/Greek/c01", "val/Latin/c01", "test/Braille/c01"])
    assert catalogue.splits == {"train": ["Greek/c01"], "val": ["Latin/c01"], "test": ["Braille/c01"]}


@pytest.mark.parametrize(
    ("directories", "expected"),
    [
        (["train/Cat", "test/cat"], ["Cat"]),
        (["train/A", "test/a"], ["A", "a"]),
        (["train/Cat", "train/cat", "test/cat"], ["Cat", "cat"]),
    ],
)
def test_case_is_ignored_only_between_splits_of_a_case_insensitive_tree(directories, expected, tmp_path):
    catalogue = read_tree(tmp_path, directories)
    assert sorted(set(catalogue.classes)) == expected
    assert any("'cat' as 'Cat'" in warning for warning in catalogue.notices) == (expected == ["Cat"])


@pytest.mark.parametrize("patterns", [["{}"], ["train/{}", "val/{}"]])
def test_the_classes_of_mini_imagenet_get_its_standard_split(patterns, tmp_path):
    catalogue = read_tree(tmp_path, [pattern.format(name) for pattern in patterns for name in WORDNET_IDS])
    assert catalogue.splits == {split: sorted(names) for split, names in MINI_IMAGENET.items()}
