"""Data that the `datasets` library reads: WebDataset and Parquet shards, and data sets on the Hub."""

import glob
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
from datasets.utils.file_utils import xopen

from .examples import Example, PhotoDataset

TEXT_COLUMNS = ("text", "txt", "caption", "prompt", "captions")
STREAM_ABOVE_BYTES = 5 * 10**9  # a smaller data set is downloaded once, not on every pass


@dataclass(frozen=True)
class Shard:
    """One file of rows. It yields the photos as bytes, so that a corrupt one does not end the stream."""

    name: str
    rows: datasets.IterableDataset

    def __iter__(self) -> Iterator[Example]:
        columns = [name for name, feature in self.rows.features.items() if isinstance(feature, datasets.Image)]
        if not columns:
            raise ValueError(f"the data has no column of images, only {', '.join(self.rows.features)}")
        try:
            for index, row in enumerate(self.rows.decode(False)):
                photo = next((row[column] for column in columns if row[column]), None)
                yield Example(f"{self.name}/{row.get('__key__', index)}", _caption(row), _content(photo))
        except (tarfile.TarError, ValueError) as error:
            raise ValueError(f"the shard {self.name} is damaged: {error}") from error


def open_shards(files: list[Path]) -> PhotoDataset:
    return PhotoDataset([Shard(file.name, _stream(file)) for file in files])


def open_hub(repo: str, config: str | None, split: str | None) -> PhotoDataset:
    try:
        builder = datasets.load_dataset_builder(repo, config)
    except OSError as error:
        raise OSError(f"{repo} is neither a folder here nor a data set that the Hub serves: {error}") from error
    if 0 < (builder.info.download_size or 0) <= STREAM_ABOVE_BYTES:
        builder.download_and_prepare()
        rows = builder.as_dataset(split or "train").to_iterable_dataset()
    else:
        rows = builder.as_streaming_dataset(split or "train")
    rows = rows if rows.features else rows._resolve_features()
    return PhotoDataset([Shard(str(index), rows.shard(rows.num_shards, index)) for index in range(rows.num_shards)])


def _stream(file: Path) -> datasets.IterableDataset:
    files = glob.escape(str(file.resolve()))
    if file.suffix == ".parquet":
        return datasets.load_dataset("parquet", data_files=files, split="train", streaming=True)
    return datasets.load_dataset("webdataset", data_files=files, split="train", streaming=True)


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
