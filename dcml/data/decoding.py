"""Decoding of image files to upright, opaque, 8-bit images."""

import io
import itertools
import struct
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageStat, UnidentifiedImageError

from dcml.data import intensity
from dcml.data.intensity import IntensityRanges, ValueSummary
from dcml.errors import InputError

MAX_PIXELS = 120_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM", "TGA", "ICO")
_UNSUPPORTED_SUFFIXES = {
    ".heic",
    ".heif",
    ".jxl",
    ".svg",
    ".psd",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".dcm",
}
_THREAD_COUNT = 4
_BATCH_SIZE = 256
_MAX_LISTED_IMAGES = 1000
_MAX_VISIBLE_ON_WHITE = 224  # content whose darkest channel has a higher mean gets a black background
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
ImageSource = Image.Image | Path | bytes  # an image, its file, or the file's content
_Result = TypeVar("_Result")


@cache
def _list_image_suffixes() -> set[str]:
    return _UNSUPPORTED_SUFFIXES | {
        suffix for suffix, image_format in Image.registered_extensions().items() if image_format in _FORMATS
    }


def is_image_name(name: str) -> bool:
    """Return whether `name` has an image suffix. Unsupported formats count, so that they are reported."""
    return name[name.rfind(".") :].lower() in _list_image_suffixes()


def resize_to_square(image: Image.Image, image_size: int) -> np.ndarray:
    """Return uint8 RGB pixels [image_size, image_size, 3]. The image is stretched, not cropped."""
    return np.asarray(image.resize((image_size, image_size), Image.Resampling.BILINEAR).convert("RGB"))


@dataclass(frozen=True)
class Decoder:
    """Decodes images in threads. The result for an image that cannot be decoded is the error message.

    `transform` maps an image of mode L or RGB to an array, and is `resize_to_square` by default.
    `image_size` is the resolution that it needs, in pixels. `intensity_ranges` maps values of more than
    8 bits; an image of a pixel type that it lacks is mapped by the range of that image alone.
    """

    image_size: int
    intensity_ranges: IntensityRanges
    transform: Callable[[Image.Image], np.ndarray] | None = None

    def decode(self, sources: Iterable[ImageSource]) -> Iterator[np.ndarray | str]:
        """Yield the transformed pixels, or the error message, of each of `sources`, in order."""
        return (result for _, result in _map_sources(self._decode_source, sources))

    def fit_and_decode(self, sources: Iterable[ImageSource]) -> Iterator[tuple[int, np.ndarray | str]]:
        """Yield the index and the result of each of `sources`, and fit `intensity_ranges` to all of them.

        Images of more than 8 bits come last, as their mapping is known only then.
        """
        deferred: dict[int, ImageSource] = {}
        summaries: dict[str, list[ValueSummary]] = defaultdict(list)
        for index, (source, result) in enumerate(_map_sources(self._decode_or_summarize, sources)):
            if isinstance(result, tuple):
                pixel_type, summary = result
                summaries[pixel_type].append(summary)
                deferred[index] = source
            else:
                yield index, result
        for pixel_type, type_summaries in summaries.items():
            preferred = self.intensity_ranges.get(pixel_type)
            self.intensity_ranges[pixel_type] = intensity.select_range(type_summaries, preferred)
        yield from zip(deferred, self.decode(deferred.values()), strict=True)

    def _decode_source(self, source: ImageSource) -> np.ndarray:
        with _open_image(source, self.image_size) as image:
            return self._convert_image(image)

    def _decode_or_summarize(self, source: ImageSource) -> np.ndarray | tuple[str, ValueSummary]:
        with _open_image(source, self.image_size) as image:
            if pixel_type := intensity.get_pixel_type(image):
                return pixel_type, intensity.summarize_values(image)
            return self._convert_image(image)

    def _convert_image(self, image: Image.Image) -> np.ndarray:
        image = _apply_orientation(image)
        if pixel_type := intensity.get_pixel_type(image):
            intensity_range = self.intensity_ranges.get(pixel_type)
            intensity_range = intensity_range or intensity.select_range([intensity.summarize_values(image)])
            image = intensity.convert_to_8_bit(image, intensity_range)
        if image.has_transparency_data:
            image = _add_background(image.convert("RGBA"))
        if image.mode not in ("L", "RGB"):
            image = image.convert("RGB")
        return self.transform(image) if self.transform else resize_to_square(image, self.image_size)


@contextmanager
def _open_image(source: ImageSource, image_size: int) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source
        return
    if isinstance(source, Path) and not source.is_file():
        raise ValueError("there is no such file")
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        image.draft(None, (2 * image_size, 2 * image_size))  # a JPEG decodes faster at a fraction of its size
        yield image


def _apply_orientation(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also serializes the other EXIF tags, and fails on a mistyped one."""
    image.load()
    orientation: Any = None
    with suppress(SyntaxError, struct.error, ValueError):  # a corrupt EXIF block
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    method = _TRANSPOSE_BY_ORIENTATION.get(orientation)
    return image if method is None else image.transpose(method)


def _add_background(image: Image.Image) -> Image.Image:
    """Composite an RGBA image on white, or on black if its content is nearly white."""
    statistics = ImageStat.Stat(image, mask=image.getchannel("A"))
    is_white = statistics.count[0] > 0 and min(statistics.mean[:3]) > _MAX_VISIBLE_ON_WHITE
    has_transparent_pixels = statistics.count[0] < image.width * image.height
    colour = "black" if is_white and has_transparent_pixels else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image)


def _map_sources(
    function: Callable[[ImageSource], _Result], sources: Iterable[ImageSource]
) -> Iterator[tuple[ImageSource, _Result | str]]:
    """Yield each of `sources` with the result of `function`, or with its error message."""

    def call_function(source: ImageSource) -> _Result | str:
        try:
            return function(source)
        except Image.DecompressionBombError:
            return f"it has more pixels than the limit of {MAX_PIXELS:,}"
        except UnidentifiedImageError:
            return "it is not an image in a supported format"
        except Exception as error:  # Pillow's decoders raise many exception types
            return str(getattr(error, "strerror", None) or error)

    remaining = iter(sources)
    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        while batch := list(itertools.islice(remaining, _BATCH_SIZE)):
            map_function: Any = map if isinstance(batch[0], Image.Image) else executor.map
            with warnings.catch_warnings(action="ignore"):  # about invalid metadata
                results = list(map_function(call_function, batch))
            yield from zip(batch, results, strict=True)


def reject_unusable(origin: object, unusable: list[str], hint: str = "") -> None:
    """Raise InputError if `unusable`, one message for each image of `origin`, is not empty."""
    if unusable:
        raise InputError(f"in {origin}, {_format_unusable(unusable)}{hint}")


def describe_skipped(unusable: list[str]) -> str:
    """Return the warning that lists the `unusable` images, which were skipped on request."""
    return f"skipped unusable images; {_format_unusable(unusable)}"


def _format_unusable(unusable: list[str]) -> str:
    lines = [f"{len(unusable):,} cannot be used:", *unusable[:_MAX_LISTED_IMAGES]]
    if len(unusable) > _MAX_LISTED_IMAGES:
        lines.append(f"and {len(unusable) - _MAX_LISTED_IMAGES:,} more")
    return "\n  ".join(lines)
