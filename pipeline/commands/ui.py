"""`dcml ui`: a sweep in the MLflow UI."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from dcml.location import Location

HELP = "open one or more sweeps in the MLflow UI, on loopback"
_DEFAULT_PORT = 5000


def ui(out: Location | Sequence[Location], port: int = _DEFAULT_PORT) -> None:
    """Serve the MLflow UI on the loopback `port` until interrupted. `out` is a sweep directory, or a list."""
    from pipeline.tracking.ui import serve_sweep, serve_sweeps

    directories = [out] if isinstance(out, str | os.PathLike) else list(out)
    if len(directories) == 1:
        serve_sweep(directories[0], port)
    else:
        serve_sweeps(directories, port)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "directories", nargs="+", metavar="DIR", help="a sweep directory, or several to compare"
    )
    parser.add_argument("--port", type=int, default=_DEFAULT_PORT, help="default %(default)s")


def run_command(arguments: Namespace) -> None:
    ui(arguments.directories, arguments.port)
