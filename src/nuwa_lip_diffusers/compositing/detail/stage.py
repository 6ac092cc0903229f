"""Cutting each hole's surroundings from the photo, and writing the detailed fill back."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from scipy import ndimage

from ...photos import Photo
from ...photos.geometry import Box, bounding_box, frame_of, only_within, sparse_copy
from ...photos.pixels import colour_channels, to_unit
from ..channels import is_hidden
from ..edit import Edit
from ..membrane import spread_planes
from ..pasting import write_matched
from .pyramid import build_levels
from .synthesis import CELL, synthesise

THICKEST, LONGEST = 80, 512  # pixels of hole on the coarsest level
BAND = 3  # inside the mask's edge, the coarsest level's pixels that are matched to the photo
SURROUNDINGS = 0.4  # searched on each side of a hole, as a share of its thickness


def add_detail(edit: Edit, filled: Photo, device: torch.device) -> None:
    """Change the hole of `filled`, a finished canvas of `edit`, in place. What the photo had there is never read."""
    soft = sparse_copy(edit.hole)
    for window in chain.from_iterable(edit.rounds):
        for core, thickness in _parts(soft, window.core):
            _detail_part(edit, filled, soft, core, thickness, device)
            soft[core.slices] = False


def _parts(soft: np.ndarray, area: Box) -> Iterator[tuple[Box, float]]:
    """The box and thickness of the hole in `area`. A thin one is cut up, so that work follows it and not its box."""
    if (core := bounding_box(soft, area)) is None:
        return
    thickness = _thickness(soft[core.slices])
    if core.longest <= LONGEST * max(1, thickness / THICKEST):
        yield core, thickness
    elif core.width > core.height:
        middle = core.left + core.width // 2
        yield from chain(_parts(soft, core._replace(right=middle)), _parts(soft, core._replace(left=middle)))
    else:
        middle = core.top + core.height // 2
        yield from chain(_parts(soft, core._replace(bottom=middle)), _parts(soft, core._replace(top=middle)))


def _detail_part(
    edit: Edit, filled: Photo, soft: np.ndarray, core: Box, thickness: float, device: torch.device
) -> None:
    halvings = max(0, math.ceil(math.log2(thickness / THICKEST)))
    scale = 2**halvings
    region = core.grown(max(round(SURROUNDINGS * thickness), 6 * CELL * scale)).within(frame_of(soft))
    pixels, hole = filled.pixels[region.slices], only_within(soft, core, region)
    colours, hidden = colour_channels(pixels, filled.mode), is_hidden(pixels, filled.mode)

    padding = ((0, -region.height % (2 * scale)), (0, -region.width % (2 * scale)))
    image = to_unit(np.ascontiguousarray(np.pad(np.moveaxis(colours, 2, 0), ((0, 0), *padding), mode="edge")))
    if (unseen := hidden & ~edit.hole[region.slices]).any():
        image = spread_planes(image, np.pad(unseen, padding, mode="edge"))
    parts = image, np.pad(hole, padding), np.pad(soft[region.slices] | hidden, padding, constant_values=True)
    box = Box(*(edge // scale for edge in core.moved(-region.left, -region.top))).grown(CELL + 1)
    box = box.within(Box(0, 0, image.shape[2] // scale, image.shape[1] // scale))
    values, to_detail, unusable = (torch.from_numpy(part).to(device) for part in parts)
    levels = build_levels(values, to_detail, unusable, box, halvings)

    with torch.autocast(device.type, enabled=False):
        picture = synthesise(levels, edit.intent)
    if picture is not None:
        shown = levels[-1].box.within(frame_of(hole))
        planes = picture[:, : shown.height, : shown.width].cpu().numpy()
        known = ~(soft[region.slices][shown.slices] | hidden[shown.slices])
        # The layout meets the photo by itself. The finer bands stop short at the mask's edge.
        write_matched(planes, colours[shown.slices], hole[shown.slices], known, BAND * scale if halvings else 0)


def _thickness(hole: np.ndarray) -> float:
    step = 1 + min(hole.shape) // 128
    return max(1.0, 2 * step * ndimage.distance_transform_edt(np.pad(hole[::step, ::step], 1)).max())
