"""`dcml compare`: the methods of several sweeps, pair by pair."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from dcml.errors import InputError
from dcml.location import Location
from pipeline.commands.arguments import add_output_directory

if TYPE_CHECKING:
    import pyarrow as pa

HELP = "compare the methods of several sweeps on their common test episodes"
_MARKER = "comparison.json"  # names the compared directories


class Compared(NamedTuple):
    """`table` is the content of comparisons.parquet in `directory`, and `text` is its printed form."""

    table: "pa.Table"
    text: str
    directory: Path

    def __str__(self) -> str:
        return f"{self.text}\n\nWrote comparisons.parquet and report.html in {self.directory}"


def compare(directories: Sequence[Location], *, out: Location) -> Compared:
    """Compare the sweeps or reproductions in `directories`, and write the table and a report in `out`.

    Raise InputError if one of them has other test episodes, noise ratios or evaluation seeds than the first.
    """
    from dcml.storage import StorageDirectory
    from pipeline.output_directory import REPORT, lock_output_directory, resolve_output_directory
    from pipeline.store import comparisons
    from pipeline.store.collection import SweepCollection
    from pipeline.store.summary import format_table

    directory = resolve_output_directory(out)
    storage = StorageDirectory(directory)
    if not storage.has_file(_MARKER) and (
        name := next(filter(storage.has_file, (comparisons.COMPARISONS, REPORT, "sweep.json")), None)
    ):
        raise InputError(f"{directory} already holds {name} from other work. Choose another --out")
    collection = SweepCollection(directories)
    from pipeline.reports.methods import render_comparison_report

    table = comparisons.build_comparisons_table(collection.methods)
    with lock_output_directory(directory):
        storage.write_json(_MARKER, {"sweeps": list(collection.names)})
        storage.write_table(comparisons.COMPARISONS, table)
        storage.write(REPORT, render_comparison_report(collection))
    pairs = comparisons.compare_methods([method for method in collection.methods if not method.reference])
    return Compared(table, format_table(comparisons.build_comparison_cells(pairs)), directory)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("directories", nargs="+", metavar="DIR", help="two or more sweep directories")
    add_output_directory(parser, "the directory for comparisons.parquet and report.html")


def run_command(arguments: Namespace) -> None:
    print(compare(arguments.directories, out=arguments.out))
