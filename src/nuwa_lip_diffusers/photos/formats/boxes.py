"""The index of a HEIC or AVIF file (ISO/IEC 23008-12). Pillow shows neither its colour space nor its other pictures."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BytesIO

PICTURE_TYPES = (b"av01", b"hvc1", b"grid", b"iovl", b"iden")


@dataclass
class Index:
    """`properties` are the main picture's: a box's type, the position of its content in the file, and the content."""

    pictures: int = 1
    properties: list[tuple[bytes, int, bytes]] = field(default_factory=list)
    exif: bytes = b""

    @property
    def code_points(self) -> tuple[int, int] | None:
        """Primaries and transfer curve, by their numbers in ITU-T H.273."""
        found = (content for kind, _, content in self.properties if kind == b"colr" and content[:4] == b"nclx")
        return next(((content[5], content[7]) for content in found), None)

    @property
    def bits(self) -> int:
        return next((content[5] for kind, _, content in self.properties if kind == b"pixi"), 8)


class _Content(BytesIO):
    """The content of a box that starts with a version and flags."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.version, self.flags = self.number(1), self.number(3)

    def number(self, length: int) -> int:
        if len(data := self.read(length)) < length:
            raise ValueError("its index is cut off")
        return int.from_bytes(data)

    def identifier(self, wide_from: int) -> int:
        """An item's number or a count of items, which has 32 bits from some version of the box on."""
        return self.number(4 if self.version >= wide_from else 2)


def read_index(data: bytes) -> Index:
    meta = next(((start, end) for kind, start, end in _boxes(data, 0, len(data)) if kind == b"meta"), (0, 0))
    spans = {kind: (start, end) for kind, start, end in _boxes(data, meta[0] + 4, meta[1])}
    if not spans.keys() >= {b"pitm", b"iinf", b"iprp", b"iloc"}:  # a video track alone
        return Index()
    primary = _Content(data[slice(*spans[b"pitm"])]).identifier(1)
    types = _visible_items(data, *spans[b"iinf"])
    pictures = {item for item, kind in types.items() if kind in PICTURE_TYPES}
    pictures -= _helper_items(data, *spans[b"iref"]) if b"iref" in spans else set()
    extents = _extents(_Content(data[slice(*spans[b"iloc"])]))
    exif_item = next((item for item, kind in types.items() if kind == b"Exif"), -1)
    exif = b"".join(data[extent] for extent in extents.get(exif_item, ()))
    properties = _properties(data, *spans[b"iprp"], primary)
    return Index(len(pictures | {primary}), properties, exif[4 + int.from_bytes(exif[:4]) :])


def with_code_points(data: bytes, points: tuple[int, int]) -> bytes:
    """The file, labelled with other primaries and another transfer curve. The box overrides the bitstream."""
    at = next(at for kind, at, content in read_index(data).properties if kind == b"colr" and content[:4] == b"nclx")
    return data[: at + 4] + bytes([0, points[0], 0, points[1]]) + data[at + 8 :]


def _boxes(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Each box's type, and where its content starts and ends."""
    while start + 8 <= end:
        length, head = int.from_bytes(data[start : start + 4]) or end - start, 8
        if length == 1:
            length, head = int.from_bytes(data[start + 8 : start + 16]), 16
        yield data[start + 4 : start + 8], start + head, min(start + length, end)
        start += max(length, head)


def _visible_items(data: bytes, start: int, end: int) -> dict[int, bytes]:
    """Each item's type, but for hidden pictures."""
    types = {}
    for _, first, last in _boxes(data, start + (8 if data[start] else 6), end):
        entry = _Content(data[first:last])
        item, _protection, kind = entry.identifier(3), entry.number(2), entry.read(4)
        if not (entry.flags & 1 and kind in PICTURE_TYPES):
            types[item] = kind
    return types


def _helper_items(data: bytes, start: int, end: int) -> set[int]:
    """Thumbnails, alpha planes, depth maps, and the tiles or gain maps from which another item is derived."""
    width, helpers = 4 if data[start] else 2, set()
    for kind, first, last in _boxes(data, start + 4, end):
        if kind in (b"thmb", b"auxl"):
            helpers.add(int.from_bytes(data[first : first + width]))
        elif kind == b"dimg":
            helpers |= {int.from_bytes(data[at : at + width]) for at in range(first + width + 2, last, width)}
    return helpers


def _extents(box: _Content) -> dict[int, list[slice]]:
    """Where the data lies of each item that is stored by its position in the file."""
    offset_width, length_width, base_width, index_width = (*divmod(box.number(1), 16), *divmod(box.number(1), 16))
    extents: dict[int, list[slice]] = {}
    for _ in range(box.identifier(2)):
        item, method = box.identifier(2), box.number(2) & 15 if box.version else 0
        _reference, base = box.number(2), box.number(base_width)
        for _ in range(box.number(2)):
            box.number(index_width if box.version else 0)
            start, length = base + box.number(offset_width), box.number(length_width)
            if method == 0:
                extents.setdefault(item, []).append(slice(start, start + length))
    return extents


def _properties(data: bytes, start: int, end: int, item: int) -> list[tuple[bytes, int, bytes]]:
    spans = {kind: (first, last) for kind, first, last in _boxes(data, start, end)}
    listed = [(kind, first, data[first:last]) for kind, first, last in _boxes(data, *spans[b"ipco"])]
    box = _Content(data[slice(*spans[b"ipma"])])
    width = 1 + (box.flags & 1)
    for _ in range(box.number(4)):
        owner, count = box.identifier(1), box.number(1)
        numbers = [box.number(width) % (1 << 8 * width - 1) for _ in range(count)]  # the top bit marks essential ones
        if owner == item:
            return [listed[number - 1] for number in numbers if number]
    return []
