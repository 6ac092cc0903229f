"""OWL-ViT: from a phrase to the boxes of everything that it names."""

import re
from pathlib import Path

import numpy as np
import torch
from transformers import OwlViTForObjectDetection, OwlViTProcessor
from transformers.image_transforms import center_to_corners_format

from .segmenter import Corners, PreparedPhoto

# Scores vary widely between phrases, so the best box decides whether there is a match, and sets the bar for the rest.
LOWEST_BEST_SCORE = 0.15
LOWEST_SHARE_OF_BEST = 0.35
SAME_OBJECT_OVERLAP = 0.7
# "A red car" scores well on a blue one too, but not nearly as well as "a blue car" does.
COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white", "grey", "gray")
LOWEST_SHARE_OF_OTHER_COLOUR = 0.75
IRREGULAR_PLURALS = {"people": "person", "men": "man", "women": "woman", "children": "child", "geese": "goose"}


class Detector:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.processor, self.device = OwlViTProcessor.from_pretrained(folder), device
        self.model = OwlViTForObjectDetection.from_pretrained(folder, dtype=torch.float32).to(device)

    @torch.no_grad()
    def find(self, photo: PreparedPhoto, phrase: str) -> list[Corners]:
        """In the photo's pixels, best first. Empty if nothing matches."""
        tokenizer, queries = self.processor.tokenizer, queries_for(phrase)
        if max(map(len, tokenizer(queries, verbose=False).input_ids)) > tokenizer.model_max_length:
            raise ValueError("the phrase is too long; name the object in a few words, such as “a red car”")
        if photo.detector_features is None:
            pixels = self.processor(images=photo.square, return_tensors="pt").pixel_values
            photo.detector_features = self.model.image_embedder(pixels.to(self.device))[0]  # (1, rows, columns, D)
        patches = photo.detector_features.flatten(1, 2)
        texts = tokenizer(
            [*queries, *in_other_colours(queries[-1])], padding=True, truncation=True, return_tensors="pt"
        )
        wording = self.model.owlvit.get_text_features(**texts.to(self.device)).pooler_output
        logits = self.model.class_predictor(patches, wording[None])[0][0]  # (patches, texts); a patch proposes one box
        asked, others = np.hsplit(logits.sigmoid().numpy(force=True), [len(queries)])
        scores = asked.max(axis=1)
        scores[scores < LOWEST_SHARE_OF_OTHER_COLOUR * others.max(axis=1, initial=0)] = 0
        centred = self.model.box_predictor(patches, photo.detector_features)[0]
        boxes = center_to_corners_format(centred).clamp(0, 1).numpy(force=True)
        return [tuple(box) for box in (choose_boxes(boxes, scores) * (photo.size * 2)).tolist()]


def queries_for(phrase: str) -> list[str]:
    """The phrase as the model was trained to read it. It finds a plural poorly, so a likely singular goes with it."""
    words = re.sub(r"^((all|of|the|every|each|any|both|an?) )+", "", " ".join(phrase.lower().split())).split()
    return [f"a photo of a {' '.join(form)}" for form in dict.fromkeys([tuple(words), tuple(map(_singular, words))])]


def in_other_colours(query: str) -> list[str]:
    """The query with its first colour replaced by each of the others. The last word is a noun, as in "an orange"."""
    if (named := re.search(rf"\b({'|'.join(COLOURS)}) ", query)) is None:
        return []
    return [f"{query[: named.start()]}{colour} {query[named.end() :]}" for colour in COLOURS if colour != named[1]]


def _singular(word: str) -> str:
    if word in IRREGULAR_PLURALS:
        return IRREGULAR_PLURALS[word]
    return re.sub(r"(?:(?<=ch|sh|ss)|(?<=x)|(?<=bus))es$|(?<=\w\w[^sui])s$", "", re.sub(r"(?<=\w\w)ies$", "y", word))


def choose_boxes(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """One of `boxes`, (N, 4) corners, for each object, best first."""
    chosen = boxes[:0]
    if scores.max() >= LOWEST_BEST_SCORE:
        good = np.count_nonzero(scores >= LOWEST_SHARE_OF_BEST * scores.max())
        for box in boxes[np.argsort(-scores)[:good]]:
            shared = _area(np.hstack([np.maximum(chosen[:, :2], box[:2]), np.minimum(chosen[:, 2:], box[2:])]))
            repeats = (shared > SAME_OBJECT_OVERLAP * (_area(chosen) + _area(box) - shared)).any()
            # A weaker box around several better ones is the group, and would take in the background between them.
            is_group = np.count_nonzero(shared > 0.9 * _area(chosen)) > 1
            if not repeats and not is_group:
                chosen = np.vstack([chosen, box])
    return chosen


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)
