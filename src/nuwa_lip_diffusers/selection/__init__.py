"""Masks from clicks, boxes and words.

The `selector` is the public face. The `detector` turns words into boxes, the `segmenter` turns boxes and clicks into
small `outlines`, and those are scaled to the photo.
"""

from .segmenter import PreparedPhoto
from .selector import Selector

__all__ = ["PreparedPhoto", "Selector"]
