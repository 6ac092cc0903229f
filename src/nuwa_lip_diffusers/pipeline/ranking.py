"""The paper's ranking of candidates: CLIP's similarity between the prompt and each picture."""

from torch import Tensor
from torch.nn import functional as F
from transformers import CLIPModel
from transformers.utils.constants import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD


def clip_similarity(clip: CLIPModel, text_ids: Tensor, pixels: Tensor) -> Tensor:
    """Cosines (B, candidates) between `text_ids` (B, T) and `pixels` (B, candidates, 3, S, S) in [-1, 1]."""
    # Nearest neighbour, as published.
    images = F.interpolate(pixels.flatten(0, 1).float(), clip.config.vision_config.image_size).clamp(-1, 1) / 2 + 0.5
    mean, deviation = (images.new_tensor(values)[:, None, None] for values in (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD))
    output = clip(input_ids=text_ids, pixel_values=((images - mean) / deviation).to(clip.dtype))
    return (output.image_embeds.float().unflatten(0, pixels.shape[:2]) * output.text_embeds.float()[:, None]).sum(-1)
