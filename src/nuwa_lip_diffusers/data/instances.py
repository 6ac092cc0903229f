"""COCO's instance files, which outline and name the objects in each photo."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from .examples import one_line
from .regions import Outline, pack_polygon


def read_instances(path: Path) -> dict[str, list[Outline]]:
    """The objects for each file name. A crowd is no one object, and is left out."""
    try:
        content = json.loads(path.read_bytes(), object_hook=_compact)
        labels = {category["id"]: one_line(category["name"]) for category in content["categories"]}
        photos = {number: (name, size) for number, name, size in content["images"]}
        objects = defaultdict(list)
        for photo, category, polygons in filter(None, content["annotations"]):
            if photo in photos:  # a subset is often made by cutting the list of photos alone
                name, size = photos[photo]
                objects[name].append(Outline(labels[category], size, polygons))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path} is not a COCO instance file ({type(error).__name__}: {error}); replace it or move it away"
        ) from None
    return objects


def _compact(record: dict[str, Any]) -> object:
    """Called as each record is parsed, so that the polygons never exist as lists all at once."""
    if "image_id" in record:
        return None if record.get("iscrowd") else (record["image_id"], record["category_id"], _polygons(record))
    if "file_name" in record:
        if min(size := (float(record["width"]), float(record["height"]))) <= 0:
            raise ValueError(f"{record['file_name']} has no size")
        return record["id"], record["file_name"], size
    return record


def _polygons(annotation: dict[str, Any]) -> tuple[bytes, ...]:
    segmentation = annotation.get("segmentation")
    polygons = [polygon for polygon in segmentation if len(polygon) >= 6] if isinstance(segmentation, list) else []
    if not polygons:
        left, top, width, height = annotation["bbox"]
        polygons = [[left, top, left + width, top, left + width, top + height, left, top + height]]
    return tuple(map(pack_polygon, polygons))
