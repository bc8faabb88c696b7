"""`dcml sweep`: a search for each noise ratio, on Ray."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from dcml.location import Location
from pipeline.commands.arguments import (
    Overrides,
    add_address,
    add_output_directory,
    add_overrides,
    add_plugins,
)
from pipeline.inputs.documents import split_overrides
from pipeline.inputs.plugins import Plugins, register_plugins

if TYPE_CHECKING:
    from pipeline.store.summary import Summary

HELP = "search a space for each noise ratio"


def sweep(
    space: Location = "dcml",
    overrides: Overrides = None,
    *,
    out: Location,
    address: str | None = None,
    quiet: bool = False,
    plugins: Plugins = (),
) -> "Summary":
    """Run a sweep in the directory `out`, or resume it.

    `space` is a YAML file, or the name of a built-in space, a learner or a policy. `overrides` replaces its
    keys. `address` is a Ray cluster to join. `quiet` hides progress. `plugins` are Python files to register,
    which are also sent to the workers.
    """
    from pipeline.inputs.sweeps import load_space

    register_plugins(plugins)
    definition, resources = load_space(space, overrides or {})
    from pipeline.sweeps.runner import run_sweeps

    return run_sweeps({"": definition}, resources, out, address, quiet)[""]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "space",
        metavar="SPACE",
        help="dcml, recipe, policies, the name of a learner or a policy, or a YAML file",
    )
    add_overrides(parser)
    add_output_directory(parser)
    add_address(parser)
    add_plugins(parser)


def run_command(arguments: Namespace) -> None:
    summary = sweep(
        arguments.space,
        split_overrides(arguments.overrides),
        out=arguments.out,
        address=arguments.address,
        plugins=arguments.plugins,
    )
    print(summary)
