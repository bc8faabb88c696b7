"""The `dcml` command. Exit status: 0 on success, 2 for bad input, 1 for any other failure."""

import argparse
import atexit
import gc
import signal
from collections.abc import Sequence
from typing import NoReturn

from dcml.errors import InputError, RunError
from pipeline.commands import (
    audit,
    bounds,
    compare,
    demo,
    evaluate,
    export,
    keys,
    predict,
    report,
    reproduce,
    status,
    sweep,
    train,
    ui,
)

_GC_THRESHOLD = 50_000  # allocations; at the default, collections take a quarter of the time of imports
_COMMANDS = {
    "demo": demo,
    "train": train,
    "sweep": sweep,
    "reproduce": reproduce,
    "audit": audit,
    "predict": predict,
    "export": export,
    "eval": evaluate,
    "report": report,
    "status": status,
    "compare": compare,
    "ui": ui,
    "bounds": bounds,
    "keys": keys,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(
        prog="dcml", description="Few-shot learning from noisy labels, and sweeps of its thresholds."
    )
    subparsers = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)
    for name, command in _COMMANDS.items():
        command.add_arguments(subparsers.add_parser(name, help=command.HELP, description=command.HELP))
    arguments, remainder = parser.parse_known_args(argv)
    variadic_values = getattr(arguments, "overrides", getattr(arguments, "images", None))
    for value in remainder:  # overrides and images may also follow the options
        if variadic_values is None or value.startswith("-"):
            parser.error(f"unknown argument {value}")
        variadic_values.append(value)
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to the process's arguments, and return the exit status."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that child processes are stopped too
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes seconds
    gc.set_threshold(_GC_THRESHOLD)
    try:
        arguments = _parse_arguments(argv)
        from pipeline.log import log_to_console  # after `--help`, which needs no `logging`

        with log_to_console():
            _COMMANDS[arguments.command].run_command(arguments)
    except (InputError, RunError, OSError) as error:
        _log_error(str(error))
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        _log_error("interrupted; repeat the command to resume")
        return 1
    return 0


def _log_error(message: str) -> None:
    from pipeline.log import log_to_console, logger

    with log_to_console():
        logger.error("%s", message)
