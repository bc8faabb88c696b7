"""The check that runs on each node before a sweep's trials."""

import uuid
from collections.abc import Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from dcml import registry
from dcml.config import Config
from dcml.errors import InputError
from dcml.redaction import redact_credentials
from dcml.storage import StorageDirectory
from dcml.training.input_pins import InputPins
from dcml.training.inputs import load_inputs
from dcml.training.provenance import compute_code_fingerprint
from trainables.plugins import register_sources
from trainables.transfer import DriverFiles

_LIBRARIES = ("torch", "torchvision", "numpy", "pyarrow", "pillow")  # Ray checks itself and Python


class StorageMarker(NamedTuple):
    """A file that contains `token`, to distinguish the driver's `directory` from a node-local one."""

    directory: StorageDirectory
    file_name: str
    token: str


class NodeRequirements(NamedTuple):
    """What a node must have to run the trials."""

    versions: dict[str, str]  # the driver's `get_versions()`
    configs: list[Config]  # whose data is copied and decoded
    digests: list[str]  # of the driver's data
    pins: InputPins
    storage: StorageMarker | None
    gpu: bool
    driver_files: DriverFiles | None = None
    plugin_sources: Mapping[str, bytes] = {}  # of the plug-in files, by name


def get_versions() -> dict[str, str]:
    """Return the version of each library and plug-in package, without a build label such as +cpu.

    The version of dcml is a hash of its code.
    """
    versions = {"dcml": compute_code_fingerprint() + compute_code_fingerprint(Path(__file__).parent)}
    plugin_packages = [
        entry_point.dist.name
        for group in registry.GROUPS
        for entry_point in registry.find_entry_points(group).values()
    ]
    for name in (*_LIBRARIES, *plugin_packages):
        versions[name] = metadata.version(name).partition("+")[0]
    return versions


def check_node(requirements: NodeRequirements) -> list[str]:
    """Return a message for each of `requirements` that this node does not meet."""
    errors = list(_check_versions(requirements.versions))
    try:
        register_sources(requirements.plugin_sources)
    except InputError as error:
        errors.append(str(error))
    else:  # a plug-in may define the data set
        errors += _check_data(requirements)
    if requirements.storage:
        errors += _check_storage(requirements.storage)
    if requirements.gpu:
        errors += _check_gpus()
    return [redact_credentials(error) for error in errors]


def _check_versions(expected_versions: Mapping[str, str]) -> Iterator[str]:
    versions = get_versions()
    for name, expected in expected_versions.items():
        if versions.get(name) != expected:
            yield f"its {name} is {versions.get(name, 'missing')}, and the driver's is {expected}"


def _check_data(requirements: NodeRequirements) -> Iterator[str]:
    for config in requirements.configs:
        try:
            if requirements.driver_files:
                requirements.driver_files.copy_missing()
            if load_inputs(config, requirements.pins).digest not in requirements.digests:
                yield f"its copy of {config.data.name} differs from the driver's"
        except (InputError, OSError) as error:
            yield str(error)


def _check_storage(marker: StorageMarker) -> Iterator[str]:
    directory = marker.directory
    try:
        if directory.has_file(marker.file_name) and marker.token.encode() in directory.read(marker.file_name):
            temporary_name = f".probe-{uuid.uuid4().hex}"
            directory.write(temporary_name, b"")
            directory.remove(temporary_name)
        else:
            yield f"does not share {directory} with the driver: sweep.storage must be S3 or a common mount"
    except OSError as error:
        yield f"cannot use {directory}: {error}"


def _check_gpus() -> Iterator[str]:
    import torch

    from dcml.hardware import find_gpu_error

    for index in range(max(1, torch.cuda.device_count())):
        if gpu_error := find_gpu_error(index):
            yield (
                f"declares a GPU that PyTorch cannot use ({gpu_error}): "
                "check its driver and the PyTorch build, or set train.device=cpu"
            )
