"""Between 8-bit pictures and the pixels that the models read and write."""

from torch import Tensor

_HALF_RANGE = 127.5


def to_pixels(pictures: Tensor) -> Tensor:
    """uint8 (..., H, W, 3) to float32 (..., 3, H, W) in [-1, 1]."""
    return pictures.movedim(-1, -3) / _HALF_RANGE - 1


def to_pictures(pixels: Tensor) -> Tensor:
    """(..., 3, H, W) to uint8 (..., H, W, 3). Values beyond [-1, 1] are clipped."""
    return ((pixels.float().clamp(-1, 1) + 1) * _HALF_RANGE).round().byte().movedim(-3, -1)
