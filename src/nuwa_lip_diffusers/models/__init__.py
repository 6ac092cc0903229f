"""The two networks. No sampling and no image files.

Shapes throughout: B images, S pixels a side, G cells a side, N = G * G cells in row-major order, T text positions.
Pixels are RGB in [-1, 1]. In every mask, True is the hole.
"""

from .cache import KeyValueCache
from .defect_free import blank, shrink_mask
from .mps2s import Context, MPS2SModel, SlotInputs, hole_loss
from .pixels import to_pictures, to_pixels
from .vqgan import DFVQGANModel, Encoding

__all__ = [
    "Context",
    "DFVQGANModel",
    "Encoding",
    "KeyValueCache",
    "MPS2SModel",
    "SlotInputs",
    "blank",
    "hole_loss",
    "shrink_mask",
    "to_pictures",
    "to_pixels",
]
