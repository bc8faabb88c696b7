"""An image model from Hugging Face, or from a directory that `save_pretrained` wrote."""

import inspect
import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from dcml.backbones.base import PIXEL_DIVISOR
from dcml.backbones.revision import configure_hub_client, create_loading_error, resolve_repository
from dcml.config import PRETRAINED_SIDE
from dcml.errors import InputError
from dcml.hardware import Hardware

BATCH_SIZE = 32
ARCHITECTURE_FILE = "dcml_architecture.json"  # marks a directory that `Encoder.save_architecture` wrote
_DRAFT_MARGIN = 8 / 7  # processors commonly resize to 256 px before they crop to 224


def _load_pretrained(auto_class: Any, repository: str, revision: str | None, **options: Any) -> Any:
    """Call `auto_class.from_pretrained`, with no request to the hub if the cache has `revision`."""
    load = partial(
        auto_class.from_pretrained, repository, revision=revision, trust_remote_code=False, **options
    )
    with suppress(OSError):  # a file is not cached
        return load(local_files_only=True)
    return load()


def _load_model(repository: str, revision: str | None) -> tuple[Any, list[str]]:
    """Return the model, and the names of the weights that its pretrained checkpoint lacks.

    A directory from `Encoder.save_architecture` gives random weights, which the caller must replace.
    """
    from transformers import AutoConfig, AutoModel

    if (path := Path(repository, ARCHITECTURE_FILE)).is_file():
        config = AutoConfig.from_pretrained(repository, trust_remote_code=False)
        model = AutoModel.from_config(config, dtype=torch.float32, trust_remote_code=False)
        return model, json.loads(path.read_text())["missing_weights"]
    model, loading_info = _load_pretrained(
        AutoModel, repository, revision, output_loading_info=True, dtype=torch.float32
    )
    return model, sorted(loading_info["missing_keys"])


