"""The scorers of each mode, and those that need no more than a few lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from huggingface_hub.errors import EntryNotFoundError
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from torch import Tensor
from transformers import CLIPModel, CLIPTokenizer

from ..hub.open_clip import DEFAULT_CLIP, load_open_clip
from ..models import to_pixels
from ..models.lpips import LPIPS, load_lpips
from ..pipeline.prompts import tokenize
from .cases import Mode
from .inception import WEIGHTS_URL, Inception
from .naming import DETECTOR, clip_namer, detector_namer, naming_scorer
from .retouching import around_the_hole, for_removals, score_retouching
from .truth import Scorer, Scores, Truth, clip_input

BEST_PSNR = 100.0  # stands for the infinity of an exact copy, which would swallow a mean
LPIPS_PIXELS = 8 * 256**2  # in one batch; VGG's features take about 1 kB a pixel


@dataclass
class Scorers:
    """`by_name` has each under one score that it gives; `missing` has the reason for each metric that none can."""

    by_name: dict[str, Scorer] = field(default_factory=lambda: {"psnr": score_pixels})
    missing: dict[str, str] = field(default_factory=dict)

    def add(self, metrics: list[str], load: Callable[[], Scorer], source: str | None = None) -> None:
        """If the weights from `source` cannot be had, the `metrics` that it would give are missing."""
        try:
            self.by_name[metrics[0]] = load()
        except (OSError, EntryNotFoundError) as error:
            self.missing |= dict.fromkeys(metrics, f"{source} did not load: {error}" if source else str(error))


def load_scorers(mode: Mode, device: torch.device, inception: Path | None) -> Scorers:
    scorers = Scorers()
    if mode == "retouching":
        scorers.by_name["detail_ratio"] = around_the_hole(score_retouching)
        scorers.add(["lpips"], lambda: for_removals(around_the_hole(lpips_scorer(load_lpips(), device)), "lpips"))
    elif mode == "insertion":
        by_clip, by_detr = (["named_by_" + judge, "invented_by_" + judge] for judge in ("clip", "detr"))
        scorers.add(by_clip, lambda: naming_scorer("clip", clip_namer(*load_open_clip(), device)), DEFAULT_CLIP)
        scorers.add(by_detr, lambda: naming_scorer("detr", detector_namer(device)), DETECTOR)
    else:
        scorers.add(["clip_score", "clip_distance"], lambda: clip_scorer(*load_open_clip(), device), DEFAULT_CLIP)
        scorers.add(["lpips"], lambda: lpips_scorer(load_lpips(), device))
        if inception is None:
            scorers.missing["fid"] = f"pass --inception with the file from {WEIGHTS_URL}"
        else:
            scorers.by_name["inception_features"] = inception_scorer(Inception.load(inception, device), device)
    return scorers


def score_pixels(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
    def score(picture: np.ndarray) -> Scores:
        exact = np.array_equal(picture, truth.photo)
        return {
            "psnr": BEST_PSNR if exact else peak_signal_noise_ratio(truth.photo, picture, data_range=255),
            "outside_change": _mean_size((picture.astype(int) - truth.photo)[~truth.hole]),
            "seam_step": seam_step(picture, truth.hole),
            "black": not picture.any() and not exact,
        }

    return [score(picture) for picture in pictures]


def seam_step(picture: np.ndarray, hole: np.ndarray) -> float:
    """The mean difference, in levels of 255, between neighbouring pixels on either side of the mask's edge."""
    steps = [np.diff(picture.astype(int), axis=axis)[np.diff(hole, axis=axis)] for axis in (0, 1)]
    return _mean_size(np.concatenate(steps))


def clip_scorer(clip: CLIPModel, tokenizer: CLIPTokenizer, device: torch.device) -> Scorer:
    clip.to(device)

    def score(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
        ids = tokenize(tokenizer, [truth.caption], clip.config.text_config, warn=False)
        pixels = clip_input(clip, [Image.fromarray(picture) for picture in pictures])
        output = clip(input_ids=ids.to(device), pixel_values=pixels.to(device))
        text = output.text_embeds[0].cpu().numpy()
        return [
            {"clip_score": 100 * (features @ text) if truth.caption else np.nan, "clip_features": features}
            for features in output.image_embeds.cpu().numpy()
        ]

    return score


def lpips_scorer(lpips: LPIPS, device: torch.device) -> Scorer:
    lpips.to(device)

    def score(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
        changed = [index for index, picture in enumerate(pictures) if not np.array_equal(picture, truth.photo)]
        distances = np.zeros(len(pictures))
        at_once = max(1, LPIPS_PIXELS // truth.hole.size)
        for group in (changed[start : start + at_once] for start in range(0, len(changed), at_once)):
            pixels = stack_pixels([pictures[index] for index in group], device)
            distances[group] = lpips(pixels, stack_pixels([truth.photo], device)).tolist()
        return [{"lpips": distance} for distance in distances]

    return score


def inception_scorer(inception: Inception, device: torch.device) -> Scorer:
    def score(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
        features = inception(torch.from_numpy(np.stack(pictures)).to(device).permute(0, 3, 1, 2))
        return [{"inception_features": row} for row in features.cpu().numpy()]

    return score


def stack_pixels(pictures: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """(B, 3, H, W) in [-1, 1]."""
    return to_pixels(torch.from_numpy(np.stack(pictures)).to(device))


def _mean_size(differences: np.ndarray) -> float:
    return float(np.abs(differences).mean()) if differences.size else np.nan
