"""The interface of a data source, which docs/plugin-data.md describes.

A module in `sources/` defines `IMAGE_SIZE` in pixels; `files(root)`, which downloads missing files and
returns the paths that it reads; and `read(root)`, which returns a `Catalogue`. It may set `spec` to a
`DatasetSpec`.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from dcml.atomic_files import replace_atomically
from dcml.errors import InputError

SPLITS = ("train", "val", "test")
WORDNET_ID = re.compile(r"n\d{8}")
_CONTAINER_NAMES = ("data", "images", "snapshots")
_MAX_SEARCH_DEPTH = 4


@dataclass(frozen=True)
class Catalogue:
    """The content of a data source. `ids`, `images`, `classes` and `given` have an item for each image."""

    ids: Sequence[str]  # unique, and stable between reads
    images: Iterable[Image.Image] | Iterable[Path | bytes]  # bytes are the content of an image file
    classes: Sequence[str]  # each image's true class
    splits: dict[str, list[str]]  # the classes of train, val and test
    families: dict[str, str]  # the family of each class that has one; a family is a group of similar classes
    given: Sequence[str] | None = None  # each image's annotated class, if it can differ from `classes`
    unusable: Sequence[str] = ()  # a message for each image that the source omitted
    notices: Sequence[str] = ()  # warnings for the user


class Download(NamedTuple):
    """A file to download, with optional checksums as hexadecimal digests."""

    path: str  # relative to data.root
    url: str
    md5: str | None = None
    sha256: str | None = None


def load_standard_split(name: str) -> dict[str, list[str]]:
    """Return the class names of `train`, `val` and `test` from the bundled file `splits/NAME.json`."""
    return dict(json.loads((Path(__file__).parent / "splits" / f"{name}.json").read_text()))


def list_search_directories(root: Path, default_name: str, keyword: str) -> list[Path]:
    """Return the directories that may contain a data set, in order of preference.

    These are `root / default_name`, subdirectories whose names contain `keyword` (ignoring case and
    punctuation), `root` itself, and the directories that archives and the Hugging Face cache add to those.
    """

    def iterate_candidates(directory: Path, depth: int) -> Iterator[Path]:
        children = sorted(directory.glob("*/")) if depth < _MAX_SEARCH_DEPTH else []
        for child in children:
            if keyword in re.sub(r"[\W_]", "", child.name.lower()):
                yield from iterate_candidates(child, depth + 1)
        yield directory
        for child in children:
            if child.name in _CONTAINER_NAMES or directory.name == "snapshots":
                yield from iterate_candidates(child, depth + 1)

    return list(dict.fromkeys([root / default_name, *iterate_candidates(root, 0)]))


def download_missing(root: Path, downloads: Sequence[Download]) -> list[Path]:
    """Download each of `downloads` that is not under `root`, atomically. Return the paths of all."""
    for download in downloads:
        target_path = root / download.path
        if target_path.exists():
            continue
        from torchvision.datasets.utils import download_url

        try:
            with replace_atomically(target_path) as path:
                download_url(download.url, path.parent, path.name, download.md5)
                if download.sha256 and hashlib.sha256(path.read_bytes()).hexdigest() != download.sha256:
                    raise RuntimeError(f"its SHA-256 is not {download.sha256}")
        except (OSError, RuntimeError, HTTPException) as error:
            missing = [item for item in downloads if not (root / item.path).exists()]
            instructions = "".join(f"\n  {item.url}\n    as {root / item.path}" for item in missing)
            raise InputError(
                f"could not download {target_path.name} ({error}). "
                f"Set data.root to a directory that contains the data set, or save{instructions}"
            ) from error
    return [root / download.path for download in downloads]
