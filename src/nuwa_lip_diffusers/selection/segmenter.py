"""SAM 2: from clicks and a box to the outline of one object.

transformers' own processor for it needs torchvision, so the resizing and scaling are done here.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import Sam2Config, Sam2Model
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from ..photos import Photo

SIDE = 1024  # every photo is squeezed into a square of this many pixels
WHOLE_OBJECT_BONUS = 0.3  # a click may mean a button, a coat or a person: the largest that scores nearly best wins
REMEMBERED_OUTLINES = 128  # of 256 kB each

Point = tuple[float, float]  # x, y
Corners = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True)
class Hint:
    """What is known of one object, in the photo's pixels."""

    box: Corners | None = None
    points: tuple[Point, ...] = ()
    exclude: tuple[Point, ...] = ()

    def including(self, point: Point) -> "Hint":
        return replace(self, points=(*self.points, point))

    def excluding(self, point: Point) -> "Hint":
        return replace(self, exclude=(*self.exclude, point))


@dataclass(frozen=True, eq=False)
class Found:
    """`outline` is logits, float32 (256, 256), over the whole photo: positive on the object."""

    hint: Hint
    outline: np.ndarray


@dataclass(eq=False)
class PreparedPhoto:
    """A photo as one `Selector` sees it, with what that has worked out so far. `size` is (width, height)."""

    size: tuple[int, int]
    square: Image.Image = field(repr=False)  # RGB, SIDE x SIDE
    segmenter_features: list[Tensor] | None = field(default=None, repr=False)
    detector_features: Tensor | None = field(default=None, repr=False)
    found: dict[Hint, Found] = field(default_factory=dict, repr=False)
    matches: dict[str, list[Corners]] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, photo: Photo) -> "PreparedPhoto":
        return cls(photo.size, Image.fromarray(photo.to_rgb()).resize((SIDE, SIDE), Image.Resampling.BILINEAR))


class Segmenter:
    def __init__(self, folder: Path, device: torch.device) -> None:
        config = Sam2Config.from_json_file(folder / "config.json")  # from_pretrained warns that it is a video model's
        self.model = Sam2Model.from_pretrained(folder, config=config, dtype=torch.float32).to(device)
        self.device = device

    def find(self, photo: PreparedPhoto, hint: Hint) -> Found:
        if hint not in photo.found:
            if len(photo.found) >= REMEMBERED_OUTLINES:
                photo.found.clear()
            photo.found[hint] = self._decode(photo, hint)
        return photo.found[hint]

    def _encode(self, square: Image.Image) -> list[Tensor]:
        pixels = torch.from_numpy(np.array(square)) / 255
        pixels = (pixels - torch.tensor(IMAGENET_DEFAULT_MEAN)) / torch.tensor(IMAGENET_DEFAULT_STD)
        features = self.model.get_image_embeddings(pixels.permute(2, 0, 1)[None].to(self.device))
        return [level.contiguous() for level in features]  # which makes each click quicker

    @torch.no_grad()
    def _decode(self, photo: PreparedPhoto, hint: Hint) -> Found:
        photo.segmenter_features = photo.segmenter_features or self._encode(photo.square)
        scale, inputs = SIDE / torch.tensor(photo.size), {}
        if points := hint.points + hint.exclude:
            inputs["input_points"] = torch.tensor([[points]]) * scale
            inputs["input_labels"] = torch.tensor([[[1] * len(hint.points) + [0] * len(hint.exclude)]])
        if hint.box is not None:
            inputs["input_boxes"] = torch.tensor([[hint.box]]) * scale.repeat(2)
        output = self.model(
            image_embeddings=photo.segmenter_features,
            multimask_output=hint.box is None and len(points) == 1,
            **{name: tensor.to(self.device) for name, tensor in inputs.items()},
        )
        logits, scores = output.pred_masks[0, 0], output.iou_scores[0, 0]  # (candidates, 256, 256), (candidates,)
        areas = (logits > 0).sum(dim=(1, 2)) * (scores >= scores.max() - WHOLE_OBJECT_BONUS)
        return Found(hint, logits[areas.argmax()].clone().numpy(force=True))
