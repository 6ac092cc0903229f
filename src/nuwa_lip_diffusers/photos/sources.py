"""The Python objects that may stand for a photo or a mask, and how a batch of them splits into items."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard

import numpy as np
from PIL import Image

from .decoding import Decoded, check_size, decode_file, decode_pil
from .inputs import Array, ImageInput, ImageSource
from .pixels import MODES


def is_array(source: object) -> TypeGuard[Array]:
    """A NumPy array or a torch tensor, told without importing torch."""
    return isinstance(source, np.ndarray) or hasattr(source, "detach")


def split_batch(source: ImageInput) -> list[ImageSource]:
    """The items of a list or of a 4-D array or tensor; anything else is one item."""
    if isinstance(source, Sequence) and not isinstance(source, str | bytes):
        return [item for part in source for item in split_batch(part)]
    return list(source) if is_array(source) and source.ndim == 4 else [source]


def decode(source: ImageSource, role: str) -> Decoded:
    """Upright (H, W, C) pixels in the source's own number type. `role` names the argument in errors."""
    if isinstance(source, os.PathLike):
        return decode_file(Path(source))
    if isinstance(source, Image.Image):
        return decode_pil(source)
    if is_array(source):
        pixels = _channels_last(source, role)
        return pixels, MODES[pixels.shape[2]], {}
    hint = " (a str is a prompt; write Path(...) for a file)" if isinstance(source, str) else ""
    raise TypeError(f"the {role} must be a PIL image, Path, array or tensor, not {type(source).__name__}{hint}")


def to_numpy(source: Array) -> np.ndarray:
    if isinstance(source, np.ndarray):
        return source
    return (source.float() if source.is_floating_point() else source).numpy(force=True)


def _channels_last(source: Array, role: str) -> np.ndarray:
    is_tensor, array = not isinstance(source, np.ndarray), to_numpy(source)
    array = array[0] if array.ndim == 4 and len(array) == 1 else array
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and len(array) in MODES and (is_tensor or array.shape[2] not in MODES):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in MODES:
        raise ValueError(
            f"the {role} has shape {tuple(source.shape)}; expected (H, W), (H, W, C) or (C, H, W), C up to 4"
        )
    if array.dtype.kind not in "buif":
        raise ValueError(f"the {role} holds {array.dtype}, not real numbers")
    check_size((array.shape[1], array.shape[0]))
    return array
