"""CIFAR-100 (Krizhevsky, 2009): the authors' archive, packed or extracted, or a Parquet copy."""

import hashlib
import io
import json
import os
import tarfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet as pq
from PIL import Image

from dcml.data import parquet
from dcml.data.pickles import load_arrays
from dcml.data.source import (
    Catalogue,
    Download,
    download_missing,
    list_search_directories,
    load_standard_split,
)
from dcml.errors import InputError

ARCHIVE = Download(
    "cifar100/cifar-100-python.tar.gz",
    "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
    "eb9058c3a382ffc7106e4002c42a8d85",
)
HUB_REVISION = "aadb3af77e9048adbea6b47c21a81e47dd092ae5"
HUB_SHA256 = {
    "cifar100/train-00000-of-00001.parquet": "694865d6b990e234804f01268586c41e88bcbbb75e20858432c05ad4081aca23",  # noqa: E501
    "cifar100/test-00000-of-00001.parquet": "98776c529bb146a9c791229df74a5cf076be9b43d82dbbd334b6a7788d73dc68",  # noqa: E501
}
_HUB_MISSPELLINGS = {"cra": "crab"}
_HUB_COLUMNS = ("img", "fine_label", "coarse_label")
_PICKLE_NAMES = ("meta", "train", "test")


class Row(NamedTuple):
    """One image, with its class label `fine` and its superclass label `coarse`."""

    position: int | None  # in the official training batch; None for test images
    filename: str
    fine: int
    coarse: int
    image: Image.Image


def files(root: Path) -> list[Path]:
    """Return the files of the first copy of CIFAR-100 under `root`, or download a copy if none exists."""
    for directory in list_search_directories(root, "cifar100", "cifar100"):
        if paths := _find_files(directory):
            return paths
    endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    base_url = f"{endpoint.rstrip('/')}/datasets/uoft-cs/cifar100/resolve/{HUB_REVISION}"
    downloads = [Download(path, f"{base_url}/{path}", sha256=sha256) for path, sha256 in HUB_SHA256.items()]
    try:
        return download_missing(root, downloads)
    except InputError as hub_error:
        try:
            return download_missing(root, [ARCHIVE])
        except InputError as archive_error:
            raise InputError(
                f"{hub_error}\nThe fallback download also failed: {archive_error}"
            ) from archive_error


def read_rows(root: Path) -> tuple[list[Row], list[str]]:
    """Return the rows and the class names. Training rows come first, in their official order.

    Test rows follow, sorted by class.
    """
    paths = files(root)
    try:
        if paths[0].suffix == ".json":
            rows, names = _read_png_tables(paths[0], paths[1:])
        elif paths[0].suffix == ".parquet":
            rows, names = _read_hub_tables(paths)
        else:
            rows, names = _read_batches(_load_pickles(paths))
    except KeyError as error:
        raise InputError(f"the CIFAR-100 files in {paths[0].parent} have no field {error}") from error
    if any(row.fine not in range(len(names)) for row in rows):
        raise InputError(f"the CIFAR-100 files in {paths[0].parent} have a fine label that is out of range")
    rows.sort(key=lambda row: (row.position is None, row.position or 0, row.fine, row.filename))
    return rows, names


def create_catalogue(
    rows: list[Row], names: list[str], split: str, given_classes: list[str] | None = None
) -> Catalogue:
    """Return the catalogue of `rows` with the standard split named `split`.

    `names` has the class name of each fine label, and `given_classes` the human label of each row, if any.
    """
    ids = [
        f"test/{row.filename}" if row.position is None else f"train/{row.position}/{row.filename}"
        for row in rows
    ]
    superclasses = {names[row.fine]: str(row.coarse) for row in rows}
    classes = [names[row.fine] for row in rows]
    return Catalogue(
        ids, (row.image for row in rows), classes, load_standard_split(split), superclasses, given_classes
    )


def _find_files(directory: Path) -> list[Path]:
    """Return the files of a copy in `directory`.

    The Hugging Face form is tried last: it has no file names, so its ids differ from the other forms'.
    """
    train_tables = sorted(directory.glob("train*.parquet"))
    test_tables = sorted(directory.glob("test*.parquet"))
    if png_tables := [path for path in train_tables if parquet.has_columns(path, ["png", "fine_label"])]:
        return [directory / "classes.json", *png_tables, directory / "test.parquet"]
    pickles = [directory / name for name in _PICKLE_NAMES]
    if all(map(Path.is_file, pickles)):
        return pickles
    if (archive := directory / Path(ARCHIVE.path).name).exists():
        return [archive]
    if test_tables and any(parquet.has_columns(path, _HUB_COLUMNS) for path in train_tables):
        return [*train_tables, *test_tables]
    return []


def _read_png_tables(classes_path: Path, tables: list[Path]) -> tuple[list[Row], list[str]]:
    def parse_row(cells: dict[str, Any]) -> Row:
        image = Image.open(io.BytesIO(cells["png"])).convert("RGB")
        return Row(cells["index"], cells["filename"], cells["fine_label"], cells["coarse_label"], image)

    rows = [parse_row(cells) for table in tables for cells in pq.ParquetFile(table).read().to_pylist()]
    return rows, json.loads(classes_path.read_text())["fine_names"]


def _read_hub_tables(paths: list[Path]) -> tuple[list[Row], list[str]]:
    rows = []
    for split in ("train", "test"):
        split_paths = [path for path in paths if path.name.startswith(split)]
        records = (record for path in split_paths for record in parquet.iterate_rows(path, _HUB_COLUMNS))
        for index, (image_cell, fine, coarse) in enumerate(records):
            content = image_cell["bytes"] if isinstance(image_cell, dict) else image_cell
            image = Image.open(io.BytesIO(content)).convert("RGB")
            rows.append(Row(index if split == "train" else None, f"{index:05}.png", fine, coarse, image))
    if len(set(Counter(row.fine for row in rows).values())) > 1:  # a long-tailed subset, or a missing shard
        raise InputError(
            f"the Parquet files in {paths[0].parent} are not CIFAR-100: the classes differ in size"
        )
    official_names = sorted(name for names in load_standard_split("cifar_fs").values() for name in names)
    names = parquet.read_class_names(paths[0]).get("fine_label", official_names)
    return rows, [_HUB_MISSPELLINGS.get(name, name) for name in names]


def _load_pickles(paths: list[Path]) -> dict[str, dict[str, Any]]:
    """Return the content of `meta`, `train` and `test`. `paths` are those files, or the archive of them."""
    if len(paths) > 1:
        return {path.name: load_arrays(io.BytesIO(path.read_bytes()), path) for path in paths}
    content = paths[0].read_bytes()
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != ARCHIVE.md5:
        raise InputError(f"{paths[0]} is not the archive at {ARCHIVE.url}: delete it to download it again")
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {
            Path(member.name).name: load_arrays(file, paths[0])
            for member in archive
            if Path(member.name).name in _PICKLE_NAMES and (file := archive.extractfile(member))
        }


def _read_batches(batches: dict[str, dict[str, Any]]) -> tuple[list[Row], list[str]]:
    rows = []
    for name in ("train", "test"):
        batch = batches[name]
        for index, pixels in enumerate(batch["data"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)):
            labels = batch["fine_labels"][index], batch["coarse_labels"][index]
            rows.append(
                Row(
                    index if name == "train" else None,
                    batch["filenames"][index],
                    *labels,
                    Image.fromarray(pixels),
                )
            )
    return rows, batches["meta"]["fine_label_names"]
