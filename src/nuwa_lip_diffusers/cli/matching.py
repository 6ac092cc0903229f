"""Which files of a folder are photos, which mask and prompt each one gets, and what its result is called."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

from ..data.captions import read_captions
from ..data.mask_files import MASK_ENDING
from ..photos import READABLE_SUFFIXES

Value = TypeVar("Value")
Key = tuple[int, str]  # how close a match is, closest first, and the text that must be equal


def list_images(folder: Path) -> list[Path]:
    """The images directly in a folder. Hidden files, such as macOS's ._ companions, are not images."""
    files = (path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
    return sorted(path for path in files if path.suffix.lower() in READABLE_SUFFIXES)


class ByName(Generic[Value]):
    """Finds a photo's mask or prompt. An entry serves only the `photos` that its name matches most closely."""

    def __init__(self, entries: Iterable[tuple[str, Value]], photos: Iterable[Path], what: str, where: Path) -> None:
        self.what, self.where = what, where
        wanted = {key for photo in photos for key in _photo_keys(photo.name)}
        self.found: dict[Key, set[Value]] = defaultdict(set)
        for name, value in entries:
            if closest := next((key for key in _entry_keys(name) if key in wanted), None):
                self.found[closest].add(value)

    def __getitem__(self, photo: Path) -> Value:
        for key in _photo_keys(photo.name):
            if len(values := self.found.get(key, ())) > 1:
                raise ValueError(f"{self.where} has more than one {self.what} for {photo.name}")
            if values:
                return next(iter(values))
        raise ValueError(f"{self.where} has no {self.what} for {photo.name}")


def name_masks(folder: Path, photos: Sequence[Path]) -> dict[Path, str]:
    """The name under which each mask is found: cat_mask.png counts as cat.png, unless a photo is called cat_mask."""
    beside_photos = bool(photos) and folder.samefile(photos[0].parent)
    stems = {photo.stem for photo in photos}
    names = {}
    for mask in list_images(folder):
        marked = MASK_ENDING.search(mask.stem)
        if marked and (beside_photos or mask.stem not in stems):
            names[mask] = mask.stem[: marked.start()] + mask.suffix
        elif not beside_photos:
            names[mask] = mask.name
    return names


def read_prompts(table: Path, photos: Sequence[Path]) -> ByName[str]:
    """A table may name photos with their folders. Where it covers several, the rows for this folder count."""
    folder = photos[0].parent
    rows = [(PurePosixPath(name), text) for name, [text] in read_captions(table, several=False).items()]
    here = [(name, text) for name, text in rows if name.parent.name in ("", folder.resolve().name)]
    # The row for cat.jpg is not for cat.png, even in a run over cat.png alone.
    neighbours = [*photos, *list_images(folder)]
    return ByName(((name.name, text) for name, text in here or rows), neighbours, "prompt", table)


def result_stems(photos: Sequence[Path]) -> dict[Path, str]:
    """cat.jpg gives cat. Beside a cat.heic, they keep their whole names, so that no two results share one."""
    uses = Counter(_normal(name).casefold() for photo in photos for name in (photo.stem, photo.name))
    return {photo: photo.stem if uses[_normal(photo.stem).casefold()] == 1 else photo.name for photo in photos}


def _normal(name: str) -> str:
    return unicodedata.normalize("NFKC", name)  # macOS splits off accents, and uses unusual spaces


def _stem(name: str) -> str:
    suffix = PurePosixPath(name).suffix
    return name.removesuffix(suffix) if suffix.lower() in READABLE_SUFFIXES else name


def _photo_keys(name: str) -> list[Key]:
    """An entry matches cat.jpg as cat.jpg, then cat.jpg.png, then cat or cat.png, then the same in another case."""
    name = _normal(name)
    return _with_any_case([name, name, _stem(name)])


def _entry_keys(name: str) -> list[Key]:
    name = _normal(name)
    return _with_any_case([name, _stem(name), _stem(name)])


def _with_any_case(names: list[str]) -> list[Key]:
    return list(enumerate([*names, *(name.casefold() for name in names)]))
