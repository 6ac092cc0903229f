"""What is measured on one picture. Pictures are uint8 (S, S, 3), and holes bool (S, S)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from torch import Tensor
from transformers import CLIPImageProcessorPil, CLIPModel, CLIPTokenizer

from ..hub.open_clip import DEFAULT_CLIP, load_open_clip
from ..lpips import LPIPS, load_lpips
from ..prompts import tokenize
from .inception import WEIGHTS_URL, Inception

BEST_PSNR = 100.0  # stands for the infinity of an exact copy, which would swallow a mean

Scores = dict[str, Any]  # floats, NaN where a metric does not apply, and feature vectors


@dataclass(frozen=True)
class Attempt:
    """A method's `picture`, with the truth that it is held against."""

    picture: np.ndarray
    photo: np.ndarray
    hole: np.ndarray
    caption: str


@dataclass
class Judges:
    """`scorers` by the name of a score that each gives; `missing` has the reason for each metric that none can."""

    scorers: dict[str, Callable[[Attempt], Scores]] = field(default_factory=lambda: {"psnr": score_pixels})
    missing: dict[str, str] = field(default_factory=dict)


def load_judges(device: torch.device, inception: Path | None) -> Judges:
    judges = Judges()
    try:
        judges.scorers["clip_score"] = clip_scorer(*load_open_clip(), device)
    except (OSError, EntryNotFoundError) as error:
        judges.missing |= dict.fromkeys(["clip_score", "clip_distance"], f"{DEFAULT_CLIP} did not load: {error}")
    try:
        judges.scorers["lpips"] = lpips_scorer(load_lpips(), device)
    except OSError as error:
        judges.missing["lpips"] = str(error)
    if inception is None:
        judges.missing["fid"] = f"pass --inception with the file from {WEIGHTS_URL}"
    else:
        judges.scorers["inception_features"] = inception_scorer(Inception.load(inception, device), device)
    return judges


def score_pixels(attempt: Attempt) -> Scores:
    picture, photo, hole = attempt.picture, attempt.photo, attempt.hole
    exact = np.array_equal(picture, photo)
    return {
        "psnr": BEST_PSNR if exact else peak_signal_noise_ratio(photo, picture, data_range=255),
        "outside_change": _mean_size((picture.astype(int) - photo)[~hole]),
        "seam_step": seam_step(picture, hole),
        "black": not picture.any() and not exact,
    }


def seam_step(picture: np.ndarray, hole: np.ndarray) -> float:
    """The mean difference, in levels of 255, between neighbouring pixels on either side of the mask's edge."""
    steps = [np.diff(picture.astype(int), axis=axis)[np.diff(hole, axis=axis)] for axis in (0, 1)]
    return _mean_size(np.concatenate(steps))


def clip_scorer(clip: CLIPModel, tokenizer: CLIPTokenizer, device: torch.device) -> Callable[[Attempt], Scores]:
    config: Any = clip.config
    side = config.vision_config.image_size
    prepare = CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size={"height": side, "width": side})
    clip.to(device)

    def score(attempt: Attempt) -> Scores:
        ids = tokenize(tokenizer, [attempt.caption], config.text_config, warn=False)
        pixels = prepare(Image.fromarray(attempt.picture), return_tensors="pt").pixel_values
        output = clip(input_ids=ids.to(device), pixel_values=pixels.to(device))
        cosine = float(output.image_embeds[0] @ output.text_embeds[0]) if attempt.caption else np.nan
        return {"clip_score": 100 * cosine, "clip_features": output.image_embeds[0].cpu().numpy()}

    return score


def lpips_scorer(lpips: LPIPS, device: torch.device) -> Callable[[Attempt], Scores]:
    lpips.to(device)

    def score(attempt: Attempt) -> Scores:
        if np.array_equal(attempt.picture, attempt.photo):
            return {"lpips": 0.0}
        return {"lpips": float(lpips(to_pixels(attempt.picture, device), to_pixels(attempt.photo, device)))}

    return score


def inception_scorer(inception: Inception, device: torch.device) -> Callable[[Attempt], Scores]:
    def score(attempt: Attempt) -> Scores:
        pixels = torch.tensor(attempt.picture, device=device).permute(2, 0, 1)[None]
        return {"inception_features": inception(pixels)[0].cpu().numpy()}

    return score


def to_pixels(picture: np.ndarray, device: torch.device) -> Tensor:
    """(1, 3, S, S) in [-1, 1]."""
    return torch.tensor(picture, device=device).permute(2, 0, 1)[None] / 127.5 - 1


def _mean_size(differences: np.ndarray) -> float:
    return float(np.abs(differences).mean()) if differences.size else np.nan
