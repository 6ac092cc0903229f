"""Naming the hole's main colour in a caption, which teaches colour words from captions that have none."""

import numpy as np
from PIL import Image

WORDS = ("black", "white", "grey", "brown", "pink", "red", "orange", "yellow", "green", "blue", "purple")
HUE_ENDS = {15: "red", 42: "orange", 68: "yellow", 170: "green", 255: "blue", 300: "purple", 345: "pink", 361: "red"}
MAIN_SHARE = 0.4  # of the hole's pixels; below it the hole has no main colour


def with_colour_word(caption: str, photo: np.ndarray, mask: np.ndarray) -> str:
    """`caption` after the word for the main colour of `photo` (S, S, 3) uint8 under `mask`, if it names no colour."""
    hole = photo[::4, ::4][mask[::4, ::4]]
    if not hole.size or {*WORDS, "gray"} & set(caption.lower().split()):
        return caption
    words, counts = np.unique(_name_colours(hole), return_counts=True)
    if counts.max() < MAIN_SHARE * len(hole):
        return caption
    word = words[counts.argmax()]
    article, _, rest = caption.partition(" ")
    if article.lower() in ("a", "an"):
        return f"{'an' if word == 'orange' else 'a'} {word} {rest}"
    return f"{word} {caption}".strip()


def _name_colours(colours: np.ndarray) -> np.ndarray:
    """The word for each of `colours` (count, 3) uint8."""
    hue, saturation, value = np.asarray(Image.fromarray(colours[None]).convert("HSV"))[0].T / 255
    by_hue = np.array(list(HUE_ENDS.values()))[np.digitize(hue * 360, list(HUE_ENDS))]
    rules = {
        "black": value < 0.2,
        "white": (saturation < 0.15) & (value > 0.8),
        "grey": saturation < 0.15,
        "brown": (by_hue == "orange") & ((value < 0.7) | (saturation < 0.45)),
        "pink": (by_hue == "red") & (saturation < 0.5) & (value > 0.7),
    }
    return np.select(list(rules.values()), list(rules), by_hue)
