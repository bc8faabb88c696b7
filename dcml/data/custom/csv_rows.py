"""The rows of a CSV table, as programs and spreadsheets save one."""

import csv
import io
import itertools
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dcml.data.custom.columns import Row, create_missing_columns_error, find_columns, select_column
from dcml.data.custom.image_index import MAX_IMAGES, ImageIndex
from dcml.data.custom.labels import unescape_cells
from dcml.data.decoding import is_image_name
from dcml.errors import InputError

_MAX_BYTES = 300_000_000
_MAX_ROWS_ABOVE_HEADER = 50
_ASCII_CELLS = re.compile(rb"(?<![^,;\t\n])[ -~\r]*(?:[,;\t\n]|\Z)")


class _Layout(NamedTuple):
    delimiter: str
    header_line_count: int  # including any title
    column_count: int
    indices: list[int | None]  # of the path, label and split columns


class _Record(NamedTuple):
    line_number: int
    cell_count: int
    path: str
    label: str
    split: str


def read_csv_rows(table: Path, image_index: ImageIndex) -> Iterator[Row]:
    """Yield the rows of `table`. Malformed rows and the encoding are reported in `image_index`."""
    text = _read_text(table, image_index)
    layout = _find_layout(text, table)
    records = list(itertools.islice(_parse_records(text, layout, table), MAX_IMAGES + 1))
    if not records:
        return
    # Trailing columns that are not read may be omitted, if most rows omit them.
    modal_count = min(layout.column_count, statistics.mode(record.cell_count for record in records))
    min_count = max(modal_count, *(index + 1 for index in layout.indices[:2] if index is not None))
    literal_paths = unescape_cells((record.path for record in records), is_label_column=False)
    literal_labels = unescape_cells((record.label for record in records), is_label_column=True)
    for line_number, cell_count, path, label, split in records:
        location = f"line {line_number}"
        is_literal = label in literal_labels
        if not min_count <= cell_count <= layout.column_count:
            hint = f"; quote a cell that contains {layout.delimiter!r}" if cell_count > min_count else ""
            image_index.unusable.append(
                f"{location}: expected {layout.column_count} cells, found {cell_count}{hint}"
            )
        elif not is_literal and layout.delimiter in label and re.search(r"[\r\n]", label.strip()):
            image_index.unusable.append(
                f"{location}: its label spans several rows; check the quotation marks"
            )
        else:
            path = literal_paths.get(path, path.strip())
            yield Row(location, path, literal_labels.get(label, label.strip()), split.strip(), is_literal)


def _read_text(table: Path, image_index: ImageIndex) -> str:
    import chardet

    if table.stat().st_size > _MAX_BYTES:
        raise InputError(f"{table} is larger than the limit of {_MAX_BYTES:,} bytes for a CSV table")
    content = table.read_bytes()
    # Below the first line, ASCII cells are omitted: file names would dominate the encoding detection.
    first_line, newline, body = content.partition(b"\n")
    sample = first_line + newline + _ASCII_CELLS.sub(b"", body)
    era = chardet.EncodingEra.MODERN_WEB
    encoding = chardet.detect(sample, encoding_era=era, max_bytes=_MAX_BYTES)["encoding"]
    hint = "save it as UTF-8 CSV, or as Parquet"
    if encoding is None:
        raise InputError(f"{table} is neither a directory nor a table: {hint}")
    if not encoding.lower().startswith(("utf-8", "ascii")):
        image_index.notices.append(f"read {table.name} as {encoding}; if its labels are garbled, {hint}")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line_number} of {table} is not valid {encoding}: {hint}") from error


def _find_layout(text: str, table: Path) -> _Layout:
    """Find the delimiter and the header. Two columns of image names and labels need no header."""
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        first_row: list[str] = []
        with suppress(csv.Error):  # `_parse_records` reports it, if this is the delimiter
            for row in itertools.islice(reader, _MAX_ROWS_ABOVE_HEADER):
                if find_columns(row, "path") and find_columns(row, "label"):
                    indices = [select_column(row, role, table) for role in ("path", "label", "split")]
                    return _Layout(delimiter, reader.line_num, len(row), indices)
                if not any(first_row):
                    first_row = row
        if len(first_row) == 2 and is_image_name(first_row[0].strip()):
            return _Layout(delimiter, 0, 2, [0, 1, None])
    raise create_missing_columns_error(table)


def _parse_records(text: str, layout: _Layout, table: Path) -> Iterator[_Record]:
    """Yield the rows below the header, except empty rows and repeated headers."""
    lines = itertools.islice(io.StringIO(text, newline=""), layout.header_line_count, None)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True, strict=True)
    line_number = layout.header_line_count + 1
    try:
        for row in reader:
            while len(row) > layout.column_count and not row[-1].strip():
                row.pop()
            path, label, split = (row[i] if i is not None and i < len(row) else "" for i in layout.indices)
            if (path.strip() or label.strip()) and not find_columns([path], "path"):
                yield _Record(line_number, len(row), path, label, split)
            line_number = layout.header_line_count + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"line {line_number} of {table} is malformed ({error}): check its quotation marks"
        ) from error
