"""What a prompt's words say about the fill, by the habits that a checkpoint stores under `prompting`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from transformers import CLIPTokenizer

from ..compositing import Intent
from .prompts import clean

COLOURS = "red orange yellow green blue purple violet pink brown golden gold ginger colourful colorful"
# What follows one of these is no longer the thing asked for: "a dog on the grass", "a field of flowers".
PHRASE_END = r"[,.;:()]|\b(?:of|on|in|at|with|without|under|over|above|below|by|near|beside|behind|against|from)\b"


@dataclass(frozen=True)
class Prompting:
    """Lists of words are one string, since diffusers takes a list in a config for a component."""

    close_up: float | None = None  # the margin for a subject, as a share of its hole; None keeps the usual windows
    small_window: int | None = None  # in pixels, if the model was also trained on such parts of its frame
    backgrounds: str = ""  # nouns that continue a scene
    background_guidance: float | None = None  # their default guidance_scale: a subject's would make things of them
    extra_words: str | None = None  # known beside the tokenizer's whole words; None if any word may be known

    def intent(self, prompt: str) -> Intent:
        if not (text := clean(prompt)):
            return Intent.REMOVE
        phrases = filter(None, map(_words, re.split(PHRASE_END, text)))
        noun = next(phrases, [""])[-1]
        return Intent.BACKGROUND if _among(noun, self.backgrounds.split()) else Intent.SUBJECT

    def unknown_words(self, prompt: str, tokenizer: CLIPTokenizer) -> list[str]:
        """A small model's tokenizer is made from its captions, so a word that it splits up was rare or absent."""
        if self.extra_words is None:
            return []
        known = self.extra_words.split()

        def is_whole(word: str) -> bool:
            return any(len(tokenizer.tokenize(form)) == 1 for form in _forms(word))

        return [word for word in dict.fromkeys(_words(clean(prompt))) if not (is_whole(word) or _among(word, known))]


def names_a_colour(prompt: str) -> bool:
    return any(_among(word, COLOURS.split()) for word in _words(clean(prompt)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", text)


def _forms(word: str) -> set[str]:
    """The word, and the singulars that it may be the plural of."""
    return {word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word)}


def _among(word: str, words: Iterable[str]) -> bool:
    return not _forms(word).isdisjoint(words)
