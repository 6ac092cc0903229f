"""The masks that lie among a folder's photos: `cat.mask.png`, `cat_mask.png` or `masks/cat.png` for `cat.jpg`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

from ..photos import READABLE_SUFFIXES
from .examples import Example
from .regions import MaskFile

MASK_ENDING = re.compile(r"[._ -]mask$", re.IGNORECASE)
MASK_FOLDERS = ("mask", "masks")
PHOTO_FOLDERS = ("image", "images", "img", "imgs", "photos")


def without_masks(pictures: list[Path], root: Path) -> list[Path]:
    """A picture with a mask's name is a photo all the same if there is no photo for it to mask."""
    masked = {picture: _photo_masked_by(picture, root) for picture in pictures}
    photos = {name for picture in pictures if masked[picture] is None for name in (picture.stem, picture.name)}
    return [picture for picture in pictures if masked[picture] not in photos]


def with_masks(examples: list[Example], root: Path) -> list[Example]:
    """Give each example, whose name is its path under `root`, its masks as regions."""
    photos = {example.source for example in examples}

    @cache
    def masks_for(folder: PurePosixPath) -> dict[str | None, list[MaskFile]]:
        masks = defaultdict(list)
        for place in dict.fromkeys(_mask_places(root, folder.parts)):
            for file in sorted(place.glob("[!.]*")):
                if file.suffix.lower() in READABLE_SUFFIXES and file not in photos:
                    masks[_photo_masked_by(file, root)].append(MaskFile(file))
        return masks

    def masked(example: Example) -> Example:
        name = PurePosixPath(example.name)
        masks = masks_for(name.parent)
        regions = (*masks.get(name.stem, ()), *masks.get(name.name, ()))
        return replace(example, regions=regions) if regions else example

    return list(map(masked, examples))


def _photo_masked_by(picture: Path, root: Path) -> str | None:
    name, count = MASK_ENDING.subn("", picture.stem)
    # JPEGs in such a folder are more likely photos of masks.
    filed = picture.suffix.lower() == ".png" and any(map(_holds_masks, picture.parts[len(root.parts) :]))
    return name if count or filed else None


def _holds_masks(folder_name: str) -> bool:
    return folder_name.lower() in MASK_FOLDERS


def _mask_places(root: Path, parts: tuple[str, ...]) -> Iterator[Path]:
    """For images/cats: itself, images/cats/masks, images/masks/cats, masks/images/cats and masks/cats."""
    yield root.joinpath(*parts)
    for depth in range(len(parts) + 1):
        rest = parts[depth:]
        for folder in sorted(root.joinpath(*parts[:depth]).glob("[mM][aA][sS][kK]*")):
            if _holds_masks(folder.name):
                yield folder.joinpath(*rest)
                if rest and rest[0].lower() in PHOTO_FOLDERS:
                    yield folder.joinpath(*rest[1:])
