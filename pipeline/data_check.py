"""Loads and validates the data of runs, before anything is written or started."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from dcml.config import Config
from dcml.config.sections import DataConfig
from dcml.data import cache
from dcml.data.cache import CachedDataset
from dcml.data.cache_writer import ProgressCallback
from dcml.errors import InputError
from dcml.training.input_pins import InputPins
from dcml.training.inputs import load_inputs
from dcml.training.training_data import TrainingData
from pipeline.log import logger
from pipeline.progress import create_progress_bar


def select_distinct_inputs(configs: Iterable[Config]) -> list[Config]:
    """Return one of `configs` for each set of images or features that they train on."""
    configs_by_inputs = {
        (config.data, config.model.pretrained and (config.model, config.train.precision)): config
        for config in configs
    }
    return list(configs_by_inputs.values())


class CheckedData(NamedTuple):
    digests: list[str]
    pins: InputPins


def check_data(configs: Iterable[Config], pins: InputPins, quiet: bool) -> CheckedData:
    """Download, decode and embed the data as needed, and check that it suffices for `configs`.

    `pins` are those of the work being resumed. The result adds the revisions of pretrained backbones. `quiet`
    hides progress.
    """
    distinct_configs = {
        (config.data, config.noise, config.task, config.curriculum.mode, config.model): config
        for config in configs
    }.values()
    errors = []
    for data in dict.fromkeys(config.data for config in distinct_configs):
        try:
            cache.locate_files(data)
        except InputError as error:
            errors.append(str(error))
    if errors:
        raise InputError("\n".join(dict.fromkeys(errors)))
    datasets = {
        data: load_images(data, quiet) for data in dict.fromkeys(config.images for config in distinct_configs)
    }
    for config in distinct_configs:
        TrainingData(config, datasets[config.images])
    pins = pins.pin_revisions(distinct_configs)
    for config in select_distinct_inputs(distinct_configs):
        if config.model.is_frozen:
            load_inputs(config, pins, create_progress_callback(quiet))
        elif config.model.pretrained:
            _check_backbone(config, datasets[config.images], pins)
    return CheckedData(sorted(each.digest for each in datasets.values()), pins)


def _check_backbone(config: Config, dataset: CachedDataset, pins: InputPins) -> None:
    """Download a fine-tuned backbone, which workers then copy, and check that it takes the images."""
    from dcml.backbones.factory import create_backbone

    create_backbone(
        config.model, dataset.images.shape[3], dataset.image_size, pins.revisions[config.model.backbone]
    )


def load_images(data: DataConfig, quiet: bool) -> CachedDataset:
    """Return the cached data set of `data`, and log the messages about how its files were read."""
    images = cache.load_dataset(data, create_progress_callback(quiet))
    for message in images.notices:
        logger.warning(message)
    return images


def create_progress_callback(quiet: bool) -> ProgressCallback:
    """Return a callback that shows a progress bar while its items are iterated, unless `quiet`."""

    def wrap_items(items: Iterable[Any], count: int, description: str) -> Iterable[Any]:
        return create_progress_bar(count, description, 0, quiet, items)

    return wrap_items
