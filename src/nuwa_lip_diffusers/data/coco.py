"""COCO's caption files, and Karpathy's splits of COCO and Flickr."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .captions import read_text
from .examples import Example, one_line
from .instances import read_instances
from .regions import Outline

SPLIT_NAMES = {"restval": "train", "validation": "val"}  # the rest of COCO's validation photos is trained on
FLICKR_FOLDERS = ("flickr30k-images", "flickr30k_images", "Flicker8k_Dataset", "Images")


class PhotosNotFoundError(ValueError):
    """None of the photos that a caption file lists is where such photos usually are."""


class Listing(NamedTuple):
    name: str
    file_name: str
    captions: Sequence[str]


def read_coco_file(path: Path) -> dict[str, Any] | None:
    """None for any other file, such as JSON Lines."""
    if path.suffix.lower() != ".json":
        return None
    try:
        content = json.loads(read_text(path), object_hook=_without_tokens)
    except ValueError as error:
        if getattr(error, "msg", "") == "Extra data":
            return None
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    return content if isinstance(content, dict) and "images" in content else None


def is_karpathy(content: dict[str, Any]) -> bool:
    return "annotations" not in content


def coco_examples(content: dict[str, Any], path: Path, split: str, images: Path | None, objects: bool) -> list[Example]:
    """`split` is for Karpathy's files. `images` is the photos' folder, and `objects` reads the instance files too."""
    try:
        parts = _karpathy_parts(content, path, split) if is_karpathy(content) else _coco_parts(content, path)
    except (KeyError, TypeError, AttributeError) as error:
        problem = f"is not a COCO caption file such as captions_val2017.json, nor one of Karpathy's ({error!r})"
        raise ValueError(f"{path} {problem}") from None
    folders = {part: _find_photos(path, part, listings, images) for part, listings in parts.items() if listings}
    examples = []
    for part, folder in folders.items():
        outlines = _find_objects(path, part, folder) if objects else {}
        examples += [
            Example.of(name, captions, folder / file_name, outlines.get(file_name, ()))
            for name, file_name, captions in parts[part]
        ]
    return examples


def _without_tokens(record: dict[str, Any]) -> dict[str, Any]:
    """Karpathy's words would take most of the memory."""
    return {"raw": record.get("raw") or " ".join(record["tokens"])} if type(record.get("tokens")) is list else record


def _coco_parts(content: dict[str, Any], path: Path) -> dict[str, list[Listing]]:
    """The photos under the name of their part of COCO, such as val2017."""
    captions = defaultdict(list)
    for note in content["annotations"]:
        captions[note["image_id"]].append(one_line(note["caption"]))
    names = ((_forward_slashes(image["file_name"]), image["id"]) for image in content["images"])
    return {path.stem.rpartition("_")[2]: [Listing(name, name, captions[number]) for name, number in names]}


def _karpathy_parts(content: dict[str, Any], path: Path, split: str) -> dict[str, list[Listing]]:
    parts, splits = defaultdict(list), set()
    for image in content["images"]:
        splits.add(own_split := SPLIT_NAMES.get(image["split"], image["split"]))
        if own_split == SPLIT_NAMES.get(split, split):
            part, name = image.get("filepath", ""), _forward_slashes(image["filename"])
            captions = [one_line(sentence["raw"]) for sentence in image["sentences"]]
            parts[part].append(Listing(f"{part}/{name}" if part else name, name, captions))
    if splits and not parts:
        raise ValueError(f"{path} has no split {split}, only {', '.join(sorted(splits))}: name one, as in {path}:SPLIT")
    return parts


def _forward_slashes(file_name: str) -> str:
    return file_name.replace("\\", "/")


def _find_photos(path: Path, part: str, listings: list[Listing], images: Path | None) -> Path:
    """COCO's archives unpack to annotations/captions_val2017.json and val2017/."""
    here = path.absolute().parent
    names = (part, f"images/{part}") if part else (*FLICKR_FOLDERS, "images")
    nearby = [*(root / name for root in (here.parent, here) for name in names), here / "images", here]
    places = dict.fromkeys([images / part, images] if images else nearby)
    for place in filter(Path.is_dir, places):
        if any((place / listing.file_name).is_file() for listing in listings):
            return place
    raise PhotosNotFoundError(
        f"{path} lists photos such as {listings[0].file_name}, and none is in {', '.join(map(str, places))}. "
        "Put them, or a link to their folder, in one of these places"
    )


def _find_objects(path: Path, part: str, photos: Path) -> dict[str, list[Outline]]:
    names = path.name.replace("captions", "instances"), f"instances_{part}.json"
    folders = path.parent, path.parent / "annotations", photos.parent / "annotations"
    files = (folder / name for folder in folders for name in names if name != path.name)
    return next(map(read_instances, filter(Path.is_file, files)), {})
