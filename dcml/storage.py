"""A local or object-store directory, with atomic writes and versioned JSON and Parquet files."""

import itertools
import json
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from dcml.atomic_files import replace_atomically
from dcml.errors import CorruptFileError, InputError
from dcml.location import Location
from dcml.redaction import redact_credentials

FORMAT_VERSION = 2

MAX_CONCURRENT_READS = 16  # object-store reads are bound by latency
_MAX_READ_ATTEMPTS = 20
_Decoded = TypeVar("_Decoded")


@lru_cache
def _open_filesystem(uri: str) -> tuple[fs.FileSystem, str]:
    """Return the file system and the path of `uri`. It is cached because opening S3 takes a request."""
    if uri.startswith("s3://"):
        separator = "&" if "?" in uri else "?"
        uri += f"{separator}allow_delayed_open=true"  # a small object then takes 1 request instead of 3
    return fs.FileSystem.from_uri(uri)


def _decode_table(content: bytes) -> pa.Table:
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read()
    except OSError as error:  # Arrow's error for a corrupt page, although no I/O happens here
        raise ValueError(str(error).strip()) from error


class StorageDirectory:
    """The directory at `location`, a path or a URI. Each `name` is relative to it.

    `str()` redacts credentials, and `location` keeps them.
    """

    def __init__(self, location: Location) -> None:
        self.location = os.fspath(location)
        if "://" in self.location:
            self._filesystem, self._path = _open_filesystem(self.location)
        else:
            self.location = str(Path(location).expanduser().absolute())
            self._path = self.location
            self._filesystem = fs.LocalFileSystem()

    def __str__(self) -> str:
        return redact_credentials(self.location)

    __repr__ = __str__

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return StorageDirectory, (self.location,)

    def __truediv__(self, name: str) -> "StorageDirectory":
        child = object.__new__(StorageDirectory)
        base, separator, query = (
            self.location.partition("?") if "://" in self.location else (self.location, "", "")
        )
        child.location = f"{base.rstrip('/')}/{name}{separator}{query}"
        child._filesystem = self._filesystem
        child._path = self._join_path(name)
        return child

    def _join_path(self, name: str) -> str:
        return f"{self._path.rstrip('/')}/{name}"

    def has_file(self, name: str) -> bool:
        """Return whether a file or a directory exists at `name`."""
        return bool(self._filesystem.get_file_info(self._join_path(name)).type != fs.FileType.NotFound)

    def list_entries(self) -> list[str]:
        """Return the sorted names of the entries that are not hidden. A missing directory has none."""
        entries = self._filesystem.get_file_info(fs.FileSelector(self._path, allow_not_found=True))
        return sorted(entry.base_name for entry in entries if not entry.base_name.startswith("."))

    def remove_directory(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_dir(self._join_path(name))

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_file(self._join_path(name))

    def move(self, name: str, new_name: str) -> None:
        self._filesystem.move(self._join_path(name), self._join_path(new_name))

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`. Raise OSError if it cannot be read."""

        def check_size(content: bytes) -> bytes:
            if (
                not self._is_local
                and len(content) != self._filesystem.get_file_info(self._join_path(name)).size
            ):
                raise ValueError("it was rewritten during every read")
            return content

        try:
            return self._read_decoded(name, check_size)
        except ValueError as error:
            raise OSError(f"could not read {self / name}: {error}") from error

    @property
    def _is_local(self) -> bool:
        return isinstance(self._filesystem, fs.LocalFileSystem)

    def _read_decoded(self, name: str, decode: Callable[[bytes], _Decoded]) -> _Decoded:
        """Read an object again for as long as `decode` raises ValueError, up to _MAX_READ_ATTEMPTS times.

        Arrow sends HEAD, then a GET for that many bytes. If the object grows in between, it is truncated.
        """

        def read_once() -> _Decoded:
            with self._filesystem.open_input_file(self._join_path(name)) as file:
                return decode(bytes(file.read()))

        for _ in range(0 if self._is_local else _MAX_READ_ATTEMPTS - 1):
            with suppress(ValueError):
                return read_once()
        return read_once()

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Write `content` to the file `name` atomically, and create its parent directories."""
        try:
            if self._is_local:
                self._write_file(name, content)
            else:
                # In the main thread, Ctrl-C would close the stream and commit a partial object.
                with ThreadPoolExecutor(1) as executor:
                    executor.submit(self._write_object, name, content).result()
        except OSError as error:
            raise OSError(f"could not write {self / name}: {error.strerror or error}") from error

    def _write_object(self, name: str, content: bytes | memoryview) -> None:
        with self._filesystem.open_output_stream(self._join_path(name)) as stream:
            stream.write(content)

    def _write_file(self, name: str, content: bytes | memoryview) -> None:
        with replace_atomically(Path(self._join_path(name))) as path, path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the JSON object in the file `name`, after checking and removing its `format_version`."""
        try:
            content = self._read_decoded(name, json.loads)
        except ValueError as error:
            raise CorruptFileError(f"{self / name} is corrupt: {error}") from error
        self.check_version(name, content.pop("format_version", None) if isinstance(content, dict) else None)
        return dict(content)

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write(name, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2).encode() + b"\n")

    def read_table(self, name: str) -> pa.Table:
        """Return the Parquet table in the file `name`, after checking its `format_version`."""
        try:
            table = self._read_decoded(name, _decode_table)
        except ValueError as error:
            raise CorruptFileError(f"{self / name} is corrupt: {error}") from error
        self.check_version(name, int((table.schema.metadata or {}).get(b"format_version", 0)))
        return table

    def write_table(self, name: str, table: pa.Table) -> None:
        self.write_tables(name, [table])

    def write_tables(self, name: str, tables: Iterable[pa.Table]) -> None:
        """Concatenate `tables`, at least one, into the Parquet file `name`, encoding one at a time."""
        sink = pa.BufferOutputStream()
        remaining_tables = iter(tables)
        first_table = next(remaining_tables)
        schema = first_table.schema.with_metadata({"format_version": str(FORMAT_VERSION)})
        with pq.ParquetWriter(sink, schema) as writer:
            for table in itertools.chain([first_table], remaining_tables):
                writer.write_table(table)
        self.write(name, memoryview(sink.getvalue()))

    def check_version(self, name: str, version: int | None) -> None:
        """Raise InputError if `version`, that of the file `name`, is missing or above FORMAT_VERSION."""
        if not version:
            raise InputError(f"{self / name} was not written by dcml")
        if version > FORMAT_VERSION:
            raise InputError(f"{self / name} has format {version}, from a newer dcml: upgrade to open it")
