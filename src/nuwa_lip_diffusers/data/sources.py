"""Finds out which kind of data set a `--data` argument names, and lists photo folders."""

import glob
import os
import re
from pathlib import Path

from ..photos import READABLE_SUFFIXES
from .captions import read_captions
from .examples import Example, PhotoDataset, decode_caption

TABLE_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet")
MASK_ENDING = re.compile(r"[._ -]mask$", re.IGNORECASE)
MASK_FOLDERS = {"mask", "masks"}
HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<config>\w[\w.-]*))?(:(?P<split>\w+))?")


def open_dataset(data: str | os.PathLike[str]) -> PhotoDataset:
    """Open a photo folder, a caption table, shards (a file, a folder or a glob), or `owner/name[/config][:split]`."""
    path = Path(data).expanduser()
    if path.is_dir():
        return _open_folder(path)
    if path.is_file():
        return _open_shards([path]) if _is_shard(path) else _listed(_table_examples(path, path.parent), path)
    if shards := sorted(filter(_is_shard, map(Path, glob.glob(str(path))))):  # noqa: PTH207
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
    if tables := [file for file in files if _is_table(file)]:
        if len({table.parent for table in tables}) < len(tables):
            names = " and ".join(sorted({table.name for table in tables}))
            raise ValueError(f"{folder} has both {names}; name the one to read as the data")
        return _listed([example for table in tables for example in _table_examples(table, folder)], folder)
    photos = _without_masks([file for file in files if file.suffix.lower() in READABLE_SUFFIXES], folder)
    shards = list(filter(_is_shard, files))
    if shards and len(shards) >= len(photos):  # shards may come with a preview, and photos with a backup
        return _open_shards(shards)
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    captions = {photo: _side_car(texts.get(photo.with_suffix("")) or texts.get(photo)) for photo in photos}
    return _listed([Example(photo.relative_to(folder).as_posix(), captions[photo], photo) for photo in photos], folder)


def _is_table(file: Path) -> bool:
    if file.name.lower() != "metadata.parquet":
        return file.name.lower() in TABLE_NAMES
    from .streams import lists_files

    return lists_files(file)


def _is_shard(file: Path) -> bool:
    return file.name.lower().endswith(SHARD_SUFFIXES) and not _is_table(file)


def _without_masks(pictures: list[Path], root: Path) -> list[Path]:
    """`cat.mask.png`, `cat_mask.png` and `masks/cat.png` are no photos where there is a `cat.jpg`."""

    def photo_masked_by(picture: Path) -> str | None:
        name, count = MASK_ENDING.subn("", picture.stem)
        # JPEGs in such a folder are more likely photos of masks.
        filed = picture.suffix.lower() == ".png" and MASK_FOLDERS & set(map(str.lower, picture.relative_to(root).parts))
        return name if count or filed else None

    masked = {picture: photo_masked_by(picture) for picture in pictures}
    photos = {name for picture in pictures if masked[picture] is None for name in (picture.stem, picture.name)}
    return [picture for picture in pictures if masked[picture] not in photos]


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
    if table.suffix.lower() == ".parquet":
        from .streams import read_parquet_captions

        captions = read_parquet_captions(table)
    else:
        captions = read_captions(table)
    prefix = table.parent.relative_to(root)
    return [Example((prefix / name).as_posix(), text, table.parent / name) for name, text in captions.items()]


def _side_car(path: Path | None) -> str:
    return decode_caption(path.read_bytes()) if path else ""


def _listed(examples: list[Example], source: Path) -> PhotoDataset:
    if not examples:
        raise ValueError(f"found no photos in {source}")
    return PhotoDataset([examples], len(examples))


def _open_shards(files: list[Path]) -> PhotoDataset:
    from .streams import open_shards

    # img2dataset writes a Parquet table without photos beside each WebDataset shard.
    return open_shards([file for file in files if file.suffix.lower() != ".parquet"] or files)
