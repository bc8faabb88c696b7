"""The MLflow model of a classifier. It takes encoded images, so a server opens no client's path."""

from pathlib import Path
from typing import Any

import torch
from PIL import Image

from dcml.prediction.classifier import Answer, Classifier
from dcml.prediction.preprocessing import PreparedSupport
from dcml.storage import StorageDirectory
from dcml.training import checkpoint, files
from dcml.training.saved_model import BACKBONE_DIRECTORY

_SUPPORT_FILE = "support.pt"


def save_classifier(classifier: Classifier, directory: StorageDirectory) -> None:
    """Write the checkpoint and the preprocessed support set of `classifier` to the local `directory`.

    A fine-tuned backbone's architecture is written too, so that loading does not need the pretrained model.
    """
    checkpoint.save_checkpoint(directory, files.CHECKPOINT, classifier.saved.state)
    inputs = {label: torch.from_numpy(array) for label, array in classifier.support.inputs.items()}
    checkpoint.save_checkpoint(
        directory, _SUPPORT_FILE, {"inputs": inputs, "intensity_ranges": classifier.support.intensity_ranges}
    )
    if encoder := classifier.find_finetuned_encoder():
        encoder.save_architecture(Path(directory.location, BACKBONE_DIRECTORY))


def _load_support(directory: StorageDirectory) -> PreparedSupport | dict[str, list[Image.Image]]:
    stored = checkpoint.load_checkpoint(directory, _SUPPORT_FILE)
    if "images" in stored:  # format 1
        return {
            label: list(map(Image.fromarray, pixels.numpy())) for label, pixels in stored["images"].items()
        }
    inputs = {label: tensor.numpy() for label, tensor in stored["inputs"].items()}
    return PreparedSupport(inputs, stored["intensity_ranges"])


class ServedClassifier:
    """The `pyfunc` model in `directory`, as `save_classifier` wrote it."""

    def __init__(self, directory: str) -> None:
        self._classifier = Classifier(Path(directory), _load_support(StorageDirectory(directory)))

    def predict(self, table: Any, params: object = None) -> Any:
        """Map the data frame `table`, with `image` bytes, to one with `label` and `probability`."""
        predictions = self._classifier.predict([bytes(image) for image in table["image"]])
        return type(table)(predictions, columns=Answer._fields)


_load_pyfunc = ServedClassifier  # MLflow calls this name
