"""Data that the `datasets` library reads: WebDataset and Parquet shards, and data sets on the Hub."""

import glob
import json
import os
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import datasets
from datasets.utils.file_utils import xopen

from ..photos import READABLE_SUFFIXES
from .examples import Example, PhotoDataset, decode_caption

TEXT_COLUMNS = ("text", "txt", "caption", "prompt", "captions")
STREAM_ABOVE_BYTES = 5 * 10**9  # a smaller data set is downloaded once, not on every pass


@dataclass(frozen=True)
class TarShard:
    """A WebDataset file. The library's own builder would drop a PNG among JPEGs, and stop at one broken caption."""

    name: str
    path: Path

    def __iter__(self) -> Iterator[Example]:
        members = datasets.StreamingDownloadManager().iter_archive(str(self.path))
        files = ((PurePosixPath(name), file.read()) for name, file in members)
        try:
            for key, group in groupby(files, lambda file: file[0].with_name(file[0].name.partition(".")[0])):
                parts: dict[str, bytes] = {}
                for path, content in sorted(group, key=lambda file: len(file[0].suffixes)):  # a.png before a.mask.png
                    parts.setdefault(path.suffix.lower(), content)
                photo = next((content for suffix, content in parts.items() if suffix in READABLE_SUFFIXES), b"")
                yield Example(f"{self.name}/{key}", _tar_caption(parts), photo)
        except tarfile.TarError:
            yield Example(f"the damaged rest of {self.name}", "", b"")  # counted like a corrupt photo


@dataclass(frozen=True)
class RowShard:
    """One file of rows. It yields the photos as bytes, so that a corrupt one does not end the stream."""

    name: str
    rows: datasets.IterableDataset

    def __iter__(self) -> Iterator[Example]:
        features = self.rows.features or {}
        columns = [name for name, feature in features.items() if isinstance(feature, datasets.Image)]
        if not columns:
            raise ValueError(f"{self.name} has no column of images, only {', '.join(features)}")
        for index, row in enumerate(self.rows.decode(False)):
            photo = next((row[column] for column in columns if row[column]), None)
            yield Example(f"{self.name}/{index}", _caption(row), _content(photo))


def open_shards(files: list[Path]) -> PhotoDataset:
    root = os.path.commonpath([file.absolute().parent for file in files])
    return PhotoDataset([_open_shard(file.absolute().relative_to(root).as_posix(), file) for file in files])


def open_hub(repo: str, config: str | None, split: str | None) -> PhotoDataset:
    try:
        builder = datasets.load_dataset_builder(repo, config)
    except OSError as error:
        raise OSError(f"{repo} is neither a folder here nor a data set that the Hub serves: {error}") from error
    if 0 < (builder.info.download_size or 0) <= STREAM_ABOVE_BYTES:
        builder.download_and_prepare()
        table = builder.as_dataset(split or "train")
        # Many small shards, because a stream is shuffled by shard and such tables are often sorted by subject.
        rows = table.to_iterable_dataset(num_shards=1 + len(table) // 128)
    else:
        rows = builder.as_streaming_dataset(split or "train")
    shards = [RowShard(f"{repo}/{index}", rows.shard(rows.num_shards, index)) for index in range(rows.num_shards)]
    return PhotoDataset(shards, hub_id=repo)


def _open_shard(name: str, file: Path) -> TarShard | RowShard:
    if file.suffix == ".tar":
        return TarShard(name, file)
    pattern = glob.escape(str(file.resolve()))
    return RowShard(name, datasets.load_dataset("parquet", data_files=pattern, split="train", streaming=True))


def _tar_caption(parts: Mapping[str, bytes]) -> str:
    if ".txt" not in parts:
        with suppress(KeyError, ValueError):
            return _caption({"json": json.loads(parts[".json"])})
    return decode_caption(parts.get(".txt", b""))


def _caption(row: Mapping[str, Any]) -> str:
    """The first text in a caption column, or else in a WebDataset's JSON file."""
    for column in TEXT_COLUMNS:
        text = row.get(column)
        text = text[0] if isinstance(text, list) and text else text
        if isinstance(text, str):
            return " ".join(text.split())
    return _caption(row["json"]) if isinstance(row.get("json"), dict) else ""


def _content(photo: Mapping[str, Any] | None) -> bytes:
    if photo is None:
        return b""
    if photo["bytes"] is not None:
        return photo["bytes"]
    with xopen(photo["path"], "rb") as file:
        return file.read()
