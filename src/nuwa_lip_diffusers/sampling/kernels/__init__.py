"""Triton kernels for the decoder pass. Importing this package needs Triton.

They work on P = rows * width slots, one decoder row after another, and they sum in float32 in a fixed order.
"""

from .attention import attend_to_cache, attend_to_memory
from .draw import draw_and_move
from .linear import linear, linear_in_parts, project_into_cache
from .residual import add_and_normalise, embed_and_normalise
from .span import Span

__all__ = [
    "Span",
    "add_and_normalise",
    "attend_to_cache",
    "attend_to_memory",
    "draw_and_move",
    "embed_and_normalise",
    "linear",
    "linear_in_parts",
    "project_into_cache",
]
