"""Atomic replacement of a local file."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(target_path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `target_path` to write, and rename it to `target_path` on success."""
    target_path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target_path.with_name(f".{target_path.name}.{uuid.uuid4().hex}")
    try:
        yield temporary_path
        temporary_path.replace(target_path)
    finally:
        if temporary_path.exists():  # on a read-only file system, `missing_ok` would still raise
            temporary_path.unlink()
