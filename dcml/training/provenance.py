"""The dcml version and the plug-in code that produce the results of a run or a sweep."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from dcml import __version__
from dcml.config import Config
from dcml.errors import InputError
from dcml.registry.fingerprints import compute_fingerprint
from dcml.storage import StorageDirectory

PROVENANCE = "provenance.json"


@cache
def compute_code_fingerprint(package_directory: Path = Path(__file__).parents[1]) -> str:
    """Return a hash of the Python files in `package_directory`, which is the `dcml` package by default."""
    paths = sorted(package_directory.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:8]


def compute_fingerprints(configs: Iterable[Config]) -> dict[str, str]:
    """Return the fingerprint of each plug-in that `configs` use and that is not built in, by `GROUP:NAME`."""
    used_plugins = dict.fromkeys(plugin for config in configs for plugin in config.list_plugins())
    return {
        f"{group.name}:{name}": fingerprint
        for group, name in used_plugins
        if (fingerprint := compute_fingerprint(group, name))
    }


def check_plugins_unchanged(directory: StorageDirectory, fingerprints: Mapping[str, str]) -> None:
    """Reject `fingerprints` that differ from the stored ones. Format 1 stored none, and is accepted."""
    if not fingerprints or not directory.has_file(PROVENANCE):
        return
    stored = directory.read_json(PROVENANCE)["plugins"]
    if changed := [name for name, value in fingerprints.items() if stored.get(name, value) != value]:
        raise InputError(
            f"the code of plug-in {', '.join(changed)} has changed since the job in {directory} started. "
            "Restore that code, or choose another --out"
        )


def write_provenance(directory: StorageDirectory, fingerprints: Mapping[str, str]) -> None:
    """Record the current version and `fingerprints`, unless `directory` already has a record."""
    if not directory.has_file(PROVENANCE):
        version = {"dcml_version": __version__, "code_fingerprint": compute_code_fingerprint()}
        directory.write_json(PROVENANCE, version | {"plugins": dict(fingerprints)})
