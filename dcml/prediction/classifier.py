"""Few-shot classification of image files."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from dcml.backbones.pretrained import Encoder
from dcml.data.sources.custom import list_images
from dcml.errors import InputError, RunError
from dcml.hardware import Hardware
from dcml.location import Location
from dcml.prediction.preprocessing import Picture, PreparedSupport, Preprocessor
from dcml.training.saved_model import SavedModel

_logger = logging.getLogger(__name__)
_PICTURE_TYPES = (str, os.PathLike, bytes, Image.Image)
_QUERY_BATCH_SIZE = 256


class Answer(NamedTuple):
    label: str
    probability: float


class Classifier:
    """Classifies images among the classes of `support`: class directories, a table, or each label's pictures.

    `run` is a run or sweep directory, or a checkpoint. The classifier is inductive however the model was
    trained. Every class has the same weight, and so has every distinct image within its class.
    """

    def __init__(
        self, run: Location, support: Location | Mapping[str, Sequence[Picture]] | PreparedSupport
    ) -> None:
        unusable: list[str] = []
        if isinstance(support, str | os.PathLike):
            support, unusable = list_support(Path(support).expanduser())
        self.saved = SavedModel.open(run)
        overrides = {"model.norm": "inductive", "train.precision": "fp32"}
        self._preprocessor = Preprocessor(
            self.saved, Hardware.from_config(self.saved.config.updated(overrides).train)
        )
        if isinstance(support, PreparedSupport):
            self._preprocessor.decoder.intensity_ranges.update(support.intensity_ranges)
        else:
            support = self._preprocessor.prepare_support(support, unusable)
        self.support = support
        self.labels = list(support.inputs)
        self._model = self.saved.load_model(overrides | {"task.ways": len(self.labels)})
        self._model.reset_head()

        class_sizes = np.array([len(inputs) for inputs in support.inputs.values()])
        self._model.learner.set_class_sizes(self._model.to_device(class_sizes))
        padded_shots = np.arange(class_sizes.max()) % class_sizes[:, None]
        indices = self._model.to_device((class_sizes.cumsum() - class_sizes)[:, None] + padded_shots)
        views = self._encode_views(np.concatenate(list(support.inputs.values())))
        self._support_views = [view[indices][None] for view in views]

    def predict(self, pictures: Picture | Iterable[Picture]) -> list[Answer]:
        """Classify paths, the bytes of image files, or PIL images. One error names all unreadable ones."""
        picture_list = [pictures] if isinstance(pictures, _PICTURE_TYPES) else list(pictures)
        answers: list[Answer] = []
        for inputs in self._preprocessor.prepare_queries(picture_list, _QUERY_BATCH_SIZE):
            query_views = [view[None] for view in self._encode_views(inputs)]
            logits = self._model.compute_logits(self._support_views, query_views)[0]
            probabilities, label_indices = logits.softmax(1).max(1)
            if not probabilities.isfinite().all():
                raise RunError("the model's logits are not finite")
            answers += map(Answer, [self.labels[i] for i in label_indices.tolist()], probabilities.tolist())
        return answers

    def find_finetuned_encoder(self) -> Encoder | None:
        """Return the pretrained model in the backbone, or None without `model.finetune=on`."""
        return next((module for module in self._model.learner.modules() if isinstance(module, Encoder)), None)

    def _encode_views(self, inputs: np.ndarray) -> list[Tensor]:
        return self._model.encode_views(self._model.to_device(inputs))


def list_support(path: Path) -> tuple[dict[str, list[Path | bytes]], list[str]]:
    """Return each label's files, and a description of each entry that cannot be used."""
    try:
        image_index = list_images(path)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"could not read the support: {error}") from error
    for warning in image_index.notices:
        _logger.warning(warning)
    pictures: dict[str, list[Path | bytes]] = defaultdict(list)
    for entry in image_index.entries:
        pictures[entry.label].append(entry.file)
    return dict(pictures), image_index.unusable
