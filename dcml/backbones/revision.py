"""The identity of a pretrained model's weights. Only a timm name with no tag imports torch."""

import hashlib
import os
from functools import cache
from pathlib import Path

from dcml.errors import InputError

_MAX_REASON_LENGTH = 300
_MAX_TIMEOUT_SECONDS = 2_000_000  # opening a connection needs the milliseconds to fit in 31 bits
_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin")


def configure_hub_client() -> None:
    """Disable telemetry before huggingface_hub is imported, and cap a timeout that would overflow."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def resolve_revision(name: str, pinned_revision: str | None) -> str:
    """Return the hub commit of the model `name`, or a digest of its files if `name` is a directory.

    The hub serves `pinned_revision` again. A directory that no longer has it is rejected.
    """
    configure_hub_client()
    if not Path(name).is_dir():
        return pinned_revision or _get_main_commit(resolve_repository(name))
    paths = sorted(path for path in Path(name).iterdir() if path.suffix in _MODEL_FILE_SUFFIXES)
    revision = hashlib.sha256(
        b"".join(_hash_file(path, path.stat().st_ctime_ns) for path in paths)
    ).hexdigest()
    if pinned_revision not in (None, revision):
        raise InputError(f"the pretrained model in {name} has changed since training: restore its files")
    return revision


def resolve_repository(name: str) -> str:
    """Return the repository or directory of `name`. `timm/NAME` with no tag gets timm's default tag."""
    owner, _, model_name = name.partition("/")
    if owner != "timm" or "." in model_name or Path(name).is_dir():
        return name
    from timm.models import get_pretrained_cfg

    repository = getattr(get_pretrained_cfg(model_name), "hf_hub_id", None)
    if not repository:
        raise InputError(f"model.backbone={name}: timm has no pretrained weights for a model {model_name!r}")
    return str(repository)


def create_loading_error(name: str, error: Exception) -> InputError:
    """Describe `error` and its root cause, for which transformers often substitutes a generic message."""
    reason = _shorten_message(error)
    cause: BaseException = error
    while previous := cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__):
        cause = previous
    if _shorten_message(cause) not in reason:
        reason = f"{type(cause).__name__}: {_shorten_message(cause)}; {reason}"
    return InputError(
        f"could not load the image model {name} ({reason}). model.backbone=conv4 needs no download"
    )


def _shorten_message(error: BaseException) -> str:
    return " ".join(str(error).split())[:_MAX_REASON_LENGTH]


def _get_main_commit(name: str) -> str:
    """Return the commit of the main branch as this machine last downloaded it."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached_path = try_to_load_from_cache(name, "config.json")
        path = cached_path if isinstance(cached_path, str) else hf_hub_download(name, "config.json")
    except (OSError, ValueError) as error:
        raise create_loading_error(name, error) from error
    return Path(path).parent.name  # snapshots/COMMIT/config.json


@cache
def _hash_file(path: Path, change_time: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
