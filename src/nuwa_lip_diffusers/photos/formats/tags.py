"""TIFF directories, which are also EXIF's form, copied without being interpreted.

Pillow's writer guesses each tag's type from its value, spoils text that is not ASCII, and fails on odd numbers.
"""

import os
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from typing import IO, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL.ExifTags import IFD, Base

EXIF_PREFIX = b"Exif\0\0"
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # the last two are BigTIFF's
BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, LONG8 = 1, 2, 3, 4, 5, 7, 16
NUMBER_TYPES = {1: "u1", 2: "u1", 3: "u2", 4: "u4", 5: "2u4", 6: "i1", 7: "u1", 8: "i2", 9: "i4", 10: "2i4"}
NUMBER_TYPES |= {11: "f4", 12: "f8", 13: "u4", 16: "u8", 17: "i8", 18: "u8", 129: "u1"}  # 129: EXIF 3's UTF-8
NESTED: dict[int | None, tuple[int, ...]] = {None: (IFD.Exif, IFD.GPSInfo), IFD.Exif: (IFD.Interop,)}
LONGEST_VALUE = 1 << 26  # bytes; only a Photoshop file's layers are longer


class Field(NamedTuple):
    """A tag's TIFF type, and its values: (count,), or (count, 2) for fractions."""

    kind: int
    values: np.ndarray

    @classmethod
    def of(cls, kind: int, values: ArrayLike) -> Self:
        if isinstance(values, bytes):
            return cls(kind, np.frombuffer(values, np.uint8))
        return cls(kind, np.array(values, np.dtype(NUMBER_TYPES[kind]).base, ndmin=1))


Directory = dict[int, "Field | Directory"]


@dataclass
class Tags:
    """A file's first directory with those nested in it. `following` is the offset of the next page, or 0."""

    main: Directory = field(default_factory=dict)
    order: str = "<"
    big: bool = False
    following: int = 0

    @classmethod
    def read(cls, file: IO[bytes]) -> Self:
        """Whatever can be read: a damaged tag or directory is left out."""
        file.seek(0)
        head = file.read(16)
        tags = cls(order=">" if head.startswith(b"MM") else "<", big=head[:4] in SIGNATURES[2:])
        if head[:4] in SIGNATURES:
            tags.main = tags._read_directory(file, tags._number(head[tags._width : 2 * tags._width]), None)
        return tags

    @classmethod
    def from_exif(cls, exif: bytes) -> Self:
        return cls.read(BytesIO(exif.removeprefix(EXIF_PREFIX).removeprefix(EXIF_PREFIX)))  # some writers repeat it

    def to_exif(self) -> bytes:
        return EXIF_PREFIX + self.header(8) + Tags(self.main, self.order).pack(8, self.main)

    def header(self, first_directory: int) -> bytes:
        signature = SIGNATURES[2 * self.big + (self.order == ">")]
        return signature + struct.pack(self.order + ("HHQ" if self.big else "I"), *(8, 0) * self.big, first_directory)

    def pack(self, offset: int, directory: Directory) -> bytes:
        """The bytes of `directory` and its values, for the even position `offset` in a file."""
        count, pointer = ("Q", "Q") if self.big else ("H", "I")
        table, values = struct.pack(self.order + count, len(directory)), b""
        offset += len(table) + len(directory) * (4 + 2 * self._width) + self._width
        for tag, entry in sorted(directory.items()):
            if isinstance(entry, dict):
                position = offset + len(values)
                values += self.pack(position, entry)
                entry = Field.of(LONG8 if self.big else LONG, position)
            data = entry.values.astype(self.order + entry.values.dtype.char).tobytes()
            if len(data) > self._width:
                position = offset + len(values)
                values += data + b"\0" * (len(data) % 2)
                data = struct.pack(self.order + pointer, position)
            table += struct.pack(f"{self.order}HH{pointer}{self._width}s", tag, entry.kind, len(entry.values), data)
        return table + struct.pack(self.order + pointer, self.following if directory is self.main else 0) + values

    def set_order(self, order: str) -> None:
        """A comment in UTF-16 is the one value whose bytes follow the file's order without its type saying so."""
        camera = nested(self.main, IFD.Exif)
        comment = bytes_of(camera, Base.UserComment)
        if order != self.order and comment.startswith(b"UNICODE\0"):
            text = np.frombuffer(comment, "u2", len(comment) // 2 - 4, 8).byteswap()
            camera[Base.UserComment] = Field.of(UNDEFINED, comment[:8] + text.tobytes())
        self.order = order

    @property
    def _width(self) -> int:
        """Of an offset, in bytes."""
        return 8 if self.big else 4

    def _number(self, data: bytes) -> int:
        return int.from_bytes(data, "big" if self.order == ">" else "little")

    def _read_directory(self, file: IO[bytes], offset: int, parent: int | None) -> Directory:
        end = file.seek(0, os.SEEK_END)
        if not 8 <= offset < end:
            return {}
        file.seek(offset)
        count, length = self._number(file.read(8 if self.big else 2)), 4 + 2 * self._width
        entries = [file.read(length) for _ in range(min(count, 1 << 12))]
        if parent is None:
            self.following = self._number(file.read(self._width))
        directory: Directory = {}
        for entry in entries:
            with suppress(KeyError, IndexError, ValueError, TypeError):
                tag, value = self._number(entry[:2]), self._read_field(file, entry, end)
                is_nested = tag in NESTED.get(parent, ())
                directory[tag] = self._read_directory(file, int(value.values[0]), tag) if is_nested else value
        return directory

    def _read_field(self, file: IO[bytes], entry: bytes, end: int) -> Field:
        kind, count, data = self._number(entry[2:4]), self._number(entry[4 : -self._width]), entry[-self._width :]
        number = np.dtype(self.order + NUMBER_TYPES[kind])
        if (length := count * number.itemsize) > self._width:
            if length > min(LONGEST_VALUE, end - self._number(data)):
                raise ValueError("the value runs past the end")
            file.seek(self._number(data))
            data = file.read(length)
        return Field(kind, np.frombuffer(data, number, count))


def nested(directory: Directory, tag: int) -> Directory:
    entry = directory.get(tag)
    return entry if isinstance(entry, dict) else {}


def bytes_of(directory: Directory, tag: int) -> bytes:
    """A value as it is stored, whatever its type; empty if there is none."""
    entry = directory.get(tag)
    return entry.values.tobytes() if isinstance(entry, Field) else b""


def numbers_of(directory: Directory, tag: int) -> list[float]:
    entry = directory.get(tag)
    if not isinstance(entry, Field):
        return []
    return [value[0] / (value[1] or 1) if isinstance(value, list) else value for value in entry.values.tolist()]
