"""Starting or joining Ray."""

import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from pathlib import Path

from dcml.cpus import count_usable_cpus
from dcml.errors import InputError
from pipeline.environment import set_environment
from trainables.resources import Resources

_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # a sweep resumes from its own records, never from Tune's pickles
    "RAY_CHDIR_TO_TRIAL_DIR": "0",  # DCML_DATA and DCML_CACHE may be relative
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it prints a stack dump on SIGTERM
}
_LOCAL_RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # no look-up of the LAN address
    # Tune's actors have a runtime environment, so they cannot use workers that are started in advance.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
_WATCHDOG = """
import contextlib, os, sys
sys.stdin.read()
for pid in sys.argv[1:]:
    with contextlib.suppress(OSError):
        os.kill(int(pid), 9)
"""
_JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_OBJECT_STORE_BYTES = 100 << 20  # only small reports pass through it
_MAX_TEMP_PATH_BYTES = 32  # Ray appends up to 70 bytes for a Unix socket, whose path may have 103 on macOS


def resolve_address(address: str | None) -> str | None:
    """Return `address`, or else that of the enclosing Ray job. Outside a job, RAY_ADDRESS is ignored."""
    if address and "://" in address:
        raise InputError(
            f"--address takes auto or HOST:PORT. To reach {address}, submit the sweep as a Ray job"
        )
    return address or (os.environ["RAY_ADDRESS"] if _JOB_VARIABLE in os.environ else None)


def check_local_resources(resources: Resources, device: str) -> None:
    """Raise InputError, before Ray starts, if this machine cannot provide `resources` on `device`."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return
    gpu_count = len(_list_usable_gpus()) if resources.requires_gpu(device) else 0
    resources.compute_request([{"CPU": count_usable_cpus(), "GPU": gpu_count}], device)


def _list_usable_gpus() -> list[str]:
    """Return the GPUs that PyTorch can use, as entries of CUDA_VISIBLE_DEVICES."""
    import torch

    from dcml.hardware import find_gpu_error

    indices = [index for index in range(torch.cuda.device_count()) if not find_gpu_error(index)]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[index] if visible else str(index) for index in indices]


def _select_local_gpus(resources: Resources, device: str) -> list[str]:
    """Return the GPUs for a local Ray. Importing torch is slow, so `auto` first asks Ray for any GPU."""
    from ray._private.accelerators import get_accelerator_manager_for_resource

    if resources.requires_gpu(device):
        return _list_usable_gpus()
    if device == "cpu" or resources.gpus == 0:
        return []
    detected_count = get_accelerator_manager_for_resource("GPU").get_current_node_num_accelerators()
    return _list_usable_gpus() if detected_count else []


def _require_listener(address: str) -> None:
    """Raise InputError if nothing listens at `address`, which Ray itself would retry for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise InputError(
            f"no Ray is listening at {address}, which must be auto or HOST:PORT ({error})"
        ) from error


@contextmanager
def _preserve_sigterm_handler() -> Iterator[None]:
    """Undo the SIGTERM handler that `ray.init` or `ray.shutdown` installs, and forward what it caught."""
    handler = signal.getsignal(signal.SIGTERM)
    if handler is None or threading.current_thread() is not threading.main_thread():
        yield  # Python cannot reinstall the handler
        return
    try:
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, handler)
    except SystemExit as exit_request:  # Ray's handler calls sys.exit(SIGTERM)
        if exit_request.code == signal.SIGTERM:
            signal.raise_signal(signal.SIGTERM)
        raise


@contextmanager
def _shorten_temp_directory() -> Iterator[str]:
    """Yield a path to Ray's temporary directory that is short enough for Unix sockets: a link, if needed."""
    from ray._common.utils import get_default_ray_temp_dir

    directory = Path(get_default_ray_temp_dir()).absolute()
    if len(os.fsencode(directory)) <= _MAX_TEMP_PATH_BYTES or os.name != "posix":
        yield str(directory)
        return
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="dcml-", dir="/tmp") as link_directory:
        link = Path(link_directory, "ray")
        link.symlink_to(directory)
        yield str(link)


@contextmanager
def _start_local_ray(gpu_ids: list[str], **options: object) -> Iterator[None]:
    """Start Ray on `gpu_ids`, with a watchdog for its agents, which outlive a killed driver by a minute."""
    import psutil
    import ray

    existing_children = set(psutil.Process().children(recursive=True))
    # Ray adds 15 to its workers' niceness by default.
    variables = {"RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0")}  # noqa: SIM112
    if gpu_ids:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(gpu_ids)
    with set_environment(variables), _preserve_sigterm_handler():
        ray.init(
            "local",  # a bare init would join RAY_ADDRESS, or a Ray left running
            num_cpus=count_usable_cpus(),
            num_gpus=len(gpu_ids),
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            **options,
        )
    agents = []
    for process in set(psutil.Process().children(recursive=True)) - existing_children:
        with suppress(psutil.Error):
            if "agent" in " ".join(process.cmdline()[:3]).lower():
                agents.append(str(process.pid))
    command = [sys.executable, "-IS", "-c", _WATCHDOG, *agents]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()


@contextmanager
def connect_to_ray(address: str | None, resources: Resources, device: str) -> Iterator[bool]:
    """Join Ray at `address`, or start it for `resources` and `device`. Yield whether it was already running.

    A Ray that the caller initialized is used, and left running. Standard output goes to standard error
    meanwhile, because Ray prints a message there when a worker dies.
    """
    variables = _RAY_ENVIRONMENT | ({} if address else _LOCAL_RAY_ENVIRONMENT)
    with set_environment(variables), redirect_stdout(sys.stderr), ExitStack() as stack:
        import ray

        is_owned = not ray.is_initialized()
        logging_options = {"logging_level": logging.CRITICAL, "log_to_driver": False}
        if is_owned and address:
            _require_listener(address)
            try:
                with _preserve_sigterm_handler():
                    ray.init(address, **logging_options)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"could not join Ray at {address}: {error}") from error
        elif is_owned:
            temp_directory = stack.enter_context(_shorten_temp_directory())
            gpu_ids = _select_local_gpus(resources, device)
            stack.enter_context(_start_local_ray(gpu_ids, _temp_dir=temp_directory, **logging_options))
        try:
            yield bool(address) or not is_owned
        finally:
            if is_owned:
                with _preserve_sigterm_handler():
                    ray.shutdown()
