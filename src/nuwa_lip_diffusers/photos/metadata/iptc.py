"""The IPTC fields that a result keeps: captions, credits, places and dates."""

import struct
from collections.abc import Iterator

from .text import is_plain

RESOURCE = 0x0404  # IPTC's number among Photoshop's resources; the others hold thumbnails, paths and layers' names
RESOURCE_START = b"8BIM" + struct.pack(">HH", RESOURCE, 0)
# By record and number. Past these come the caption as a bitmap (2:125) and the previews (2:200 to 2:202).
KEPT = {(1, 0), (1, 90), *((2, number) for number in (*range(123), 130, 135))}


def select_iptc(iptc: bytes) -> bytes:
    return b"".join(field for field in _fields(iptc) if (field[1], field[2]) in KEPT and is_plain(field[5:]))


def shorten_iptc(iptc: bytes, limit: int) -> bytes:
    """Without its longest fields, as many as it takes to fit in `limit` bytes."""
    fields, length = list(_fields(iptc)), len(iptc)
    for field in sorted(fields, key=len, reverse=True):
        if length > limit:
            fields.remove(field)
            length -= len(field)
    return b"".join(fields)


def as_photoshop_resource(iptc: bytes) -> bytes:
    return RESOURCE_START + struct.pack(">I", len(iptc)) + iptc + b"\0" * (len(iptc) % 2)


def _fields(iptc: bytes) -> Iterator[bytes]:
    """Each whole field with its header, up to the first damaged one. They may be wrapped as a Photoshop resource."""
    start = iptc.find(RESOURCE_START) + len(RESOURCE_START) + 4 if iptc.startswith(b"8BIM") else 0
    while iptc[start : start + 1] == b"\x1c":
        length, content = int.from_bytes(iptc[start + 3 : start + 5]), start + 5
        if length & 0x8000:  # the length of the length
            content += length & 0x7FFF
            length = int.from_bytes(iptc[start + 5 : content])
        if content + length > len(iptc):
            return
        yield iptc[start : content + length]
        start = content + length
