"""Masks as people paint them, read as one boolean hole."""

from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
from scipy import ndimage

from .geometry import grow_hole, scale_hole
from .photo import Photo
from .pixels import colour_channels, colours_to_rgb, to_unit
from .sources import decode, is_array, split_batch

SAMPLE_SIDE = 128  # what a mask depicts is judged on about this many pixels a side


def read_mask(source: Any, photo: Photo, grow: int = 0) -> np.ndarray:
    """bool (H, W) at the photo's size, true in the hole, which `grow` widens by that many of the photo's pixels."""
    if not isinstance(grow, Integral) or grow < 0:
        raise ValueError(f"mask_grow must be a whole number of pixels, 0 or more, not {grow!r}")
    pixels, mode, _ = (source.pixels, source.mode, None) if isinstance(source, Photo) else decode(source, "mask")
    hole = pixels[..., 0] if pixels.dtype == bool and mode == "L" else _find_hole(pixels, mode, photo)
    _check_shape(hole.shape[::-1], photo.size)
    return grow_hole(scale_hole(hole, photo.size), int(grow))


def read_masks(mask_image: Any, photos: list[Photo], grow: int = 0) -> list[tuple[Photo, np.ndarray]]:
    """Pair photos with holes. One mask serves many photos, and one photo many masks."""
    masks = list(mask_image) if _is_stack(mask_image, len(photos)) else split_batch(mask_image)
    if len(photos) == 1:
        photos = photos * len(masks)
    elif len(masks) == 1:
        masks = masks * len(photos)
    if not masks or len(masks) != len(photos):
        raise ValueError(f"got {len(masks)} masks for {len(photos) or 1} images; pass one mask, or one for each image")
    return [(photo, read_mask(mask, photo, grow)) for photo, mask in zip(photos, masks, strict=True)]


def _is_stack(source: Any, photos: int) -> bool:
    """Whether a 3-D array is (B, H, W), and not one mask with channels."""
    if not is_array(source) or source.ndim != 3 or source.shape[2] <= 4:
        return False
    return len(source) == photos or len(source) not in (3, 4) or "bool" in str(source.dtype)


def _check_shape(mask: tuple[int, ...], photo: tuple[int, int]) -> None:
    def same_shape(width: int, height: int) -> bool:  # up to a pixel of rounding in the smaller of the two
        return abs(width * photo[1] - height * photo[0]) < max(width, height, *photo)

    if not same_shape(*mask):
        hint = "; paint it on the photo as a viewer shows it, upright" if same_shape(*mask[::-1]) else ""
        raise ValueError(
            f"the mask is {mask[0]} x {mask[1]} and the photo is {photo[0]} x {photo[1]}, another shape{hint}"
        )


def _find_hole(pixels: np.ndarray, mode: str, photo: Photo) -> np.ndarray:
    if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
        raise ValueError("the mask holds NaN or infinite values")
    colours = colours_to_rgb(to_unit(pixels)) if mode == "CMYK" else colour_channels(pixels, mode)
    if mode.endswith("A"):
        opaque = _from_half_peak(pixels[..., -1])
        if not opaque.all():
            return _find_strokes(colours, opaque)
    _check_not_a_photo(_sample(colours), _sample(colour_channels(photo.pixels, photo.mode)))
    hole = _from_half_peak(_brightness(colours))
    if hole.all() and np.ptp(_sample(colours), axis=(0, 1)).max() > colours.max() / 4:
        raise ValueError("the mask has no black, so all of the photo would be repainted; paint the hole on black")
    return hole


def _find_strokes(colours: np.ndarray, opaque: np.ndarray) -> np.ndarray:
    """The hole of a partly transparent mask: its strokes, whatever their colour."""
    if not opaque.any():
        return opaque
    advice = "paint the hole white on black, or as strokes on an empty layer"
    shown = _sample(opaque) > 0
    visible = _sample(colours) * shown[..., None]
    if _is_picture(visible):
        raise ValueError(f"the mask looks like a photo with transparent parts, and either could be the hole; {advice}")
    brightness = _brightness(visible)[shown]
    if shown.mean() <= 0.5 or brightness.min() > brightness.max() / 8:
        return opaque
    if brightness.max() > 0:  # painted on black, with some of the backdrop missing
        return _from_half_peak(_brightness(colours) * opaque)
    if opaque[[0, -1]].all() and opaque[:, [0, -1]].all():
        raise ValueError(f"the mask is black with a transparent part, and either could be the hole; {advice}")
    return opaque


def _brightness(colours: np.ndarray) -> np.ndarray:
    return reduce(np.maximum, np.moveaxis(colours, 2, 0))  # many times faster than max(axis=2)


def _from_half_peak(strength: np.ndarray) -> np.ndarray:
    hole, row_peaks = np.zeros(strength.shape, bool), strength.max(axis=1)
    if (peak := row_peaks.max().item()) > 0:
        half = peak / 2 if isinstance(peak, float) else (peak + 1) // 2
        rows = row_peaks >= half  # the other rows stay unwritten, and so take no memory
        hole[rows] = strength[rows] >= half
    return hole


def _sample(pixels: np.ndarray) -> np.ndarray:
    rows, columns = (max(1, length // SAMPLE_SIDE) for length in pixels.shape[:2])
    return pixels[::rows, ::columns].astype(np.float32)


def _check_not_a_photo(mask: np.ndarray, photo: np.ndarray) -> None:
    """Both are samples, (H, W, C)."""
    advice = "a mask is white, or one colour, where to repaint and black elsewhere"
    is_picture, shaded = _is_picture(mask), _mid_tones(mask).mean() > 0.3
    if (is_picture or shaded) and _mid_tones(photo).mean() < 0.02 and photo.min() < photo.max() / 8:
        raise ValueError(f"the mask looks like a photo and the image like a mask: are they swapped? {advice}")
    if is_picture or (shaded and np.array_equal(mask, photo)):
        raise ValueError(f"the mask looks like a photo; {advice}")


def _mid_tones(sample: np.ndarray) -> np.ndarray:
    brightness = _brightness(sample)
    return (brightness > 0.1 * brightness.max()) & (brightness < 0.9 * brightness.max())


def _is_picture(sample: np.ndarray) -> bool:
    """A mask's mid-tones are flat paint or the slopes of soft edges. A photo's are full of small peaks and pits."""
    if min(sample.shape[:2]) < 3:
        return False
    brightness = _brightness(sample)
    down, across = np.diff(brightness, axis=0)[:, 1:-1], np.diff(brightness, axis=1)[1:-1]
    turns = (down[1:] * down[:-1] < 0) | (across[:, 1:] * across[:, :-1] < 0)
    black = brightness <= 0.04 * brightness.max()
    inner = _mid_tones(sample) & ~ndimage.maximum_filter(black, 5)  # JPEG rings along a mask's edges
    return bool((turns & inner[1:-1, 1:-1]).mean() > 0.06 + 0.25 * black.mean())
