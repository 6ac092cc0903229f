"""The data to evaluate on: what the trainer reads, and the NÜWA-LIP authors' folders."""

from dataclasses import dataclass
from pathlib import Path

from . import Example, PhotoDataset, open_dataset
from .coco import PhotosNotFoundError
from .examples import decode_caption
from .sources import has_splits


@dataclass(frozen=True, slots=True)
class MaskedExample(Example):
    mask: Path


def open_evaluation_data(data: str, images: Path | None = None, objects: bool = False) -> PhotoDataset:
    """`images` is the folder of a COCO file's photos. With `objects`, the data must outline some."""
    path = Path(data).expanduser()
    if images is None and (path / "gt").is_dir():
        return _authors_dataset(path)
    if has_splits(path):
        raise ValueError(f"{data} is divided into splits: name the folder of the one to evaluate on")
    try:
        dataset = open_dataset(data, images=images, default_split="test", objects=objects)
    except PhotosNotFoundError as error:
        raise ValueError(f"{error}, or name their folder with --images") from None
    if objects and not (dataset.count and any(example.regions for example in dataset)):
        raise ValueError(
            f"{data} outlines no objects to make holes of. Put COCO's instances_val2017.json beside "
            "captions_val2017.json, or cat.mask.png beside cat.jpg"
        )
    return dataset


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
