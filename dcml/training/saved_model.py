"""Loading of a trained model, and its evaluation under changed config keys."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dcml import registry
from dcml.backbones.pretrained import ARCHITECTURE_FILE
from dcml.config import Config
from dcml.config.sections import CUSTOM
from dcml.data import cache
from dcml.data.cache import Split
from dcml.data.custom.image_index import format_names
from dcml.errors import InputError
from dcml.hardware import Hardware
from dcml.learners.model import Model
from dcml.location import Location
from dcml.schema import flatten_dict
from dcml.storage import StorageDirectory
from dcml.training import checkpoint, files
from dcml.training.evaluation import evaluate
from dcml.training.input_pins import InputPins, check_data_unchanged
from dcml.training.inputs import load_inputs
from dcml.training.run_path import resolve_run_path
from dcml.training.training_classes import (
    TrainingClasses,
    exclude_classes,
    find_training_classes,
    record_training_classes,
)
from dcml.training.training_data import require_tasks

BACKBONE_DIRECTORY = "backbone"  # in an export: the architecture of a fine-tuned backbone
_logger = logging.getLogger(__name__)
_CHANGEABLE_KEYS = (
    *("eval.episodes", "eval.support_noise", "task.ways", "task.shots", "task.queries"),
    *("data.name", "data.root", "data.path", "data.unusable"),
    *("train.threads", "train.device", "train.precision"),
)


@dataclass(frozen=True)
class SavedModel:
    config: Config  # as in training, with the image size resolved and train.device=auto
    state: dict[str, Any]
    directory: StorageDirectory

    @classmethod
    def open(cls, run: Location) -> "SavedModel":
        """Open a run directory, its checkpoint file, or a sweep directory for its best trial."""
        run = resolve_run_path(run)
        if Path(run).is_file():
            directory = StorageDirectory(Path(run).parent)
            name = Path(run).name
        else:
            directory = StorageDirectory(run)
            name = files.CHECKPOINT
        if not directory.has_file(name):
            raise InputError(f"{name} not found in {directory}; expected a run or sweep directory")
        state = checkpoint.load_checkpoint(directory, name)
        overrides = {"data.image_size": state["image_side"], "train.device": "auto"}
        return cls(Config.from_stored(flatten_dict(state["config"]) | overrides), state, directory)

    @property
    def pins(self) -> InputPins:
        return InputPins.from_stored(self.state)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return tuple(self.state["model"]["image_shape"])

    def load_model(self, changes: Mapping[str, Any]) -> Model:
        """Return the model under the config keys in `changes`."""
        way_count = changes.get("task.ways", self.config.task.ways)
        overrides = self.config.learner.options.get_evaluation_overrides(self.config, way_count)
        if self.config.model.finetune == "on":
            architecture_path = Path(self.directory.location, BACKBONE_DIRECTORY)
            if (architecture_path / ARCHITECTURE_FILE).is_file():
                overrides = overrides | {"model.backbone": str(architecture_path)}
        config = self.config.updated(overrides | _get_fixed_ways_overrides(changes) | dict(changes))
        model = Model(config, self.input_shape, Hardware.from_config(config.train), self.pins.revisions)
        model.load_state_dict(self.state["model"])
        return model

    def get_training_classes(self, config: Config) -> TrainingClasses:
        """Return the recorded classes. Format 1 has them in examples.parquet, or else in its unchanged data.

        `config` says where the data is now.
        """
        if "training_classes" in self.state:
            return dict(self.state["training_classes"])
        if self.directory.has_file(files.EXAMPLES) and not self.config.unsupervised:
            return {
                name: [] for name in self.directory.read_table(files.EXAMPLES)["label"].unique().to_pylist()
            }
        data = config.data if config.data.name == self.config.data.name else self.config.data
        images = cache.load_dataset(replace(data, root=config.data.root))
        check_data_unchanged(self.directory, [images.digest])
        return record_training_classes(images.splits["train"])


def _get_fixed_ways_overrides(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys that disable mixed ways if `changes` sets task.ways."""
    return {"task.least_ways": "auto"} if "task.ways" in changes else {}


def evaluate_saved(run: Location, changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the test metrics of `run`, as `SavedModel.open` takes it, under the config keys in `changes`."""
    saved = SavedModel.open(run)
    for key in changes:
        option = (
            registry.find_option(registry.LEARNERS, key, saved.config.learner.name)
            if key.startswith("learner.")
            else None
        )
        if key not in _CHANGEABLE_KEYS and not (option and option.is_evaluation_option):
            options = registry.list_options(registry.LEARNERS, saved.config.learner.name)
            keys = [*_CHANGEABLE_KEYS, *(option.key for option in options if option.is_evaluation_option)]
            raise InputError(f"{key} cannot change once a model is trained; these can: {', '.join(keys)}")
    training_overrides = {"noise.ratio": 0.0, "curriculum.mode": "none"}
    data_overrides = {"data.path": None} if changes.get("data.name", CUSTOM) != CUSTOM else {}
    changes = training_overrides | data_overrides | _get_fixed_ways_overrides(changes) | dict(changes)
    config = saved.config.updated(changes)
    split = load_inputs(config, saved.pins).splits["test"]
    if split.images.shape[1:] != saved.input_shape:
        raise InputError(
            f"the model takes {saved.input_shape[2]}-channel images, "
            f"and {config.data.name} has {split.images.shape[3]}"
        )
    split = _select_unseen_classes(split, saved.get_training_classes(config), config)
    require_tasks(config, "test", split)
    with Hardware.from_config(config.train).activate():
        model = saved.load_model(changes)
        accuracy = evaluate(model, split, config, config.eval.episodes)
    return {
        "test_accuracy": accuracy.mean,
        "test_ci95": accuracy.ci95,
        "episodes": config.eval.episodes,
        "classes": split.classes,
        "transductive": model.learner.transductive,
        "pretrained": config.model.pretrained,
        "steps": saved.state["metrics"][-1]["steps"],
    }


def _select_unseen_classes(split: Split, training_classes: TrainingClasses, config: Config) -> Split:
    if not (seen := find_training_classes(split, training_classes)):
        return split
    names = format_names(seen)
    overlap = f"the model was trained on {len(seen)} of the {len(split.classes)} test classes ({names})"
    if (unseen_count := len(split.classes) - len(seen)) < config.task.ways:
        raise InputError(f"{overlap}; the other {unseen_count} are too few for task.ways={config.task.ways}")
    _logger.warning("%s; testing on the other %d", overlap, unseen_count)
    return exclude_classes(split, seen)
