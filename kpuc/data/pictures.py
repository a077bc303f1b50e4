"""Pictures to planes of pixels, and back."""

import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from kpuc.data.text import Warn
from kpuc.files import explaining_os_errors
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
# A file of 32-bit values does not say which of them is white. Filters overshoot it a little.
_WHITES = {"F": (1, 0xFF, 0xFFFF), "I": (0xFF, 0xFFFF)}
_OVERSHOOT = 0.1
_DARK = 1 / 16


def open_picture(path: Path) -> Image.Image:
    """Decoded and upright. The content decides the format, not the suffix."""
    with explaining_os_errors(DataError, "read", path):
        path.open("rb").close()
    Image.preinit()  # The common formats. Asked for one that it has not loaded, Pillow loads all fifty.
    try:
        # Pillow warns about odd metadata, which doesn't matter here.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as stored:
            stored.load()
            upright = ImageOps.exif_transpose(stored)
            # Pillow holds the 16 bits of a PGM in 32.
            return upright.convert("I;16") if (stored.format, stored.mode) == ("PPM", "I") else upright
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        known = not isinstance(error, UnidentifiedImageError)
        raise DataError(
            f"{path} is not a readable picture" + (f": {error}" if known else ""),
            "Save it again as JPEG, PNG, BMP or WebP.",
        ) from error


def planes_for(
    picture: Image.Image, spec: InputSpec, source: str = "the picture", doubt: Warn = lambda words: None
) -> Array:
    """1×C×H×W uint8 in RGB order, at the input's size. `doubt` gets words to follow `source`."""
    if spec.layout == "plain" or spec.map_shape[1] not in _MODES:
        raise DataError(
            f"input '{spec.name}' is {shape_text(spec.shape)}, which is not a grey or RGB picture",
            "Give its values as a .npy, .npz or .bin file.",
        )
    _, channels, height, width = spec.map_shape
    plain = eight_bit(picture, source, doubt).convert("RGB").convert(_MODES[channels])
    resized = _resized(plain, (width, height), spec.preprocessing.resize)
    return np.asarray(resized).reshape(1, height, width, channels).transpose(0, 3, 1, 2)


def encode_picture(planes: Array, suffix: str) -> bytes:
    """A file's bytes, from C×H×W uint8."""
    stream = BytesIO()
    picture = Image.fromarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1))
    picture.save(stream, Image.registered_extensions()[suffix.lower()])
    return stream.getvalue()


def eight_bit(
    picture: Image.Image, source: str = "the picture", doubt: Warn = lambda words: None
) -> Image.Image:
    """Pillow's own conversion clips deeper values at 255."""
    if not picture.mode.startswith(("I", "F")):
        return picture.convert("RGBA") if picture.mode == "P" else picture
    values = np.asarray(picture)
    white = _white(values, _WHITES[picture.mode], source) if picture.mode in _WHITES else 0xFFFF
    if 0 < values.max() < white * _DARK or (picture.mode in _WHITES and white > 1):
        doubt(f"is read with 0 as black and {white:,} as white. If that is wrong, save it with 8 bits.")
    levels = values // 256 if white == 0xFFFF else np.rint(values * (255 / white))
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))


def _white(values: Array, whites: tuple[int, ...], source: str) -> int:
    for white in whites:
        is_within = -_OVERSHOOT * white <= values.min() and values.max() <= (1 + _OVERSHOOT) * white
        if is_within and (white == whites[0] or values.max() >= white * _DARK):
            return white
    raise DataError(
        f"{source} has 32-bit values from {values.min():.6g} to {values.max():.6g}, on no scale of pixels",
        "Save it with 8 or 16 bits, or give the model's tensor as a .npy file.",
    )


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
