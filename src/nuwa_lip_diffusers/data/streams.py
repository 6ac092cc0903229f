"""Data that the `datasets` library reads: WebDataset and Parquet shards, and data sets on the Hub."""

import glob
import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path, PurePosixPath

import datasets
from datasets.exceptions import DatasetsError
from datasets.utils.file_utils import xopen
from pyarrow import ArrowInvalid, parquet

from .columns import FORMATS, captions_in, names_a_picture, photo_parts
from .examples import Example, PhotoDataset

STREAM_ABOVE_BYTES = 5 * 10**9  # a smaller table is downloaded once, not on every pass


@dataclass(frozen=True)
class TarShard:
    """A WebDataset file. The library's own builder would drop a PNG among JPEGs, and stop at one broken caption."""

    name: str
    location: str  # a path or a URL
    numbered: bool = False  # name the samples as rows, which is how checkpoints know those on the Hub

    def __iter__(self) -> Iterator[Example]:
        members = datasets.StreamingDownloadManager().iter_archive(self.location)
        files = ((PurePosixPath(name), file.read()) for name, file in members)
        samples = groupby(files, lambda file: file[0].with_name(file[0].name.partition(".")[0]))
        try:
            for index, (key, group) in enumerate(samples):
                parts = {path.name.partition(".")[2]: content for path, content in group}
                photos = photo_parts(name for name in parts if name.rpartition(".")[2].lower() in FORMATS)
                photo = parts[photos[0]] if photos else b""
                yield Example.of(f"{self.name}/{index if self.numbered else key}", captions_in(parts), photo)
        except tarfile.TarError:
            yield _damaged_rest(self.name)


@dataclass(frozen=True)
class RowShard:
    """One file of rows. It yields the photos as bytes, so that a corrupt one does not end the stream."""

    name: str
    rows: datasets.IterableDataset

    def __iter__(self) -> Iterator[Example]:
        features = self.rows.features or {}
        columns = photo_parts(name for name, feature in features.items() if _holds_pictures(name, feature))
        if not columns:
            raise ValueError(
                f"{self.name} has no column of photos, only {', '.join(features)}. "
                "Download a list of URLs with img2dataset, and photos with .txt captions with `hf download`."
            )
        try:
            for index, row in enumerate(self.rows.decode(False)):
                photo = next((row[column] for column in columns if row[column]), None)
                yield Example.of(f"{self.name}/{index}", captions_in(row), _content(photo))
        except ArrowInvalid:
            yield _damaged_rest(self.name)


def open_shards(files: list[Path]) -> PhotoDataset:
    root = os.path.commonpath([file.absolute().parent for file in files])
    shards = [_open_shard(file.absolute().relative_to(root).as_posix(), file) for file in files]
    return PhotoDataset(shards, files=files)


def open_hub(repo: str, config: str | None, split: str | None) -> PhotoDataset:
    try:
        builder, split = datasets.load_dataset_builder(repo, config), split or "train"
        files = builder.config.data_files
        if split not in files:
            splits = ", ".join(map(str, files))
            raise ValueError(f"{repo} has no split {split}, only {splits}: name one, as in {repo}:SPLIT")
        shards: Sequence[Iterable[Example]]
        if builder.name == "webdataset":
            shards = [TarShard(f"{repo}/{index}", url, numbered=True) for index, url in enumerate(files[split])]
        else:
            shards = _row_shards(repo, builder, split)
    except OSError as error:
        raise OSError(f"{repo} is neither a folder here nor a data set that the Hub serves: {error}") from error
    except (RuntimeError, DatasetsError) as error:  # the former for a loading script
        remedy = "Download its photos, or use a copy in Parquet or WebDataset."
        raise ValueError(f"cannot read {repo}: {error.__cause__ or error}. {remedy}") from error
    return PhotoDataset(shards, hub_id=repo, revision=" ".join(files[split]))  # each URL holds the commit


def _row_shards(repo: str, builder: datasets.DatasetBuilder, split: str) -> list[RowShard]:
    if 0 < (builder.info.download_size or 0) <= STREAM_ABOVE_BYTES:
        builder.download_and_prepare()
        table = builder.as_dataset(split)
        # Many small shards, because a stream is shuffled by shard and such tables are often sorted by subject.
        rows = table.to_iterable_dataset(num_shards=1 + len(table) // 128)
    else:
        rows = builder.as_streaming_dataset(split)
    return [RowShard(f"{repo}/{index}", rows.shard(rows.num_shards, index)) for index in range(rows.num_shards)]


def _open_shard(name: str, file: Path) -> Iterable[Example]:
    if file.suffix.lower() != ".parquet":
        return TarShard(name, str(file))
    try:
        return RowShard(name, datasets.IterableDataset.from_parquet(glob.escape(str(file.resolve()))))
    except ArrowInvalid:
        return [_damaged_rest(name)]


def _damaged_rest(name: str) -> Example:
    """Counted like a corrupt photo."""
    return Example(f"the damaged rest of {name}", "", b"")


def _holds_pictures(name: str, feature: object) -> bool:
    """img2dataset and other tools store a file's bytes without marking them as an image."""
    feature = feature.feature if isinstance(feature, datasets.List | datasets.LargeList) else feature
    stored = feature.get("bytes") if isinstance(feature, dict) else feature
    is_binary = isinstance(stored, datasets.Value) and "binary" in stored.dtype
    return isinstance(feature, datasets.Image) or (is_binary and names_a_picture(name))


def _content(photo: bytes | dict | list | None) -> bytes:
    photo = photo[0] if isinstance(photo, list) else photo
    if isinstance(photo, dict):
        return photo["bytes"] or _read_location(photo.get("path"))
    return photo if isinstance(photo, bytes) else b""


def _read_location(location: str | None) -> bytes:
    """Only the library's internal `xopen` reads the URLs that it makes for files inside archives."""
    with suppress(FileNotFoundError):
        if location:
            with xopen(location, "rb") as file:
                return file.read()
    return b""


def lists_files(table: Path) -> bool:
    """Whether a Parquet file is a table of captions for photos beside it, and no shard."""
    return "file_name" in parquet.read_schema(table).names


def read_parquet_captions(table: Path) -> dict[str, list[str]]:
    captions: dict[str, list[str]] = {}
    for row in parquet.read_table(table).to_pylist():
        if name := row["file_name"]:
            # Checkpoints know a photo that has several rows by the caption of its last, even an empty one.
            texts = captions_in(row)
            captions[name] = texts and texts + captions.get(name, [])
    return captions
