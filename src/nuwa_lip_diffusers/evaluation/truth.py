"""What a scorer is given and what it gives. Pictures are uint8 (H, W, 3), and holes bool (H, W)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor
from transformers import CLIPImageProcessorPil, CLIPModel

Scores = dict[str, float | np.ndarray]  # NaN where a metric does not apply; arrays are feature vectors


@dataclass(frozen=True)
class Truth:
    """What pictures are held against."""

    photo: np.ndarray
    hole: np.ndarray
    caption: str
    blemish: bool = False  # a speck, a spot or a wire on a plain area


# All methods' pictures of one photo go together, so that the networks read the photo and the caption once.
Scorer = Callable[[Sequence[np.ndarray], Truth], list[Scores]]


def clip_input(clip: CLIPModel, pictures: Sequence[Image.Image]) -> Tensor:
    side = clip.config.vision_config.image_size
    prepare = CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size={"height": side, "width": side})
    return prepare(pictures, return_tensors="pt").pixel_values
