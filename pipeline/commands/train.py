"""`dcml train`: one run, in this process."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from dcml.errors import InputError
from dcml.location import Location
from pipeline.commands.arguments import Overrides, add_output_directory, add_overrides, add_plugins
from pipeline.commands.evaluate import format_test_result
from pipeline.inputs.documents import split_overrides
from pipeline.inputs.plugins import Plugins, register_plugins

if TYPE_CHECKING:
    from dcml.config import Config

HELP = "train one run, without Ray"


def train(
    config: "Config | Location | None" = None,
    overrides: Overrides = None,
    *,
    out: Location,
    quiet: bool = False,
    plugins: Plugins = (),
) -> dict[str, Any]:
    """Train and test one run in the directory `out`, or resume it. Return the content of its result.json.

    `config` is a Config or a YAML file, and `overrides` replaces its keys. `quiet` hides the progress bar.
    `plugins` are Python files to register.
    """
    from pipeline.inputs.runs import load_config

    register_plugins(plugins)
    return _train_run(load_config(config, overrides or {}), out, quiet)


def _train_run(config: "Config", out: Location, quiet: bool) -> dict[str, Any]:
    from dcml.storage import StorageDirectory
    from dcml.training import files
    from dcml.training.input_pins import read_pins
    from pipeline.data_check import check_data
    from pipeline.output_directory import lock_output_directory, resolve_output_directory
    from pipeline.progress import create_progress_bar

    directory = resolve_output_directory(out)
    if any((directory / name).exists() for name in (files.SWEEP, files.SPEC, files.SERIES)):
        raise InputError(f"{directory} belongs to a sweep. Choose another --out")
    check_data([config], read_pins(StorageDirectory(directory)), quiet)
    from dcml.hardware import Hardware
    from dcml.training.run import Run

    Hardware.from_config(config.train)  # rejects an unavailable device before `directory` exists
    with lock_output_directory(directory):
        run = Run(config, directory)
        finished_steps = config.count_steps_through(run.epoch)
        with create_progress_bar(config.train.steps, "Training", finished_steps, quiet) as bar:

            def show_progress(step_count: int) -> None:
                if run.metrics:
                    bar.set_postfix_str(f"validation {run.metrics[-1]['val_accuracy']:.3f}", refresh=False)
                bar.update(step_count - bar.n)

            return run.train(show_progress)


def add_arguments(parser: ArgumentParser) -> None:
    add_overrides(parser, "[CONFIG.yaml] key=value")
    add_output_directory(parser)
    add_plugins(parser)


def run_command(arguments: Namespace) -> None:
    values = list(arguments.overrides)
    has_config_file = values and ("=" not in values[0] or values[0].lower().endswith((".yaml", ".yml")))
    config_path = values.pop(0) if has_config_file else None
    result = train(config_path, split_overrides(values), out=arguments.out, plugins=arguments.plugins)
    print(f"Validation accuracy {result['val_accuracy']:.4f} ± {result['val_ci95']:.4f}")
    print(format_test_result(result))
    print(f"Estimated noise {result['estimated_noise']:.1%}. Results are in {arguments.out}")
