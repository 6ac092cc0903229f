"""The data that papers evaluate on: COCO caption files and the NÜWA-LIP authors' folders."""

import json
from dataclasses import dataclass
from pathlib import Path

from . import Example, PhotoDataset, open_dataset
from .examples import decode_caption
from .sources import has_splits


@dataclass(frozen=True, slots=True)
class MaskedExample(Example):
    mask: Path


def open_evaluation_data(data: str, images: Path | None = None) -> PhotoDataset:
    """Either layout above, or whatever the trainer reads. `images` is the folder of a COCO file's photos."""
    path = Path(data).expanduser()
    if coco := _read_coco(path):
        return _coco_dataset(coco, path, images or _find_coco_photos(path))
    if images is not None:
        raise ValueError(f"--images names the photos of a COCO caption file, and {data} is not one")
    if (path / "gt").is_dir():
        return _authors_dataset(path)
    if has_splits(path):
        raise ValueError(f"{data} is divided into splits: name the folder of the one to evaluate on")
    return open_dataset(data)


def _read_coco(path: Path) -> dict | None:
    if path.suffix.lower() != ".json" or not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        if getattr(error, "msg", "") == "Extra data":  # JSON Lines
            return None
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    return content if isinstance(content, dict) and "images" in content else None


def _find_coco_photos(path: Path) -> Path:
    """COCO's archives unpack to annotations/captions_val2017.json and val2017/."""
    split, parent = path.stem.rpartition("_")[2], path.absolute().parent
    places = (parent.parent / split, parent.parent / "images" / split, parent / split, parent / "images")
    return next((place for place in places if place.is_dir()), parent)


def _coco_dataset(coco: dict, path: Path, folder: Path) -> PhotoDataset:
    try:
        notes = [note for note in coco["annotations"] if note["caption"]]
        first_captions = {note["image_id"]: " ".join(note["caption"].split()) for note in reversed(notes)}
        examples = [
            Example(image["file_name"], first_captions.get(image["id"], ""), folder / image["file_name"])
            for image in coco["images"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a COCO caption file such as captions_val2017.json ({error!r})") from None
    if not any((folder / example.name).is_file() for example in examples):
        raise ValueError(f"none of the photos that {path} lists is in {folder}: name their folder with --images")
    return PhotoDataset([examples], len(examples))


def _authors_dataset(folder: Path) -> PhotoDataset:
    def partner(kind: str, name: str, suffix: str) -> Path | None:
        """For cat.jpg, the partner's name starts with cat or with cat.jpg."""
        paths = (folder / kind / f"{start}{suffix}" for start in (name, Path(name).with_suffix("")))
        found = next((path for path in paths if path.is_file()), None)
        if found is None and (folder / kind).is_dir():
            raise ValueError(f"{folder / 'gt' / name} has no {kind}/{Path(name).with_suffix(suffix)}")
        return found

    examples = []
    for photo in open_dataset(folder / "gt"):
        text, mask = partner("guidance", photo.name, ".txt"), partner("mask", photo.name, ".mask.png")
        fields = photo.name, decode_caption(text.read_bytes()) if text else photo.caption, photo.source
        examples.append(MaskedExample(*fields, mask) if mask else Example(*fields))
    return PhotoDataset([examples], len(examples))
