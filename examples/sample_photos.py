"""Photos that come with scikit-image, as JPEG bytes. `help(skimage.data.chelsea)` credits one."""

import io
import random
from importlib.resources import files

from PIL import Image

FILES = {
    "cat": "chelsea.png",
    "coffee": "coffee.png",
    "motorcycle": "motorcycle_left.png",
    "rocket": "rocket.jpg",
    "cameraman": "camera.png",
}


def jpegs():
    """The photos by name."""
    return {name: _jpeg(photo) for name, photo in _photos().items()}


def crops(count):
    """Random parts of the photos, to calibrate on. For real work, take rows of your own data."""
    rng, photos = random.Random(0), list(_photos().values())

    def crop(photo):
        width, height = (round(side * rng.uniform(0.7, 1)) for side in photo.size)
        left, top = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
        return photo.crop((left, top, left + width, top + height))

    return [_jpeg(crop(photos[index % len(photos)])) for index in range(count)]


def _photos():
    folder = files("skimage") / "data"
    return {name: Image.open(folder / file).convert("RGB") for name, file in FILES.items()}


def _jpeg(photo):
    photo.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()
