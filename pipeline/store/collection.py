"""Several sweep directories that are compared with each other."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dcml.errors import InputError
from dcml.location import Location
from pipeline.output_directory import resolve_output_directory
from pipeline.store.comparisons import Method, find_incomparability, list_methods
from pipeline.store.records import SweepStore, list_series
from pipeline.store.rows import list_rows


class SweepCollection:
    """The sweeps in `directories`. `stores` has them by name, and `methods` are named SWEEP/METHOD.

    Raise InputError unless each directory has a method that can be paired with one of the first directory.
    """

    def __init__(self, directories: Sequence[Location]) -> None:
        if isinstance(directories, str | os.PathLike) or len(directories) < 2:
            raise InputError("a comparison needs a list of at least two sweep directories")
        paths = [resolve_output_directory(directory).resolve() for directory in directories]
        if len(set(paths)) < len(paths):
            raise InputError(f"{max(paths, key=paths.count)} is given twice")
        self.names = _create_distinct_names(paths)
        self.stores: dict[str, SweepStore] = {}
        methods_by_directory = [self._open_directory(*each) for each in zip(self.names, paths, strict=True)]
        for name, methods in zip(self.names[1:], methods_by_directory[1:], strict=True):
            causes = (find_incomparability(a, b) for a in methods_by_directory[0] for b in methods)
            if (first_cause := next(causes)) and all(causes):
                raise InputError(f"{self.names[0]} and {name} cannot be compared: {first_cause}")
        self.methods = [method for methods in methods_by_directory for method in methods]

    def _open_directory(self, name: str, path: Path) -> list[Method]:
        methods = []
        for series in list_series(path) or [""]:
            store_name = f"{name}/{series}" if series else name
            store = self.stores[store_name] = SweepStore.from_directory(path, series)
            for method in list_methods(store, list_rows(store)):
                methods.append(replace(method, name=f"{store_name}/{method.name}"))
        if not methods:
            raise InputError(f"{path} has no tested run yet: finish its sweep, with sweep.seeds above 0")
        return methods


def _create_distinct_names(paths: list[Path]) -> list[str]:
    names = [path.name for path in paths]
    if len(set(names)) == len(names):
        return names
    common_parent = os.path.commonpath([path.parent for path in paths])
    return [path.relative_to(common_parent).as_posix() for path in paths]
