"""Images made for the tests."""

import io

import numpy as np
from PIL import Image


def encoded(picture, format="PNG", **options):
    file = io.BytesIO()
    picture.save(file, format, **options)
    return file.getvalue()


def plain(colour, size=(12, 10)):
    return encoded(Image.new("RGB", size, colour))


def noise(width, height):
    pixels = np.random.default_rng(width).integers(0, 256, (height, width, 3), dtype=np.uint8)
    return Image.fromarray(pixels)
