"""Which of a sample's parts is the photo and which the caption, by their names: columns, or a WebDataset's suffixes."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from ..photos import READABLE_SUFFIXES
from .examples import decode_caption, one_line

TEXT_NAMES = ("text", "txt", "caption", "prompt", "captions", "description", "alt_text")
# JPEG first: where a sample has a JPEG and a PNG, the PNG is its mask.
FORMATS = ("jpg", "jpeg", *sorted({suffix[1:] for suffix in READABLE_SUFFIXES} - {"jpg", "jpeg", "png"}), "png")
PHOTO_WORDS = {"image", "images", "img", "photo", "picture", "rgb"}
_NOT_PHOTOS = re.compile(
    r"\b(mask(s|ed)?|labels?|annotations?|seg|segmentation|depth|normals?|matte|alpha|trimap|edges?|canny|pose"
    r"|condition(ing)?|control|thumb(nail)?)\b"
)


def photo_parts(names: Iterable[str]) -> list[str]:
    """Those of the pictures `names` that can be a sample's photo, best first. Several differ in their format alone."""
    photos = [name for name in names if not _NOT_PHOTOS.search(" ".join(_words(name)))]
    if not photos:
        return []
    best = min(map(_subject, photos), key=lambda words: (not set(words) <= PHOTO_WORDS, PHOTO_WORDS.isdisjoint(words)))
    return sorted((name for name in photos if _subject(name) == best), key=_format_rank)


def names_a_picture(name: str) -> bool:
    """For bare bytes, which might be anything."""
    return not {*PHOTO_WORDS, *FORMATS}.isdisjoint(_words(name))


def captions_in(parts: Mapping[str, object]) -> list[str]:
    """The texts of the first part with a caption's name and of its numbered fellows, or else of the sample's JSON."""
    named = {"_".join(_words(name)): part for name, part in parts.items()}
    names = [*(name for name in TEXT_NAMES if name in named), *filter(_is_compound_caption, named)]
    texts = {name: _texts(named[name]) for name in names}
    if first := next((name for name in names if texts[name][0]), None):
        fellows = (name for name in texts if name != first and _unnumbered(name) == _unnumbered(first))
        return [text for name in (first, *fellows) for text in texts[name]]
    record = named.get("json")
    if isinstance(record, str | bytes):
        with suppress(ValueError):
            record = json.loads(record)
    return captions_in(record) if isinstance(record, dict) else []


def _is_compound_caption(name: str) -> bool:
    """Such as image_caption, caption_0 or caption.txt, but not caption_id or negative_prompt."""
    return bool(re.fullmatch(r"(?!neg)(\w+_)?(captions?|prompt|txt)(_\d+|_en|_text)?", name))


def _unnumbered(name: str) -> list[str]:
    return [word for word in _words(name) if not word.isdigit()]


def _texts(part: object) -> list[str]:
    return list(map(_text, part if isinstance(part, list) and part else [part]))


def _text(part: object) -> str:
    if isinstance(part, bytes):
        return decode_caption(part)
    return one_line(part) if isinstance(part, str) else ""


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _subject(name: str) -> list[str]:
    return [word for word in _words(name) if word not in FORMATS]


def _format_rank(name: str) -> int:
    return min((FORMATS.index(word) for word in _words(name) if word in FORMATS), default=-1)
