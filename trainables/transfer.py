"""Copies the driver's data and model files to workers, so that only the driver downloads them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import ray
from filelock import FileLock
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from dcml.atomic_files import replace_atomically
from dcml.backbones.revision import resolve_repository
from dcml.config import Config
from dcml.config.sections import CUSTOM, DataConfig
from dcml.data import cache

_CHUNK_BYTES = 8 << 20


@dataclass(frozen=True)
class _SharedFile:
    data: DataConfig | None  # None for a file in the Hugging Face cache
    relative_path: Path  # under `_get_root(data)`, which may differ between nodes
    driver_path: Path
    byte_count: int


@dataclass(frozen=True)
class DriverFiles:
    """Files on the driver's node. Workers read them through Ray tasks that run on that node."""

    node_id: str
    files: Sequence[_SharedFile]

    @classmethod
    def from_configs(cls, configs: Sequence[Config]) -> Self:
        """List the files that `configs` read, except `data.path` and local models. Call it on the driver."""
        files = []
        for data in dict.fromkeys(config.data for config in configs if config.data.name != CUSTOM):
            files += _describe_files(data, cache.locate_files(data))
        for model in dict.fromkeys(config.model.backbone for config in configs if config.model.pretrained):
            repository = _get_root(None) / f"models--{resolve_repository(model).replace('/', '--')}"
            for directory in ("snapshots", ".no_exist", "refs"):  # snapshots link to `blobs`
                files += _describe_files(None, (repository / directory).rglob("*"))
        return cls(ray.get_runtime_context().get_node_id(), files)

    def copy_missing(self) -> None:
        """Copy each file that this node lacks, once for all its processes. Existing files are kept."""
        roots = {data: _get_root(data) for data in {file.data for file in self.files}}
        for file in self.files:
            destination = roots[file.data] / file.relative_path
            if destination.exists():
                continue
            try:
                with FileLock(cache.get_cache_directory() / ".transfer.lock"):
                    if not destination.exists():
                        self._copy_file(file, destination)
            except (OSError, RayError) as error:
                cause = str(error).strip().splitlines()[-1]
                raise OSError(f"could not copy {destination} from the driver: {cause}") from error

    def _copy_file(self, file: _SharedFile, destination: Path) -> None:
        on_driver = NodeAffinitySchedulingStrategy(self.node_id, soft=False)
        read_chunk = _read_chunk.options(scheduling_strategy=on_driver)
        with replace_atomically(destination) as path, path.open("wb") as output:
            for offset in range(0, file.byte_count, _CHUNK_BYTES):
                output.write(ray.get(read_chunk.remote(file.driver_path, offset)))


@ray.remote(num_cpus=0)
def _read_chunk(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)


def _get_root(data: DataConfig | None) -> Path:
    if data:
        return cache.get_data_root(data)
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).absolute()


def _describe_files(data: DataConfig | None, paths: Iterable[Path]) -> list[_SharedFile]:
    root = _get_root(data)
    return [
        _SharedFile(data, path.relative_to(root), path, path.stat().st_size)
        for path in paths
        if path.is_file() and path.is_relative_to(root)
    ]
