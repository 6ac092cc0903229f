"""Masks as people paint them, read as one boolean hole: the marks on a black or empty backdrop."""

import os
from functools import reduce
from numbers import Integral

import numpy as np
from PIL import Image

from .geometry import grow_hole, scale_hole
from .inputs import ImageSource, MaskInput
from .marks import find_marks
from .mask_checks import (
    check_black_backdrop,
    check_not_a_photo,
    check_shape,
    is_backdrop,
    is_part_of_a_photo,
    sample,
)
from .photo import OVERSHOOT, Photo
from .pixels import colour_channels, colours_to_rgb, to_unit
from .sources import decode, is_array, split_batch, to_numpy

NEAR_BLACK = 1 / 8  # of white


def read_mask(source: ImageSource, photo: Photo, grow: int = 0, invert: bool = False) -> np.ndarray:
    """bool (H, W) at the photo's size, true in the hole, which `grow` widens by that many of the photo's pixels.

    With `invert`, the hole is what the mask leaves black or transparent.
    """
    if not isinstance(grow, Integral) or grow < 0:
        raise ValueError(f"mask_grow must be a whole number of pixels, 0 or more, not {grow!r}")
    pixels, mode, _ = (source.pixels, source.mode, None) if isinstance(source, Photo) else decode(source, "mask")
    if pixels.dtype == bool and mode == "L":
        marks = pixels[..., 0]
    else:
        marks = _read_marks(_as_levels(pixels), mode, photo, invert, isinstance(source, os.PathLike | Image.Image))
    check_shape((marks.shape[1], marks.shape[0]), photo.size)
    return grow_hole(scale_hole(~marks if invert else marks, photo.size), int(grow))


def read_masks(mask_image: MaskInput, photos: list[Photo], grow: int = 0) -> list[tuple[Photo, np.ndarray]]:
    """Pair photos with holes. One mask serves many photos, and one photo many masks."""
    masks = split_batch(mask_image)
    if is_array(mask_image) and mask_image.ndim == 3 and _is_stack(planes := to_numpy(mask_image), len(photos)):
        masks = list(planes)
    if len(photos) == 1:
        photos = photos * len(masks)
    elif len(masks) == 1:
        masks = masks * len(photos)
    if not masks or len(masks) != len(photos):
        raise ValueError(f"got {len(masks)} masks for {len(photos) or 1} images; pass one mask, or one for each image")
    return [(photo, read_mask(mask, photo, grow)) for photo, mask in zip(photos, masks, strict=True)]


def _is_stack(planes: np.ndarray, photos: int) -> bool:
    """Whether a 3-D array is (B, H, W), and not one mask with channels."""
    if planes.shape[2] <= 4:
        return False
    if len(planes) == photos or len(planes) not in (3, 4) or planes.dtype == bool:
        return True
    marked = planes > (0 if planes.min() < -1 - OVERSHOOT else planes.max() / 2)
    shapes = [plane for plane in marked if plane.any() and not plane.all()]
    if all((shape ^ shapes[0]).sum() <= 0.1 * shapes[0].sum() for shape in shapes):  # one mark, in some colour
        return False
    if len(planes) == 4 and (marked[:3] & ~marked[3]).any():  # as alpha, the last would hide the others
        return True
    raise ValueError(
        f"a mask of shape {planes.shape} could be {len(planes)} masks or one in colour; "
        "pass mask[:, None] for a batch, or mask[None] for one"
    )


