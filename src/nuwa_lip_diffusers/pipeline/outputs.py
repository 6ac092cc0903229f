"""Finished photos to what the caller asked for."""

from typing import Literal, get_args

import numpy as np
import torch
from PIL import Image
from transformers import CLIPImageProcessorPil, PreTrainedModel

from ..photos import Photo, read_photo

OutputType = Literal["pil", "np", "pt", "photo", "latent"]
OUTPUT_TYPES = get_args(OutputType)
Images = list[Image.Image] | list[Photo] | np.ndarray | list[np.ndarray] | torch.Tensor | list[torch.Tensor]


def resize(photo: Photo, width: int | None, height: int | None) -> Photo:
    return photo.resized((width or photo.size[0], height or photo.size[1]))


def black_out_unsafe(
    photos: list[Photo], safety_checker: PreTrainedModel | None, feature_extractor: CLIPImageProcessorPil | None
) -> tuple[list[Photo], list[bool] | None]:
    """Apply Stable Diffusion's safety checker, if there is one, to the whole results."""
    if safety_checker is None or feature_extractor is None:
        return photos, None
    pictures = [photo.to_rgb() for photo in photos]
    clip_input = feature_extractor(pictures, return_tensors="pt", input_data_format="channels_last").pixel_values
    _, flags = safety_checker(images=pictures, clip_input=clip_input.to(safety_checker.device, safety_checker.dtype))
    unsafe = [bool(flag) for flag in flags]
    blacked = zip(photos, pictures, unsafe, strict=True)
    return [read_photo(np.zeros_like(picture)) if flag else photo for photo, picture, flag in blacked], unsafe


def convert(photos: list[Photo], output_type: OutputType, device: torch.device) -> Images:
    """`"np"` is float32 (B, H, W, C) in [0, 1] and `"pt"` is (B, C, H, W); each is a list if the shapes differ."""
    if output_type == "photo":
        return photos
    if output_type == "pil":
        return [photo.to_pil() for photo in photos]
    arrays = [photo.to_array() for photo in photos]
    stackable = len({array.shape for array in arrays}) == 1
    if output_type == "np":
        return np.stack(arrays) if stackable else arrays
    tensors = [torch.from_numpy(array).permute(2, 0, 1).to(device) for array in arrays]
    return torch.stack(tensors) if stackable else tensors
