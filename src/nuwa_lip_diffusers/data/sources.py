"""Finds out which kind of data set a `--data` argument names, and lists photo folders."""

import glob
import os
import re
from pathlib import Path

from ..photos import READABLE_SUFFIXES
from .captions import read_captions
from .examples import Example, PhotoDataset, decode_caption

TABLE_NAMES = ("metadata.jsonl", "metadata.csv")
SHARD_SUFFIXES = (".tar", ".parquet")
HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<config>\w[\w.-]*))?(:(?P<split>\w+))?")


def open_dataset(data: str | os.PathLike[str]) -> PhotoDataset:
    """Open a photo folder, a caption table, shards (a file, a folder or a glob), or `owner/name[/config][:split]`."""
    path = Path(data).expanduser()
    if path.is_dir():
        return _open_folder(path)
    if path.is_file():
        return (
            _open_shards([path]) if path.suffix in SHARD_SUFFIXES else _listed(_table_examples(path, path.parent), path)
        )
    if shards := sorted(Path(name) for name in glob.glob(str(path)) if name.endswith(SHARD_SUFFIXES)):  # noqa: PTH207
        return _open_shards(shards)
    if hub := HUB_ID.fullmatch(os.fspath(data)):
        from .streams import open_hub  # `datasets` takes seconds to import

        return open_hub(**hub.groupdict())
    raise FileNotFoundError(f"{data} is not a folder, a file, a pattern of shards or a Hub id such as owner/name")


def has_splits(folder: Path) -> bool:
    return (folder / "train").is_dir() and not any((folder / name).is_file() for name in TABLE_NAMES)


def _open_folder(folder: Path) -> PhotoDataset:
    if has_splits(folder):
        folder /= "train"  # its siblings are the splits to test on
    files = _visible_files(folder)
    if tables := [file for file in files if file.name.lower() in TABLE_NAMES]:
        if len({table.parent for table in tables}) < len(tables):
            raise ValueError(f"{folder} has both {' and '.join(TABLE_NAMES)}; name the one to read as the data")
        return _listed([example for table in tables for example in _table_examples(table, folder)], folder)
    photos = [file for file in files if file.suffix.lower() in READABLE_SUFFIXES]
    shards = [file for file in files if file.suffix in SHARD_SUFFIXES]
    if shards and len(shards) >= len(photos):  # shards may come with a preview, and photos with a backup
        return _open_shards(shards)
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    captions = {photo: _side_car(texts.get(photo.with_suffix("")) or texts.get(photo)) for photo in photos}
    return _listed([Example(photo.relative_to(folder).as_posix(), captions[photo], photo) for photo in photos], folder)


def _visible_files(folder: Path) -> list[Path]:
    """Those of training runs are left out too: their sample sheets are no photos."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (place := Path(parent).resolve()) in visited:
            folders.clear()
            continue
        visited.add(place)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and not name.endswith(".run"))
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(files, key=Path.as_posix)


def _table_examples(table: Path, root: Path) -> list[Example]:
    prefix = table.parent.relative_to(root)
    return [
        Example((prefix / name).as_posix(), text, table.parent / name) for name, text in read_captions(table).items()
    ]


def _side_car(path: Path | None) -> str:
    return decode_caption(path.read_bytes()) if path else ""


def _listed(examples: list[Example], source: Path) -> PhotoDataset:
    if not examples:
        raise ValueError(f"found no photos in {source}")
    return PhotoDataset([examples], len(examples))


def _open_shards(files: list[Path]) -> PhotoDataset:
    from .streams import open_shards

    # img2dataset writes a Parquet table without photos beside each WebDataset shard.
    return open_shards([file for file in files if file.suffix == ".tar"] or files)
