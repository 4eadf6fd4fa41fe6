"""A row's image, whatever its form, as the picture that a person sees."""

import functools
import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from bigdl_ir.errors import InputError

#: Pillow reads many more, some by running other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP")
#: Spark's image source, by channel count: Pillow's mode, and the order of the bytes.
_SPARK_LAYOUTS = {1: ("L", "L"), 3: ("RGB", "BGR"), 4: ("RGBA", "BGRA")}


def decode(source: Any, max_pixels: int) -> Image.Image:
    """An upright, opaque picture in mode RGB or L. An InputError says why there is none."""
    try:
        picture = _open(source)
        if not 0 < picture.width * picture.height <= max_pixels:
            size = f"{picture.width} x {picture.height}"
            raise InputError(f"the image has {size} pixels; the limit is {max_pixels:,}")
        picture.load()
        if picture.getexif():
            picture = ImageOps.exif_transpose(picture)
        return _visible(picture)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"the bytes are not an image in one of {', '.join(FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"the image has too many pixels; the limit is {max_pixels:,}") from error
    except Exception as error:  # on damaged bytes Pillow's decoders raise errors of every kind
        raise InputError(f"the image cannot be decoded: {error}") from error


def _open(source: Any) -> Image.Image:
    if isinstance(source, bytes | bytearray | memoryview):
        return Image.open(io.BytesIO(source), formats=FORMATS)
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            return _open(file.read())
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray) and source.dtype == np.uint8:
        return Image.fromarray(source)
    if isinstance(source, Mapping):
        if source["nChannels"] not in _SPARK_LAYOUTS:
            raise InputError("Spark's image source could not decode the file")
        mode, order = _SPARK_LAYOUTS[source["nChannels"]]
        size, pixels = (source["width"], source["height"]), source["data"]
        if len(pixels) != size[0] * size[1] * len(order):
            raise InputError(f"{len(pixels)} bytes are not {size[0]} x {size[1]} {order} pixels")
        return Image.frombytes(mode, size, bytes(pixels), "raw", order)
    kind = f"{source.dtype} array" if isinstance(source, np.ndarray) else type(source).__name__
    raise InputError(f"expected an encoded image, a path, a PIL image or uint8 pixels, got {kind}")


def _visible(picture: Image.Image) -> Image.Image:
    if picture.mode.startswith(("I", "F")):
        return _in_eight_bits(picture)
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        return Image.alpha_composite(paper, picture.convert("RGBA")).convert("RGB")
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        return _inks_to_rgb(profile).apply(picture)
    return picture if picture.mode in ("RGB", "L") else picture.convert("RGB")


def _in_eight_bits(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep greys at 255."""
    values = np.asarray(picture)
    white = 1 if picture.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise InputError(f"the image's values are outside 0 to {white}, so white is undefined")
    grey = np.rint(values * np.float32(255 / white)).astype(np.uint8)
    if "transparency" in picture.info:
        grey[values == picture.info["transparency"]] = 255
    return Image.fromarray(grey)


@functools.lru_cache(maxsize=4)
def _inks_to_rgb(profile: bytes) -> ImageCms.ImageCmsTransform:
    inks = ImageCms.ImageCmsProfile(io.BytesIO(profile))
    return ImageCms.buildTransform(inks, ImageCms.createProfile("sRGB"), "CMYK", "RGB")
