"""Pictures to planes of pixels, and back."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kpuc.toolchain.errors import DataError
from kpuc.toolchain.inputs import InputSpec, Resize
from kpuc.toolchain.ir.arrays import Array, shape_text

PICTURE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)

_FORMATS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MODES = {1: "L", 3: "RGB"}
# The grey that YOLO's training pipelines put around a picture.
_LETTERBOX_GREY = 114


def open_picture(path: Path) -> Image.Image:
    """Decoded and upright. The content decides the format, not the suffix."""
    try:
        # Pillow warns about odd metadata, which doesn't matter here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as stored:
            stored.load()
            return ImageOps.exif_transpose(stored)
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        known = not isinstance(error, UnidentifiedImageError)
        raise DataError(
            f"{path} is not a readable picture" + (f": {error}" if known else ""),
            "Save it again as JPEG, PNG, BMP or WebP.",
        ) from error


def planes_for(picture: Image.Image, spec: InputSpec) -> Array:
    """1×C×H×W uint8 in RGB order, at the input's size."""
    if spec.layout == "plain" or spec.map_shape[1] not in _MODES:
        raise DataError(
            f"input '{spec.name}' is {shape_text(spec.shape)}, which is not a grey or RGB picture",
            "Give its values as a .npy, .npz or .bin file.",
        )
    _, channels, height, width = spec.map_shape
    resized = _resized(_eight_bit(picture, _MODES[channels]), (width, height), spec.preprocessing.resize)
    return np.asarray(resized).reshape(1, height, width, channels).transpose(0, 3, 1, 2)


def encode_picture(planes: Array, suffix: str) -> bytes:
    """A file's bytes, from C×H×W uint8."""
    stream = BytesIO()
    picture = Image.fromarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1))
    picture.save(stream, Image.registered_extensions()[suffix.lower()])
    return stream.getvalue()


def _eight_bit(picture: Image.Image, mode: str) -> Image.Image:
    if picture.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255.
        picture = Image.fromarray((np.asarray(picture).clip(0, 0xFFFF) >> 8).astype(np.uint8))
    elif picture.mode == "P":
        picture = picture.convert("RGBA")
    return picture.convert("RGB").convert(mode)


def _resized(picture: Image.Image, size: tuple[int, int], resize: Resize) -> Image.Image:
    bilinear = Image.Resampling.BILINEAR
    if resize == "stretch":
        return picture.resize(size, bilinear)
    if resize == "crop":
        return ImageOps.fit(picture, size, bilinear)
    scale = min(size[0] / picture.width, size[1] / picture.height)
    width, height = (max(1, round(length * scale)) for length in picture.size)
    canvas = Image.new(picture.mode, size, (_LETTERBOX_GREY,) * len(picture.getbands()))
    canvas.paste(picture.resize((width, height), bilinear), ((size[0] - width) // 2, (size[1] - height) // 2))
    return canvas
