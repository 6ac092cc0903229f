"""What a result inherits from its photo.

Only what is known to be harmless is carried over, by name: anything else could be a preview of what was removed, or a
description of it. Metadata is a dictionary in the form of Pillow's `Image.info`, so it survives a trip through a PIL
image.
"""

from .reading import COLOUR_KEYS, ENCODING_KEYS, Metadata, iptc_of, select_metadata

__all__ = ["COLOUR_KEYS", "ENCODING_KEYS", "Metadata", "iptc_of", "select_metadata"]
