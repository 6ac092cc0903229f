"""Healing specks and thin lines without a model: each piece takes the nearby patch that best fits around it.

The patch gives the texture and any edge that crosses the piece, and a membrane takes up the difference in colour.
Pieces are worked on in batches: images are float32 (pieces, C, H, W) with white at 1, and masks (pieces, 1, H, W).
"""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from torch import Tensor

from ..photos import Photo
from ..photos.geometry import sparse_copy
from ..photos.pixels import from_unit, to_unit
from .blemishes import Pieces, find_pieces
from .channels import is_hidden
from .membrane import spread_planes

# For each size of piece in pixels, how uneven the membrane may be before the model knows better than a patch.
TOLERANCES = {16: math.inf, 24: 5 / 255, 32: 4 / 255, 48: 2.5 / 255}
TILE, REGION = 2, 5  # the sides of what is compared and of what is searched, in pieces
PIXELS_AT_ONCE = 2**18  # of regions; more would leave the processor's cache
KEPT_COLOUR = 0.3  # the share of a patch's mean error that counts, since the membrane removes it
INSIDE = 0.15  # the weight of the piece's own pixels, guessed smooth, so that no patch brings another speck
DISTANCE = 0.15  # the share added to a patch's error for each piece's length that it lies away
FAINT = 0.5 / 255  # differences below this mean nothing


def heal(photo: Photo, hole: np.ndarray) -> tuple[Photo, np.ndarray]:
    """The photo with the thin parts of `hole` (H, W) healed, and the hole that is left. Neither input changes."""
    if not (found := list(find_pieces(hole, TOLERANCES))):
        return photo, hole
    photo, hole, left = replace(photo, pixels=photo.pixels.copy()), np.ascontiguousarray(hole), sparse_copy(hole)
    for pieces in found:
        numbers, at_once = np.arange(len(pieces.centres)), PIXELS_AT_ONCE // (REGION * pieces.size) ** 2
        for batch in np.split(numbers, numbers[at_once::at_once]):
            places, values = _heal_pieces(photo, hole, pieces, batch)
            photo.pixels[places], left[places] = from_unit(values, photo.pixels.dtype), False
    return photo, left


def _heal_pieces(
    photo: Photo, hole: np.ndarray, pieces: Pieces, numbers: np.ndarray
) -> tuple[tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The rows and columns of the pixels that a patch suits, and their new values (pixels, C)."""
    side, margin = TILE * pieces.size, (REGION - TILE) * pieces.size // 2
    tile = np.s_[..., margin:-margin, margin:-margin]
    rows, columns = pieces.centres[numbers].T[..., None] + np.arange(-side // 2 - margin, side // 2 + margin)
    rows, columns = rows[:, None, :, None], columns[:, None, None, :]
    inside = (rows >= 0) & (rows < hole.shape[0]) & ((columns >= 0) & (columns < hole.shape[1]))
    flat = rows * hole.shape[1] + columns
    rows, columns = (np.broadcast_to(index, flat.shape)[tile] for index in (rows, columns))

    pixels = photo.pixels.reshape(hole.size, -1).take(flat[:, 0], axis=0, mode="clip")
    in_hole = inside & hole.take(flat, mode="clip")
    hidden = inside & ~in_hole & is_hidden(pixels, photo.mode)[:, None]
    usable = inside & ~in_hole & ~hidden
    region = to_unit(np.where(usable, np.ascontiguousarray(np.moveaxis(pixels, 3, 1)), 0))
    own = in_hole[tile] & (pieces.at(rows, columns) == numbers[:, None, None, None])

    near = ndimage.maximum_filter(own, pieces.size // 2 + 1, axes=(2, 3))
    guess, weights = spread_planes(region[tile], ~usable[tile]), (near & usable[tile]) + np.float32(INSIDE) * own
    costs = _costs(*map(torch.from_numpy, (region, usable, guess, weights, near & inside[tile]))).numpy()
    down, across = np.divmod(costs.reshape(len(costs), -1).argmin(1), costs.shape[-1])
    source, sound = (
        sliding_window_view(planes, (side, side), axis=(2, 3))[np.arange(len(costs)), :, down, across]
        for planes in (region, usable)
    )
    membrane = spread_planes(guess - source, ~(usable[tile] & sound))

    fits = membrane.std((2, 3), where=own).max(1) <= TOLERANCES[pieces.size] + _texture(source)
    fits &= np.isfinite(costs.min((1, 2))) & ~hidden[tile].any((1, 2, 3))  # a cut-out's outline needs more care
    own &= fits[:, None, None, None]
    return (rows[own], columns[own]), np.moveaxis(source + membrane, 1, 3)[own[:, 0]]


def _texture(patches: np.ndarray) -> np.ndarray:
    """(pieces,): the usual step in the smoothest direction. Gravel hides a misfit, but edges and stripes show it."""
    grid = patches[..., ::3, ::3]
    own, right, below, across = grid[..., :-1, :-1], grid[..., :-1, 1:], grid[..., 1:, :-1], grid[..., 1:, 1:]
    steps = np.abs([own - right, own - below, own - across, right - below])
    return np.median(steps, axis=(2, 3, 4)).min(0)


def _costs(region: Tensor, usable: Tensor, tile: Tensor, weights: Tensor, needed: Tensor) -> Tensor:
    """(pieces, rows, columns): how badly the patch with each corner matches `tile`, whose pixels count by `weights`.

    It is infinite if any `needed` pixel is not usable there. Each sum over a patch is a correlation, done by FFT.
    """
    shape, corners = region.shape[2:], region.shape[2] - tile.shape[2] + 1

    def spectrum(planes: Tensor) -> Tensor:
        return torch.fft.rfft2(planes.float(), shape)

    def at_corners(product: Tensor) -> Tensor:
        return torch.fft.irfft2(product, shape)[..., :corners, :corners]

    weights = weights / weights.sum((2, 3), keepdim=True)
    mean = (weights * tile).sum((2, 3), keepdim=True)
    region, tile = region - mean, tile - mean
    values, by_weights = spectrum(region), spectrum(weights).conj()
    products = (values * spectrum(weights * tile).conj()).sum(1, keepdim=True)
    errors = at_corners(spectrum(region.square().sum(1, keepdim=True)) * by_weights - 2 * products)
    errors += (weights * tile.square()).sum((1, 2, 3), keepdim=True) + FAINT**2
    errors -= (1 - KEPT_COLOUR) * at_corners(values * by_weights).square().sum(1, keepdim=True)

    away = (torch.arange(corners) - corners // 2) * (TILE / tile.shape[2])
    errors *= 1 + DISTANCE * torch.hypot(away[:, None], away)
    return errors.masked_fill_(at_corners(spectrum(~usable) * spectrum(needed).conj()) > 0.5, torch.inf)[:, 0]
