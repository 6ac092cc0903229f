"""The public class: checks what it is asked, and works out which objects are meant."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from ..models.devices import usable_device
from ..photos import read_photo
from ..photos.inputs import ImageSource
from .detector import Detector
from .outlines import covers, to_mask, touch, without_specks
from .segmenter import Corners, Found, Hint, Point, PreparedPhoto, Segmenter
from .weights import fetch_weights, find_weights

SEGMENTER = "facebook/sam2.1-hiera-tiny"
DETECTOR = "google/owlvit-base-patch32"


class Selector:
    """Turns clicks, a box or a phrase into a `mask_image`. docs/selecting.md has the details.

    `segmenter` is a SAM 2 model and `detector` an OWL-ViT, each a folder or a Hub repo id. Each is downloaded and
    loaded when it is first needed; only a phrase needs the detector.
    """

    def __init__(
        self,
        segmenter: str | os.PathLike[str] | None = None,
        detector: str | os.PathLike[str] | None = None,
        device: str | torch.device = "cpu",
    ) -> None:
        self._sources = segmenter or SEGMENTER, detector or DETECTOR
        self.device = usable_device(device)

    def is_downloaded(self, *, text: bool = True) -> bool:
        return all(map(find_weights, self._sources[: 1 + text]))

    def download(self, *, text: bool = True) -> None:
        """Fetch the weights ahead of their first use. Without `text`, only those for clicks and boxes."""
        for source in self._sources[: 1 + text]:
            fetch_weights(source)

    def prepare(self, image: ImageSource) -> PreparedPhoto:
        """Pass the result in place of the image, and every call after the first is quick."""
        return PreparedPhoto.of(read_photo(image))

    def __call__(
        self,
        image: ImageSource | PreparedPhoto,
        text: str | None = None,
        *,
        points: Sequence[Sequence[float]] = (),
        exclude: Sequence[Sequence[float]] = (),
        box: Sequence[float] | None = None,
        grow: bool = True,
    ) -> np.ndarray:
        """bool (H, W), true on what `text` names, on the object in `box` and on the objects under `points`.

        `exclude` takes away what lies under its points. A point is (x, y) and a box is (left, top, right, bottom), in
        the upright photo's pixels. `grow` adds a margin, so that a removal leaves no rim.
        """
        photo = image if isinstance(image, PreparedPhoto) else self.prepare(image)
        wanted, unwanted = _read_points(points, photo.size), _read_points(exclude, photo.size)
        boxes = [] if box is None else [_read_box(box, photo.size)]
        if text is not None:
            boxes += self._matches(photo, text)
        if not boxes and not wanted:
            raise ValueError("say what to select: a phrase, a point or a box")

        objects = [self._segmenter.find(photo, Hint(corners)) for corners in boxes]
        for point in wanted:
            self._add(photo, objects, point)
        if not any((found.outline > 0).any() for found in objects):
            raise ValueError("no object was found there; try another point, or a box around it")
        for point in unwanted:
            objects = [self._without(photo, found, point) for found in objects]
        return to_mask([without_specks(found.outline) for found in objects], photo.size, grow)

    @cached_property
    def _segmenter(self) -> Segmenter:
        return Segmenter(fetch_weights(self._sources[0]), self.device)

    @cached_property
    def _detector(self) -> Detector:
        return Detector(fetch_weights(self._sources[1]), self.device)

    def _matches(self, photo: PreparedPhoto, text: str) -> list[Corners]:
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"the phrase must name something, such as “a dog”, not {text!r}")
        if text not in photo.matches:
            photo.matches[text] = self._detector.find(photo, text)
        if not photo.matches[text]:
            raise ValueError(f"nothing in the photo matches “{text}”; try other words, a click or a box")
        return photo.matches[text]

    def _add(self, photo: PreparedPhoto, objects: list[Found], point: Point) -> None:
        """The model takes all points for one object, so a point joins only an object that its own outline touches."""
        alone = self._segmenter.find(photo, Hint(points=(point,)))
        for index, found in enumerate(objects):
            if touch(found.outline, alone.outline):
                joined = self._segmenter.find(photo, found.hint.including(point))
                # With both of its parts, so that a click never selects less than it would alone.
                outline = np.maximum.reduce([found.outline, alone.outline, joined.outline])
                objects[index] = replace(joined, outline=outline)
                return
        objects.append(alone)

    def _without(self, photo: PreparedPhoto, found: Found, point: Point) -> Found:
        if not covers(found.outline, point, photo.size):
            return found
        rest = self._segmenter.find(photo, found.hint.excluding(point))
        if covers(rest.outline, point, photo.size):  # The model sees no such part, so the whole object is unwanted.
            return replace(rest, outline=-np.abs(rest.outline))
        return replace(rest, outline=np.minimum(found.outline, rest.outline))


def _read_points(points: Sequence[Sequence[float]], size: tuple[int, int]) -> list[Point]:
    if len(points) and np.shape(points)[1:] != (2,):
        raise ValueError(f"points must be a list of (x, y) pairs, not {points!r}")
    for x, y in points:
        if not (0 <= x < size[0] and 0 <= y < size[1]):
            raise ValueError(f"the point {x:g},{y:g} is outside the photo, which is {size[0]} x {size[1]} upright")
    return [(float(x), float(y)) for x, y in points]


def _read_box(box: Sequence[float], size: tuple[int, int]) -> Corners:
    if np.shape(box) != (4,):
        raise ValueError(f"a box is (left, top, right, bottom), not {box!r}")
    left, top, right, bottom = np.clip(np.asarray(box, float), 0, size * 2).tolist()
    if not (left < right and top < bottom):
        raise ValueError(
            f"the box {','.join(f'{edge:g}' for edge in box)} holds none of the photo, which is {size[0]} x {size[1]} "
            "upright; give its left, top, right and bottom"
        )
    return left, top, right, bottom