def _as_levels(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype.kind == "f":
        if not np.isfinite([pixels.min(), pixels.max()]).all():
            raise ValueError("the mask holds NaN or infinite values")
        return pixels.astype(np.float32, copy=False)
    return pixels.view(np.uint8) if pixels.dtype == bool else pixels


def _read_marks(pixels: np.ndarray, mode: str, photo: Photo, invert: bool, is_picture_file: bool) -> np.ndarray:
    colours = colours_to_rgb(to_unit(pixels)) if mode == "CMYK" else colour_channels(pixels, mode)
    if mode.endswith("A") and (opaque := _opaque_part(pixels[..., -1])) is not None:
        if not _is_painted_on_black(colours, opaque, photo):
            return opaque if invert else _check_strokes(colours, opaque, photo)
        colours = colours * opaque[..., None]
    strength = reduce(np.maximum, np.moveaxis(colours, 2, 0))  # many times faster than max(axis=2)
    low, peak = strength.min().item(), strength.max().item()
    are_scores = strength.dtype.kind != "u" and low != 0 and (sample(strength) == 0).mean() < 0.01
    if are_scores and low <= -0.5:  # logits
        check_not_a_photo(sample(colours).clip(0, 1), photo)
        return strength > 0
    if low < 0:  # the overshoot of a resampling filter, or a label that means "ignore"
        strength, low, peak = strength.clip(0), 0, max(peak, 0)
    if strength.dtype.kind == "f" and peak < 1 / 512:  # less than one level of 8 bits
        return np.zeros(strength.shape, bool)
    if peak > NEAR_BLACK * (white := _white(strength, peak)):
        check_not_a_photo(sample(colours), photo)
    if low >= peak / 2:
        return np.full(strength.shape, _is_all_hole(colours, peak, white, is_picture_file))
    marks = strength >= 0.5 if are_scores and white == 1 and low < NEAR_BLACK else find_marks(strength)
    check_black_backdrop(colours, marks)
    return marks


def _white(strength: np.ndarray, peak: float) -> int:
    if peak <= 1 + OVERSHOOT:
        return 1
    return 65535 if strength.dtype == np.uint16 or peak > 255 * (1 + OVERSHOOT) else 255


def _is_all_hole(colours: np.ndarray, peak: float, white: int, is_picture_file: bool) -> bool:
    """For a mask with no marks that stand out: whether it is bright all over, or dark all over."""
    if peak <= NEAR_BLACK * white:
        return False
    if np.ptp(colours, axis=(0, 1)).max() > peak / 8:
        raise ValueError("the mask has no black, so all of the photo would be repainted; paint the hole on black")
    if peak < white / 2 or (peak == 1 and is_picture_file and colours.dtype.kind == "u"):
        raise ValueError(
            f"the mask is {peak:g} all over, which could mean all of the photo or none; make it white or black"
        )
    return True


def _opaque_part(alpha: np.ndarray) -> np.ndarray | None:
    """None if no part is much more transparent than another."""
    low, peak = alpha.min().item(), alpha.max().item()
    if peak <= 0:
        return np.zeros(alpha.shape, bool)
    if low > 0.75 * peak:
        return None
    if low < peak / 2 and not (marks := find_marks(alpha)).all():
        return marks
    return alpha > (low + peak) / 2


def _is_painted_on_black(colours: np.ndarray, opaque: np.ndarray, photo: Photo) -> bool:
    """Whether the mask is an ordinary one, with some of its black backdrop missing."""
    if sample(opaque).mean() <= 0.5 or is_backdrop(~opaque) or is_part_of_a_photo(colours, opaque, photo):
        return False
    brightness = sample(colours).max(axis=2)[sample(opaque) > 0]
    peak = brightness.max()
    return bool(peak > NEAR_BLACK * _white(colours, peak) and np.median(brightness) <= NEAR_BLACK * peak)


def _check_strokes(colours: np.ndarray, opaque: np.ndarray, photo: Photo) -> np.ndarray:
    """The opaque part, if it is plainly strokes on an empty layer."""
    if not opaque.any():
        return opaque
    is_photo = is_part_of_a_photo(colours, opaque, photo)
    if is_photo or not is_backdrop(~opaque):
        raise ValueError(
            f"the mask {'looks like a photo with transparent parts' if is_photo else 'has a transparent part'}, and "
            "either part could be the hole. To repaint what is transparent, pass --invert-mask, or in Python "
            'ImageOps.invert(mask.getchannel("A")); to repaint the rest, paint it white on black'
        )
    return opaque
