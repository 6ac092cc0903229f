"""Whether a classifier sees a thing in the hole: the one asked for or, without a prompt, any that was not there."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from transformers import (
    CLIPModel,
    CLIPTokenizer,
    DetrConfig,
    DetrForObjectDetection,
    DetrImageProcessorPil,
    ResNetConfig,
)

from ..models.base import require_same_weights
from ..photos.geometry import bounding_box, frame_of
from ..pipeline.prompts import tokenize
from .truth import Scorer, Scores, Truth, clip_input

# The starter's card claims the first ten, and calls the next three poor.
NOUNS = (
    *("dog", "cat", "bird", "horse", "butterfly", "flower", "car", "bus", "boat", "pizza"),
    *("tree", "house", "airplane", "cow", "sheep", "apple"),
)
NOTHING = ("grass", "the sky", "water", "a wall", "leaves", "rocks", "a landscape", "a texture", "a blurry background")
DETECTOR = "facebook/detr-resnet-50"
SURE = 0.5  # a probability from which a thing counts as seen

# The checkpoint's backbone has timm's names, and timm needs torchvision.
_RESNET_NAMES = {
    r"\.model\.conv1\.": ".model.embedder.embedder.convolution.",
    r"\.model\.bn1\.": ".model.embedder.embedder.normalization.",
    **{rf"\.model\.layer{stage + 1}\.": f".model.encoder.stages.{stage}.layers." for stage in range(4)},
    **{rf"\.conv{layer + 1}\.": f".layer.{layer}.convolution." for layer in range(3)},
    **{rf"\.bn{layer + 1}\.": f".layer.{layer}.normalization." for layer in range(3)},
    r"\.downsample\.0\.": ".shortcut.convolution.",
    r"\.downsample\.1\.": ".shortcut.normalization.",
}

Namer = Callable[[Image.Image], dict[str, float]]  # the probability of each thing that it knows


def prompt_for(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"


def naming_scorer(judge: str, namer: Namer) -> Scorer:
    """Gives `named_by_JUDGE` for a prompt that the judge knows, and `invented_by_JUDGE` for an empty one."""

    def score(pictures: Sequence[np.ndarray], truth: Truth) -> list[Scores]:
        before = namer(_around_hole(truth.photo, truth.hole))
        return [judged(namer(_around_hole(picture, truth.hole)), before, truth.caption) for picture in pictures]

    def judged(seen: dict[str, float], before: dict[str, float], prompt: str) -> Scores:
        noun, best = prompt.rpartition(" ")[2], max(seen, key=seen.__getitem__)
        named = seen[noun] > (0 if noun == best else SURE) if noun in seen else np.nan
        invented = any(seen[thing] > SURE and before[thing] < SURE / 2 for thing in NOUNS if thing in seen)
        return {f"named_by_{judge}": 100.0 * named, f"invented_by_{judge}": np.nan if prompt else 100.0 * invented}

    return score


def clip_namer(clip: CLIPModel, tokenizer: CLIPTokenizer, device: torch.device) -> Namer:
    """It chooses among `NOUNS` and `NOTHING`."""
    captions = [f"a photo of {label}" for label in (*map(prompt_for, NOUNS), *NOTHING)]
    ids = tokenize(tokenizer, captions, clip.to(device).config.text_config, warn=False).to(device)
    with torch.no_grad():
        texts = torch.nn.functional.normalize(clip.text_projection(clip.text_model(ids).pooler_output))

    def name(picture: Image.Image) -> dict[str, float]:
        pooled = clip.vision_model(clip_input(clip, [picture]).to(device)).pooler_output
        cosines = texts @ torch.nn.functional.normalize(clip.visual_projection(pooled))[0]
        return dict(zip((*NOUNS, *NOTHING), (clip.logit_scale.exp() * cosines).softmax(0).tolist(), strict=True))

    return name


def detector_namer(device: torch.device) -> Namer:
    """DETR had no part in making the starter. It knows COCO's 80 things, and names only what it is sure of."""
    detector = load_detector().to(device)
    prepare = DetrImageProcessorPil(size={"shortest_edge": 320, "longest_edge": 640})

    def name(picture: Image.Image) -> dict[str, float]:
        logits = detector(**prepare(picture, return_tensors="pt").to(device)).logits[0]
        best = logits.softmax(-1).amax(0).tolist()
        return {label: best[index] * (best[index] > SURE) for index, label in detector.config.id2label.items()}

    return name


def load_detector() -> DetrForObjectDetection:
    config = DetrConfig.from_pretrained(DETECTOR)
    config.backbone_config = ResNetConfig(out_features=[f"stage{stage}" for stage in range(1, 5)])
    detector, report = DetrForObjectDetection.from_pretrained(
        DETECTOR, config=config, key_mapping=_RESNET_NAMES, output_loading_info=True
    )
    require_same_weights(DETECTOR, report["missing_keys"], [])
    return detector


def _around_hole(picture: np.ndarray, hole: np.ndarray) -> Image.Image:
    box = bounding_box(hole) or frame_of(hole)
    return Image.fromarray(picture[box.grown(box.longest // 8).within(frame_of(hole)).slices])
