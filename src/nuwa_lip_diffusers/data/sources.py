"""Finds out which kind of data set a `--data` argument names, and lists photo folders."""

import glob
import os
import re
from collections import defaultdict
from pathlib import Path

from ..photos import READABLE_SUFFIXES
from .captions import read_captions
from .coco import coco_examples, is_karpathy, read_coco_file
from .examples import Example, PhotoDataset, decode_caption
from .mask_files import with_masks, without_masks

TABLE_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".parquet")
JSON_SPLIT = re.compile(r"(?P<file>.+\.json):(?P<split>\w+)", re.IGNORECASE)
HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(/(?P<config>\w[\w.-]*))?(:(?P<split>\w+))?")


def open_dataset(
    data: str | os.PathLike[str], *, images: Path | None = None, default_split: str = "train", objects: bool = True
) -> PhotoDataset:
    """Open a photo folder, a caption table, shards (a file, a folder or a glob), or `owner/name[/config][:split]`.

    Or COCO's or Karpathy's `FILE.json[:split]`, which the other arguments are for: the photos' folder if it is not
    nearby, the split if none is named, and whether to read the instance files.
    """
    named = JSON_SPLIT.fullmatch(os.fspath(data))
    path, split = Path(named["file"] if named else data).expanduser(), named["split"] if named else None
    coco = read_coco_file(path) if path.is_file() else None
    if split and path.is_file() and not (coco and is_karpathy(coco)):
        raise ValueError(f"{path} has no splits: leave out :{split}")
    if coco:
        return _listed(coco_examples(coco, path, split or default_split, images, objects), path)
    if images is not None:
        raise ValueError(f"--images names the photos of a COCO caption file, and {data} is not one")
    if path.is_dir():
        return _open_folder(path)
    if path.is_file() and _is_shard(path):
        return _open_shards([path])
    if path.is_file():
        return _listed(with_masks(_table_examples(path, path.parent), path.parent), path)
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
        examples = [example for table in tables for example in _table_examples(table, folder)]
        return _listed(with_masks(examples, folder), folder)
    photos = without_masks([file for file in files if file.suffix.lower() in READABLE_SUFFIXES], folder)
    shards = list(filter(_is_shard, files))
    if shards and len(shards) >= len(photos):  # shards may come with a preview, and photos with a backup
        return _open_shards(shards)
    captions = _side_cars(photos, files)
    examples = [Example.of(photo.relative_to(folder).as_posix(), captions[photo], photo) for photo in photos]
    return _listed(with_masks(examples, folder), folder)


def _is_table(file: Path) -> bool:
    if file.name.lower() != "metadata.parquet":
        return file.name.lower() in TABLE_NAMES
    from .streams import lists_files

    return lists_files(file)


def _is_shard(file: Path) -> bool:
    return file.name.lower().endswith(SHARD_SUFFIXES) and not _is_table(file)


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
    return [Example.of((prefix / name).as_posix(), texts, table.parent / name) for name, texts in captions.items()]


def _side_cars(photos: list[Path], files: list[Path]) -> dict[Path, list[str]]:
    """cat.txt or cat.jpg.txt holds the caption of cat.jpg, and then cat.2.txt and so on hold more."""
    texts = {file.with_suffix(""): file for file in files if file.suffix.lower() == ".txt"}
    numbered = defaultdict(list)
    for name in sorted(texts.keys() - {photo.with_suffix("") for photo in photos}):
        if name.suffix[1:].isdigit():
            numbered[name.with_suffix("")].append(name)

    def captions(photo: Path) -> list[str]:
        name = next((name for name in (photo.with_suffix(""), photo) if name in texts), None)
        if name is None or not (first := decode_caption(texts[name].read_bytes())):
            return []
        return [first, *(decode_caption(texts[more].read_bytes()) for more in numbered.get(name, ()))]

    return {photo: captions(photo) for photo in photos}


def _listed(examples: list[Example], source: Path) -> PhotoDataset:
    if not examples:
        raise ValueError(f"found no photos in {source}")
    return PhotoDataset([examples], len(examples))


def _open_shards(files: list[Path]) -> PhotoDataset:
    from .streams import open_shards

    # img2dataset writes a Parquet table without photos beside each WebDataset shard.
    return open_shards([file for file in files if file.suffix.lower() != ".parquet"] or files)
