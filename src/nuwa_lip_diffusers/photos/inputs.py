"""The types that may stand for photos and masks. They name torch's tensor without importing torch."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias, Union

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from torch import Tensor

    from .photo import Photo

Array: TypeAlias = Union[np.ndarray, "Tensor"]
ImageSource: TypeAlias = Union[Image.Image, os.PathLike[str], Array, "Photo"]  # one photo or mask
ImageInput: TypeAlias = ImageSource | Sequence[ImageSource]  # one, or a batch
MaskInput: TypeAlias = ImageInput
