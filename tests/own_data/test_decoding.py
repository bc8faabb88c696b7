"""Intensity ranges, transparency, EXIF and a full cache."""

import errno
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import pipeline
from dcml.config.sections import DataConfig
from dcml.data import cache, cache_writer
from dcml.data.decoding import Decoder
from dcml.errors import InputError
from dcml.prediction import Classifier
from tests.helpers import TINY
from tests.own_data.images import write_class_directories

RAMP = np.linspace(0, 1, 256).reshape(16, 16)


def decode_together(arrays):
    results = dict(Decoder(16, {}).fit_and_decode(map(Image.fromarray, arrays)))
    return [results[index][..., 0].astype(int) for index in range(len(arrays))]


def create_frame(seed, maximum):
    pattern = np.random.default_rng(seed).random((4, 4)).repeat(4, 0).repeat(4, 1)
    return Image.fromarray((pattern * maximum).astype(np.uint16))


@pytest.mark.parametrize(
    ("dtype", "maximum", "outlier"),
    [
        ("u2", 4095, 4096),
        ("u2", 4095, 65535),
        ("u2", 255, 256),
        ("f4", 1, 1.02),
        ("f4", 1, np.inf),
        ("f4", 1, -9),
    ],
)
def test_one_pixel_does_not_change_the_mapping(dtype, maximum, outlier):
    values = (RAMP * maximum).round(4).astype(dtype)
    values[8, 8] = outlier
    (decoded,) = decode_together([values])
    assert np.sum(np.abs(decoded - 255 * RAMP) > 1) == 1


def test_dark_image_uses_the_mapping_of_its_dataset():
    bright, dark = decode_together([(RAMP * maximum).astype(np.uint16) for maximum in (65535, 4000)])
    assert (bright.max(), dark.max()) == (255, round(255 * 4000 / 65535))


@pytest.mark.parametrize(
    ("low", "high"), [(-1000, 2000), (-5, -1), (29000, 30000), (0, 1e-4), (0, 3), (0, 1e9)]
)
def test_content_in_any_range_is_kept(low, high):
    (decoded,) = decode_together([(low + RAMP * (high - low)).astype(np.float32)])
    assert np.abs(decoded - 255 * RAMP).max() <= 2


@pytest.mark.parametrize(("foreground", "background"), [(255, 0), (240, 0), (0, 255), (128, 255)])
def test_content_on_transparency_is_visible(foreground, background):
    alpha = np.where(RAMP > 0.5, 255, 0).astype(np.uint8)
    (decoded,) = decode_together([np.dstack([np.full_like(alpha, foreground), alpha])])
    assert (decoded == np.where(alpha, foreground, background)).all()


def test_model_stores_the_mapping_of_its_training_data(tmp_path):
    for label in range(15):
        (tmp_path / f"data/{label}").mkdir(parents=True)
        for number in range(3):
            create_frame([label, number], 65535).save(tmp_path / f"data/{label}/{number}.png")
    pipeline.train(
        None, TINY | {"data.path": tmp_path / "data", "train.steps": 2}, out=tmp_path / "run", quiet=True
    )
    dark_classifier = Classifier(
        tmp_path / "run", {"a": [create_frame(0, 4000)], "b": [create_frame(1, 4000)]}
    )
    assert dark_classifier.support.intensity_ranges == {"integer": (0, 65535)}
    low_range_classifier = Classifier(
        tmp_path / "run", {"a": [create_frame(0, 250)], "b": [create_frame(1, 250)]}
    )
    assert low_range_classifier.support.intensity_ranges == {"integer": (0, 255)}
    with pytest.raises(InputError, match="outside the other images' range, 0 to 255"):
        low_range_classifier.predict(create_frame(0, 65535))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF"])
def test_orientation_matches_pillow(orientation, image_format):
    exif = Image.Exif()
    exif[0x0112] = orientation
    create_frame(0, 255).convert("RGB").save(file := io.BytesIO(), image_format, exif=exif)
    (decoded,) = Decoder(16, {}).decode([file.getvalue()])
    assert np.array_equal(decoded, ImageOps.exif_transpose(Image.open(file)))


def test_mistyped_exif_tag_is_ignored():
    exif = Image.Exif()
    exif[0x0112] = 3
    exif[0x010F] = "maker"
    create_frame(0, 255).convert("RGB").save(file := io.BytesIO(), "JPEG", exif=exif)
    mistyped = file.getvalue().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")  # XResolution, as text
    with pytest.raises(TypeError):
        ImageOps.exif_transpose(Image.open(io.BytesIO(mistyped)))
    expected, decoded = Decoder(16, {}).decode([file.getvalue(), mistyped])
    assert np.array_equal(decoded, expected)


def test_small_class_is_reported_with_unreadable_files(tmp_path):
    write_class_directories(tmp_path, ["large", "small"], 2)
    (tmp_path / "small/1-0.png").write_text("corrupt")
    with pytest.raises(InputError, match=r"(?s)small/1-0.png.*fewer than the 2 usable images .*: small\n"):
        cache.load_dataset(DataConfig("custom", path=str(tmp_path)))


def test_full_cache_raises_input_error_and_leaves_no_partial_entry(tmp_path, monkeypatch):
    def fail_to_write(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_class_directories(tmp_path / "data", ["a", "b"], 2)
    monkeypatch.setenv("DCML_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache_writer._ImageFile, "write_image", fail_to_write)
    with pytest.raises(InputError, match=r"no space is left .* set DCML_CACHE"):
        cache.load_dataset(DataConfig("custom", path=str(tmp_path / "data")))
    assert not list(tmp_path.glob("cache/banks/custom*"))