class Encoder(nn.Module):
    """Maps images to pooled features. It loads weights alone, and never runs a model's own code.

    `revision` is a commit on the hub, and is ignored for a directory. With `square_size=None`, the model's
    own processor resizes each image. Otherwise an image is stretched to `square_size` pixels and enlarged to
    `PRETRAINED_SIDE` if that is more, and the processor only normalizes it.
    """

    def __init__(self, name: str, revision: str | None, square_size: int | None, hardware: Hardware) -> None:
        super().__init__()
        configure_hub_client()
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._name = name
        self._square_size = square_size
        self._hardware = hardware
        repository = resolve_repository(name)
        try:
            self._processor = _load_pretrained(transformers.AutoImageProcessor, repository, revision)
            model, missing_weights = _load_model(repository, revision)
        except (OSError, ValueError, ImportError, RuntimeError) as error:
            raise create_loading_error(name, error) from error
        if missing := [key for key in missing_weights if "pooler" not in key and "mask_token" not in key]:
            raise InputError(f"the image model {name} lacks {len(missing)} weights, among them {missing[0]}")
        self._model_config = model.config
        self._missing_weights = missing_weights
        self._has_trained_pooler = not any("pooler" in key for key in missing_weights)
        self.model = getattr(model, "vision_model", model).eval().to(hardware.device)
        self._has_class_token = any("cls_token" in key for key, _ in self.model.named_parameters())
        self._forward_options = self._select_forward_options()
        self.image_size, self.feature_count = self._probe_model()

    def save_architecture(self, directory: Path) -> None:
        """Write what `Encoder(str(directory), ...)` needs to rebuild this model, except its weights."""
        self._model_config.save_pretrained(directory)
        self._processor.save_pretrained(directory)
        (directory / ARCHITECTURE_FILE).write_text(json.dumps({"missing_weights": self._missing_weights}))

    def preprocess(self, image: Image.Image) -> np.ndarray:
        """Return the model's input for one image, as float32 [channel, height, width]."""
        if self._square_size is None:
            return np.asarray(self._processor(image.convert("RGB"), return_tensors="pt")["pixel_values"][0])
        image = image.resize((self._square_size,) * 2, Image.Resampling.BILINEAR).convert("RGB")
        pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).float()
        if self._square_size < PRETRAINED_SIDE:
            pixels = F.interpolate(pixels[None], PRETRAINED_SIDE, mode="bicubic")[0].clamp(0, 255)
        if timm_config := getattr(self._processor, "data_config", None):  # its transforms take no options
            mean, std = (torch.tensor(timm_config[key]).view(-1, 1, 1) for key in ("mean", "std"))
            return ((pixels / 255 - mean) / std).numpy()
        inputs = self._processor(pixels, do_resize=False, do_center_crop=False, return_tensors="pt")
        return np.asarray(inputs["pixel_values"][0])

    @torch.no_grad()
    def embed(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return float32 features [image, 1, 1, feature] for results of `preprocess`."""
        device = self._hardware.device
        dtype = self._hardware.dtype
        pixel_values = torch.from_numpy(np.stack(inputs)).to(device)
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            features = self(pixel_values)
        return features[:, None, None].float().cpu().numpy()

    def forward(self, pixel_values: Tensor) -> Tensor:
        """Return features [image, feature] for normalized `pixel_values` [image, 3, height, width]."""
        return self._pool_output(self.model(pixel_values=pixel_values, **self._forward_options)).flatten(1)

    def _select_forward_options(self) -> dict[str, Any]:
        parameters = inspect.signature(self.model.forward).parameters
        if self._square_size is not None and "interpolate_pos_encoding" in parameters:
            return {"interpolate_pos_encoding": True}
        return {}

    def _pool_output(self, output: Any) -> Tensor:
        """Return the trained pooler's output, or else the class token, or else the mean over positions."""
        pooled: Tensor | None = getattr(output, "pooler_output", None)
        if pooled is not None and self._has_trained_pooler:
            return pooled
        states: Tensor = output.last_hidden_state
        if states.dim() == 4:  # [image, channel, height, width]
            return states.mean((2, 3))
        return states[:, 0] if self._has_class_token else states.mean(1)

    def _probe_model(self) -> tuple[int, int]:
        """Return the resolution that `preprocess` needs and the feature count, or reject the model."""
        images = [Image.radial_gradient("L").resize(size) for size in ((64, 48), (48, 64))]
        try:
            inputs = [self.preprocess(image) for image in images]
            if inputs[0].shape != inputs[1].shape:
                raise ValueError("its processor gives inputs of different sizes")
            first, second = self.embed(inputs[:1]), self.embed(inputs[:1])
            if not np.allclose(first, second, rtol=1e-3, atol=1e-3):
                raise ValueError("its output is random, as that of a model that masks patches")
        except (ValueError, TypeError, AttributeError, AssertionError, RuntimeError) as error:
            hint = "" if self._square_size is None else ". Try data.image_size equal to its input size"
            raise InputError(f"{self._name} cannot be used as model.backbone: {error}{hint}") from error
        return self._square_size or round(_DRAFT_MARGIN * max(inputs[0].shape[1:])), first.shape[3]


class FineTunedNetwork(nn.Module):
    """A pretrained model as a backbone module, for `model.finetune=on`.

    It enlarges images of `image_size` pixels as `Encoder` does, and normalizes them as the processor would.
    """

    learning_rate = 2e-5
    color_matrix: Tensor
    color_offset: Tensor

    def __init__(self, name: str, revision: str | None, image_size: int) -> None:
        super().__init__()
        self.encoder = Encoder(name, revision, image_size, Hardware("cpu", "fp32", 1))
        self.input_size = max(image_size, PRETRAINED_SIDE)
        # A processor is affine in each pixel's color, so four colors determine it, channel order included.
        black, *primaries = (
            torch.from_numpy(self.encoder.preprocess(Image.new("RGB", (1, 1), color))).mean((1, 2))
            for color in ("#000000", "#ff0000", "#00ff00", "#0000ff")
        )
        color_matrix = (torch.stack(primaries) - black).T * (PIXEL_DIVISOR / 255)
        self.register_buffer("color_matrix", color_matrix[..., None, None].contiguous())
        self.register_buffer("color_offset", black)

    def forward(self, images: Tensor) -> Tensor:
        """Return features [batch, feature] of `images` [batch, 1 or 3, height, width] in [0, 1)."""
        if images.shape[2] < self.input_size:
            images = F.interpolate(images, self.input_size, mode="bicubic").clamp(0, 255 / PIXEL_DIVISOR)
        return self.encoder(F.conv2d(images.expand(-1, 3, -1, -1), self.color_matrix, self.color_offset))
