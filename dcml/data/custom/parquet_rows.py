"""The rows of a Parquet table, which names image files or embeds the images."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

import pyarrow as pa

from dcml.data import parquet
from dcml.data.custom.columns import Row, create_missing_columns_error, select_column
from dcml.data.custom.image_index import truncate_text
from dcml.errors import InputError


def read_parquet_rows(table: Path, root: Path, default_split: str = "") -> Iterator[Row]:
    """Yield the rows of `table` without reading any image. Ids of embedded images are relative to `root`."""
    schema = parquet.read_schema(table)
    class_names = parquet.read_class_names(table)
    image_column = parquet.find_image_column(schema)
    if image_column and table.parent == root and _has_image_files(table, schema):
        image_column = None
    columns = {role: _select_scalar_column(schema, role, table) for role in ("label", "split")}
    if not columns["label"] and ("fine_label" in schema.names or len(class_names) == 1):
        columns["label"] = "fine_label" if "fine_label" in schema.names else next(iter(class_names))
    if not image_column:
        columns["path"] = _select_scalar_column(schema, "path", table)
    elif "path" in getattr(schema.field(image_column).type, "names", ()):
        columns["path"] = f"{image_column}.path"
    if not columns["label"] or not (image_column or columns["path"]):
        raise create_missing_columns_error(table)

    selected = {role: name for role, name in columns.items() if name}
    names = class_names.get(selected["label"])
    is_literal = names is not None or "suggested_label" in schema.names  # an audit writes class names
    relative_path = table.relative_to(root)
    for index, values in enumerate(parquet.iterate_rows(table, list(selected.values()))):
        cells = {
            role: "" if value is None else str(value) for role, value in zip(selected, values, strict=True)
        }
        label = cells["label"] if is_literal else cells["label"].strip()
        if names is not None:  # an unlabeled row has the index -1
            label = names[int(label)] if label.isdecimal() and int(label) < len(names) else ""
        path = cells.get("path", "")
        split = cells.get("split", default_split).strip()
        if image_column:
            image_id = f"{relative_path.as_posix()}/{index:07}/{truncate_text(PureWindowsPath(path).name)}"
            yield Row(f"row {index + 1}", image_id.rstrip("/"), label, split, is_literal, (table, index))
        else:
            yield Row(f"row {index + 1}", path if is_literal else path.strip(), label, split, is_literal)


def _select_scalar_column(schema: pa.Schema, role: str, table: Path) -> str | None:
    fields = [
        field
        for field in schema
        if not (pa.types.is_nested(field.type) or parquet.is_binary_type(field.type))
    ]
    index = select_column([field.name for field in fields], role, table)
    if index is not None:
        return str(fields[index].name)
    if role != "path" and (index := select_column(schema.names, role, table)) is not None:
        raise InputError(
            f"the {role} column of {table} has type {schema.types[index]!s:.200}; expected text or numbers"
        )
    return None


def _has_image_files(table: Path, schema: pa.Schema) -> bool:
    """Return whether the first `path` cell is an existing file. Files take priority over embedded copies."""
    if "path" not in schema.names:
        return False
    (first_path,) = next(parquet.iterate_rows(table, ["path"]), [None])
    return isinstance(first_path, str) and os.path.isfile(table.parent / first_path)  # noqa: PTH113
