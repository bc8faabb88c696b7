"""`dcml predict`: classifies images among the classes of a support set."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from dcml.errors import InputError
from dcml.location import Location
from pipeline.commands.arguments import (
    add_plugins,
    add_run,
    add_support,
)
from pipeline.inputs.plugins import Plugins, register_plugins

if TYPE_CHECKING:
    import pyarrow as pa

    from dcml.data.decoding import Decoder
    from dcml.prediction import Classifier

HELP = "classify images from a few labeled ones"


def predict(
    run: Location,
    support: Location,
    images: Sequence[Location],
    *,
    out: Location | None = None,
    skip_unusable: bool = False,
    plugins: Plugins = (),
) -> "pa.Table":
    """Classify `images`, which are files or directories, among the classes of `support` with the model `run`.

    Return the columns `path`, `label` and `probability`, and write them to the CSV file `out` if it is given.
    `skip_unusable` logs and skips unreadable files. `plugins` are the Python files of the model's learner or
    backbone.
    """
    import pyarrow as pa

    from dcml.data.decoding import Decoder
    from dcml.storage import StorageDirectory
    from pipeline.generated_files import write_generated_file
    from pipeline.spreadsheets import as_csv

    locations = [images] if isinstance(images, str | os.PathLike) else images
    paths = [path for location in locations for path in _list_image_files(Path(location).expanduser())]
    output_path = None if out is None else Path(out).expanduser()
    if output_path:
        _check_output_file(output_path, Path(support).expanduser())
    register_plugins(plugins)
    classifier = load_classifier(run, support, skip_unusable)
    if skip_unusable:
        causes = _find_unusable(paths, Decoder(1, classifier.support.intensity_ranges))
        _log_skipped([f"{path}: {causes[path]}" for path in paths if path in causes])
        paths = [path for path in paths if path not in causes]
    predictions = classifier.predict(paths)
    table = pa.table(
        {
            "path": [os.fsencode(path).decode(errors="backslashreplace") for path in paths],
            "label": [prediction.label for prediction in predictions],
            "probability": [round(prediction.probability, 4) for prediction in predictions],
        }
    )
    if output_path:
        write_generated_file(StorageDirectory(output_path.parent), output_path.name, as_csv(table), [b""])
    return table


def load_classifier(run: Location, support: Location, skip_unusable: bool) -> "Classifier":
    """Return the classifier of `run` for `support`. `skip_unusable` drops unreadable support images."""
    from dcml.data.decoding import Decoder
    from dcml.training.run_path import resolve_run_path

    run = resolve_run_path(run)  # before torch is imported
    from dcml.prediction.classifier import Classifier, list_support

    if not skip_unusable:
        return Classifier(run, support)
    images_by_label, unusable = list_support(Path(support).expanduser())
    for label, class_images in images_by_label.items():
        causes = _find_unusable(class_images, Decoder(1, {}))
        for image, cause in causes.items():
            name = image if isinstance(image, Path) else f"an image of {label}"
            unusable.append(f"{name}: {cause}")
        images_by_label[label] = [image for image in class_images if image not in causes]
    _log_skipped(unusable)
    return Classifier(run, images_by_label)


def _find_unusable(images: Sequence[Path | bytes], decoder: "Decoder") -> dict[Path | bytes, str]:
    """Return the cause for each image that cannot be decoded."""
    results = zip(images, decoder.decode(images), strict=True)
    return {image: result for image, result in results if isinstance(result, str)}


def _log_skipped(unusable: list[str]) -> None:
    from dcml.data.decoding import describe_skipped
    from pipeline.log import logger

    if unusable:
        logger.warning(describe_skipped(unusable))


def _list_image_files(path: Path) -> list[Path]:
    from dcml.data.custom.directories import list_files
    from dcml.data.decoding import is_image_name

    if not path.is_dir():
        return [path]
    if image_paths := [path.joinpath(*parts) for parts in list_files(path) if is_image_name(parts[-1])]:
        return image_paths
    raise InputError(f"{path} contains no image")


def _check_output_file(path: Path, support: Path) -> None:
    """Raise InputError unless `path` is new, empty, or has predictions that are not edited or an input."""
    from dcml.storage import StorageDirectory
    from pipeline.generated_files import check_file_unedited

    if path.suffix.lower() != ".csv" or path.is_dir():
        raise InputError(f"--out must name a .csv file; got {path}")
    if path.exists() and support.exists() and path.samefile(support):
        raise InputError(f"--out would overwrite the support table {path}. Choose another --out")
    check_file_unedited(StorageDirectory(path.parent), path.name, [b""])


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files, or directories of them")
    parser.add_argument("--out", metavar="FILE.csv", help="by default the predictions are printed")
    add_support(parser)
    add_plugins(parser)


def run_command(arguments: Namespace) -> None:
    if "data.unusable=skip" in arguments.images:
        raise InputError("predict takes no config keys: use --skip-unusable")
    table = predict(
        arguments.run,
        arguments.support,
        arguments.images,
        out=arguments.out,
        skip_unusable=arguments.skip_unusable,
        plugins=arguments.plugins,
    )
    if arguments.out:
        print(f"Wrote {len(table):,} predictions to {arguments.out}")
    else:
        for row in table.to_pylist():
            print(f"{row['path']}\t{row['label']}\t{row['probability']:.4f}")
