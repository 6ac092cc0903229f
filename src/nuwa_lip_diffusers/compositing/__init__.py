"""Between a photo of any size and a model of one size: choosing windows, and turning their fills into pixels."""

from .canvas import Canvas
from .windows import Window

__all__ = ["Canvas", "Window"]
