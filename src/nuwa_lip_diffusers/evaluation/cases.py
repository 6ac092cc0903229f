"""What every method is asked: photos, each with a hole, a caption and a seed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Literal, get_args

import numpy as np
from PIL import Image, ImageOps

from ..data import Example, PhotoDataset
from ..data.layouts import MaskedExample
from ..data.masks import SHAPES
from ..photos import Photo, read_mask, read_photo
from ..photos.geometry import bounding_box, frame_of, scale_hole
from .holes import insertion_holes, retouching_holes

PAPER_AREAS = {"coco": 0.315, "flickr": 0.483, "vg": 0.146}  # the mean holes of MaskCOCO, MaskFlickr and MaskVG
AREA_SPREAD = 0.5  # holes vary evenly by up to this share of their mean
HALVES = {None: (0, 1), "tune": (0, 2), "report": (1, 2)}  # the first position in the data, and the step
LEAST_CONTEXT = 256  # pixels of a large photo that methods get on each side of a hole, or else half its length
SMALLEST_SIDE = 64
OBJECT = "object"  # among `Protocol.shapes`: the box of an object that the data outlines

Mode = Literal["captions", "retouching", "insertion"]


@dataclass(frozen=True)
class Protocol:
    """Which photos are used, and the holes for those that bring none. Only `seed` changes masks and sampling.

    `size`, `area` and `shapes` are for the mode "captions". The others work at each photo's own resolution.
    """

    size: int = 256
    area: float = PAPER_AREAS["coco"]
    shapes: tuple[str, ...] = ("box", "free_form")
    seed: int = 0
    half: str | None = None
    limit: int | None = None
    mode: Mode = "captions"

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise ValueError(f"the mode must be one of {', '.join(get_args(Mode))}, not {self.mode!r}")
        if self.size % 8 or not 32 <= self.size <= 4096:
            raise ValueError(f"the size must be a multiple of 8 from 32 to 4096, not {self.size}")
        if self.seed < 0:
            raise ValueError(f"the seed must be 0 or more, not {self.seed}")
        if self.limit is not None and self.limit < 1:
            raise ValueError(f"the limit must be 1 or more, not {self.limit}")

    @property
    def needs_objects(self) -> bool:
        return self.mode == "captions" and OBJECT in self.shapes


@dataclass(frozen=True)
class Case:
    position: int  # in the whole data set
    name: str
    caption: str
    seed: int
    photo: np.ndarray  # uint8 (H, W, 3)
    hole: np.ndarray  # bool (H, W)
    blemish: bool = False


def read_cases(dataset: PhotoDataset, protocol: Protocol) -> Iterator[Case]:
    """One case at a time. Those that cannot be read go to `dataset.skipped`."""

    def readable() -> Iterator[list[Case]]:
        make = _caption_cases if protocol.mode == "captions" else _full_size_cases
        for position, example in _choose(dataset, protocol.half):
            try:
                yield list(make(position, example, protocol, np.random.default_rng([protocol.seed, position])))
            except ValueError as error:
                dataset.skipped[example.name] = str(error)

    return chain.from_iterable(islice(readable(), protocol.limit))


def _choose(dataset: PhotoDataset, half: str | None) -> Iterable[tuple[int, Example]]:
    start, step = HALVES[half]
    chosen = islice(enumerate(dataset), start, None, step)
    if dataset.count is None:
        return chosen
    listed = list(chosen)  # Shuffled, so that a limit or the page's first rows do not show one class only.
    return [listed[index] for index in np.random.default_rng(0).permutation(len(listed))]


def _caption_cases(position: int, example: Example, protocol: Protocol, rng: np.random.Generator) -> Iterator[Case]:
    seed, size, photo = int(rng.integers(2**31)), (protocol.size, protocol.size), example.read()
    picture = Image.fromarray(photo.to_rgb())
    if isinstance(example, MaskedExample):  # stretched, since a crop could cut the hole away
        picture = picture.resize(size, Image.Resampling.LANCZOS)
        hole = _given_hole(example, photo, size)
    else:
        picture = ImageOps.fit(picture, size, Image.Resampling.LANCZOS)
        area = protocol.area * rng.uniform(1 - AREA_SPREAD, 1 + AREA_SPREAD)
        shape = rng.choice(protocol.shapes)
        hole = _object_hole(example, photo, size, area) if shape == OBJECT else SHAPES[shape](rng, size, area)
    yield Case(position, example.name, example.caption, seed, np.asarray(picture), hole)


def _full_size_cases(position: int, example: Example, protocol: Protocol, rng: np.random.Generator) -> Iterator[Case]:
    photo = example.read().to_rgb()
    if min(photo.shape[:2]) < SMALLEST_SIDE:
        raise ValueError(f"it is less than {SMALLEST_SIDE} pixels on a side")
    holes = (
        retouching_holes(photo, rng) if protocol.mode == "retouching" else insertion_holes(photo, rng, position // 2)
    )
    for kind, box, shape, prompt, blemish in holes:
        crop = box.grown(max(LEAST_CONTEXT, box.longest // 2)).within(frame_of(photo))
        hole = np.zeros((crop.height, crop.width), bool)
        hole[box.moved(-crop.left, -crop.top).slices] = shape
        seed = int(rng.integers(2**31))
        yield Case(position, f"{example.name}, {kind}", prompt, seed, photo[crop.slices], hole, blemish)


def _object_hole(example: Example, photo: Photo, size: tuple[int, int], area: float) -> np.ndarray:
    """The box, in the centre crop, of the object whose box covers the share nearest to `area`."""
    masks = (Image.fromarray(region.mask(photo.pixels.shape[:2])) for region in example.regions)
    boxes = [box for mask in masks if (box := bounding_box(np.asarray(ImageOps.fit(mask, size))))]
    hole = np.zeros(size, bool)
    shares = {box: box.width * box.height / hole.size for box in boxes if box != frame_of(hole)}
    if not shares:
        raise ValueError("no object's box marks a part of its centre crop")
    hole[min(shares, key=lambda box: abs(shares[box] - area)).slices] = True
    return hole


def _given_hole(example: MaskedExample, photo: Photo, size: tuple[int, int]) -> np.ndarray:
    mask = read_photo(example.mask)
    stretched_already = mask.size[0] == mask.size[1]
    hole = scale_hole(read_mask(mask, photo.resized(size) if stretched_already else photo), size)
    if not hole.any():
        raise ValueError(f"{example.mask} marks no hole")
    return hole
