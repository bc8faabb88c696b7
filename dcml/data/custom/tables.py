"""The images that the rows of a CSV or Parquet table list."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from dcml.data import parquet
from dcml.data.custom.columns import Row
from dcml.data.custom.csv_rows import read_csv_rows
from dcml.data.custom.image_index import MAX_IMAGES, ImageIndex, ImageRecord, truncate_text
from dcml.data.custom.labels import fold_text, is_missing_value, merge_spellings
from dcml.data.custom.parquet_rows import read_parquet_rows
from dcml.data.custom.split_names import parse_split_name
from dcml.errors import InputError

_MAX_LABEL_LENGTH = 1000
_MAX_ROWS_TO_LIST = 5
_FILE_NOT_FOUND = "there is no such file"


def list_table(table: Path) -> ImageIndex:
    """Return the index of the images that the CSV or Parquet file `table` lists or embeds."""
    image_index = ImageIndex(table)
    if parquet.is_parquet_name(table.name):
        return _list_rows(image_index, read_parquet_rows(table, table.parent), table.parent)
    return _list_rows(image_index, read_csv_rows(table, image_index), table.parent)


def list_embedded_images(directory: Path, tables: Sequence[Path]) -> ImageIndex:
    """List the images in `tables`, the Parquet files of one data set under `directory`."""
    splits = {table: _parse_shard_split(table.relative_to(directory)) for table in tables}
    if len(set(splits.values())) == 1:  # a single split is treated as an unsplit data set
        splits = dict.fromkeys(tables, "")
    rows = (row for table in tables for row in read_parquet_rows(table, directory, splits[table]))
    return _list_rows(ImageIndex(directory), rows, directory)


def _parse_shard_split(path: Path) -> str:
    """Return the split that `data/test-00000-of-00002.parquet` or `test/0000.parquet` names, if any."""
    names = [part.partition("-")[0] for part in reversed(path.with_suffix("").parts)]
    return next(filter(None, map(parse_split_name, names)), "")


def load_images(records: Iterable[ImageRecord]) -> Iterator[Path | bytes]:
    """Yield each record's file, or the bytes of its embedded image. `records` are in order of id."""
    for file, group in itertools.groupby(records, lambda record: record.file):
        row_indices = [record.row_index for record in group]
        if isinstance(file, bytes) or row_indices[0] is None:
            yield from [file] * len(row_indices)
        else:
            selected = set(row_indices)
            yield from (
                image for index, image in enumerate(parquet.iterate_images(file)) if index in selected
            )


def _list_rows(image_index: ImageIndex, rows: Iterable[Row], directory: Path) -> ImageIndex:
    resolver = _PathResolver(directory)
    usable_rows = []
    for index, row in enumerate(rows):
        if index == MAX_IMAGES:
            raise InputError(f"{image_index.origin} has more rows than the limit of {MAX_IMAGES:,} images")
        if cause := _check_cells(row):
            _reject_row(image_index, row, cause)
        elif row.embedded_at:
            usable_rows.append(row)
        elif resolved_path := resolver.resolve_path(row.path):
            usable_rows.append(row._replace(path=resolved_path))
        else:
            _reject_row(image_index, row, _FILE_NOT_FOUND)
    _add_records(image_index, usable_rows, directory)
    if len(image_index.unusable) > _MAX_ROWS_TO_LIST and not image_index.entries:
        message = f"none of the {len(image_index.unusable):,} rows of {image_index.origin} can be used"
        message += f" ({image_index.unusable[0]})"
        if image_index.unusable[0].endswith(_FILE_NOT_FOUND):
            message += f". Paths are relative to the table's directory, {directory}"
        raise InputError(message)
    return image_index.finalize()


def _check_cells(row: Row) -> str | None:
    """Return why `row` is unusable, if it is."""
    if not row.path:
        return f"the label {truncate_text(row.label)!r} has no path"
    if not row.label:
        return "it has no label"
    if not row.is_literal and is_missing_value(row.label):
        return f"it has no label ({truncate_text(row.label)} is a missing value)"
    if len(row.label) > _MAX_LABEL_LENGTH:
        return f"its label is longer than the limit of {_MAX_LABEL_LENGTH:,} characters"
    if not is_missing_value(row.split) and not parse_split_name(row.split):
        return f"its split is {truncate_text(row.split)!r}; expected train, val or test"
    return None


def _add_records(image_index: ImageIndex, rows: list[Row], directory: Path) -> None:
    """Add a record for the first row of each image, with the spellings of its label merged."""
    literal_labels = {row.label for row in rows if row.is_literal}
    class_names = merge_spellings((row.label for row in rows if not row.is_literal), literal_labels)
    image_index.report_merges(class_names)
    label_by_path: dict[str, str] = {}
    for row in rows:
        label = row.label if row.is_literal else class_names.get(row.label)
        if label is None:
            _reject_row(
                image_index, row, f"its label {truncate_text(row.label)!r} is a spelling of two classes"
            )
        elif row.path not in label_by_path:
            label_by_path[row.path] = label
            file, row_index = row.embedded_at or (directory / row.path, None)
            image_index.add(ImageRecord(row.path, file, label, parse_split_name(row.split), row_index))
        elif label != (first_label := label_by_path[row.path]):
            cause = f"it is labelled {truncate_text(label)!r} here and {truncate_text(first_label)!r} above"
            _reject_row(image_index, row, cause)


def _reject_row(image_index: ImageIndex, row: Row, cause: str) -> None:
    image_index.unusable.append(": ".join(filter(None, [row.location, truncate_text(row.path), cause])))


class _PathResolver:
    """Resolves a table's paths, which may come from a case-insensitive system or use backslashes."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._get_entries = cache(self._list_entries)

    def resolve_path(self, table_path: str) -> str | None:
        """Return `table_path` as the file system spells it, or None unless it matches exactly one file."""
        # Path.is_file raises on a name that is too long.
        if os.path.isfile(self._directory / table_path):  # noqa: PTH113
            return os.path.normpath(table_path)
        resolved = PurePosixPath()
        for part in PurePosixPath(table_path.replace("\\", "/")).parts:
            matches = [part] if part in ("/", "..") else self._get_entries(resolved).get(fold_text(part), [])
            if part not in matches and len(matches) != 1:
                return None
            resolved /= part if part in matches else matches[0]
        return str(resolved) if (self._directory / resolved).is_file() else None

    def _list_entries(self, relative_path: PurePosixPath) -> dict[str, list[str]]:
        """Return the entry names of the directory at `relative_path`, grouped by their folded text."""
        directory = self._directory / relative_path
        entries: dict[str, list[str]] = {}
        if directory.is_dir():
            for path in directory.iterdir():
                entries.setdefault(fold_text(path.name), []).append(path.name)
        return entries
