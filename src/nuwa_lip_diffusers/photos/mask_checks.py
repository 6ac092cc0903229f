"""Telling a mask from what is given by mistake for one: a photo, a screenshot, or a picture of another shape."""

import numpy as np
from scipy import ndimage

from .photo import Photo
from .pixels import colour_channels

SAMPLE_SIDE = 128  # what a mask depicts is judged on about this many pixels a side
ADVICE = "a mask is black, with paint of any colour where to repaint"


def sample(pixels: np.ndarray, side: int = SAMPLE_SIDE) -> np.ndarray:
    rows, columns = (max(1, length // side) for length in pixels.shape[:2])
    return pixels[::rows, ::columns].astype(np.float32)


def check_shape(mask_size: tuple[int, int], photo_size: tuple[int, int]) -> None:
    """Both are (width, height)."""

    def same_shape(width: int, height: int) -> bool:  # up to a pixel of rounding in the smaller of the two
        return abs(width * photo_size[1] - height * photo_size[0]) < max(width, height, *photo_size)

    if not same_shape(*mask_size):
        hint = "; paint it on the photo as a viewer shows it, upright" if same_shape(*mask_size[::-1]) else ""
        sizes = "the mask is {} x {} and the photo is {} x {}".format(*mask_size, *photo_size)
        raise ValueError(f"{sizes}, another shape{hint}")


def is_backdrop(area: np.ndarray) -> bool:
    """Whether `area`, bool (H, W), surrounds the rest: it reaches all four sides, and takes up most of their length."""
    sides = [area[0], area[-1], area[:, 0], area[:, -1]]
    return all(side.any() for side in sides) and bool(np.concatenate(sides).mean() > 0.5)


def check_black_backdrop(colours: np.ndarray, marks: np.ndarray) -> None:
    """Where marks cover most of a mask and differ in colour, the commonest is likely a backdrop, as in a screenshot."""
    if sample(marks).mean() <= 0.5 or is_backdrop(~marks):
        return
    shown = sample(colours, 4 * SAMPLE_SIDE)
    inside = ndimage.minimum_filter(sample(marks, 4 * SAMPLE_SIDE), 3) > 0  # without the edges, where JPEG smears
    paint = shown[inside]
    if not paint.size:
        return
    brightness = paint.max(axis=1, keepdims=True)
    hues = paint / np.maximum(brightness, 1e-6)
    other_hue = np.abs(hues - np.median(hues, axis=0)).max(axis=1) > 0.4
    flat = (ndimage.morphological_gradient(shown.max(axis=2), 3) == 0)[inside]
    other_level = flat & (np.abs(brightness[:, 0] - np.median(brightness)) > 0.3 * brightness.max())
    if (other_hue | (other_level & (flat.mean() > 0.8))).mean() > 0.0005:
        raise ValueError(f"the mask's backdrop is not black, so most of the photo would be repainted; {ADVICE}")


def check_not_a_photo(mask: np.ndarray, photo: Photo) -> None:
    """`mask` is a sample, (H, W, C)."""
    picture = sample(colour_channels(photo.pixels, photo.mode))
    is_picture, shaded = _is_picture(mask), _mid_tones(mask).mean() > 0.3
    if (is_picture or shaded) and _mid_tones(picture).mean() < 0.02 and picture.min() < picture.max() / 8:
        raise ValueError(f"the mask looks like a photo and the image like a mask: are they swapped? {ADVICE}")
    if is_picture or (shaded and _shows_the_photo(mask, picture)):
        raise ValueError(f"the mask looks like a photo; {ADVICE}")


def is_part_of_a_photo(colours: np.ndarray, opaque: np.ndarray, photo: Photo) -> bool:
    """Whether the `opaque` part of a mask's `colours` is a photo, and not paint."""
    shown = sample(opaque) > 0
    visible = sample(colours) * shown[..., None]
    rows, columns = (
        (np.arange(count) * max(1, length // SAMPLE_SIDE) + 0.5) * theirs / length
        for count, length, theirs in zip(shown.shape, opaque.shape, photo.pixels.shape, strict=False)
    )
    beneath = colour_channels(photo.pixels, photo.mode)[np.ix_(rows.astype(int), columns.astype(int))]
    pair = np.array([visible[shown].mean(axis=1), beneath[shown].mean(axis=1)])
    follows_photo = pair.shape[1] > 30 and np.ptp(pair, axis=1).all() and np.corrcoef(pair)[0, 1] > 0.8
    return bool(follows_photo) or _is_picture(visible)


def _shows_the_photo(mask: np.ndarray, picture: np.ndarray) -> bool:
    """Whether most of the mask's mid-tones are the photo's own, as when someone paints straight onto it."""
    return mask.shape == picture.shape and bool((mask == picture).all(axis=2)[_mid_tones(mask)].mean() > 0.5)


def _mid_tones(colours: np.ndarray) -> np.ndarray:
    brightness = colours.max(axis=2)
    return (brightness > 0.1 * brightness.max()) & (brightness < 0.9 * brightness.max())


def _is_picture(colours: np.ndarray) -> bool:
    """A mask's mid-tones are flat paint or the slopes of soft edges. A photo's are full of small peaks and pits."""
    if min(colours.shape[:2]) < 3:
        return False
    brightness = colours.max(axis=2)
    down, across = np.diff(brightness, axis=0)[:, 1:-1], np.diff(brightness, axis=1)[1:-1]
    turns = (down[1:] * down[:-1] < 0) | (across[:, 1:] * across[:, :-1] < 0)
    black = brightness <= 0.04 * brightness.max()
    inner = _mid_tones(colours) & ~ndimage.maximum_filter(black, 5)  # JPEG rings along a mask's edges
    return bool((turns & inner[1:-1, 1:-1]).mean() > 0.06 + 0.25 * black.mean())
