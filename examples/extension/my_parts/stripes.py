"""A data source: noisy stripes, with a class for each angle."""

import numpy as np
from PIL import Image

from dcml.data.source import Catalogue

IMAGE_SIZE = 16


def files(root):
    return []  # a change to any file listed here makes the set be decoded again


def read(root):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:IMAGE_SIZE, :IMAGE_SIZE]
    angles = np.repeat(np.arange(0, 180, 6), 20)
    waves = (np.sin(x * np.cos(a) + y * np.sin(a) + rng.uniform(0, 1)) for a in np.radians(angles))
    images = [Image.fromarray(rng.normal(128 + 80 * wave, 8).astype(np.uint8)) for wave in waves]
    names = [str(angle) for angle in range(0, 180, 6)]
    splits = {"train": names[::3], "val": names[1::3], "test": names[2::3]}
    return Catalogue(list(map(str, range(len(images)))), images, list(map(str, angles)), splits, families={})
