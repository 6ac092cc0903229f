"""Telling words from a picture that hides in a field meant for words."""

import re

ENCODED_RUN = re.compile(rb"(?:[\w+/=\\-]{40,}\s*)+")  # base64 or hexadecimal, in one line or wrapped
SHORTEST_PICTURE = 130  # characters; the longest checksums have 128
BINARY_PICTURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|ftyp(?:hei|avi|mif)|II\*\0|MM\0\*", re.DOTALL
)


def is_plain(value: str | bytes) -> bool:
    data = value.encode(errors="replace") if isinstance(value, str) else value
    runs = ENCODED_RUN.findall(data.replace(b"\0", b""))  # without the zeros, UTF-16 reads as ASCII
    encoded = any(len(run) >= SHORTEST_PICTURE and len(set(run)) >= 12 for run in runs)  # not a line of dashes
    return not encoded and not BINARY_PICTURE.search(data)
