"""Runs over files: which photo gets which mask and prompt, where each result goes, and going on past a bad file."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

import numpy as np

from ..data.captions import read_captions
from ..photos import READABLE_SUFFIXES, Photo, extend_canvas, read_mask, read_photo

BATCH_PIXELS = 50_000_000  # a batch closes early at this many, so that large photos do not pile up in memory
MASK_ENDING = re.compile("[-_. ]mask$", re.IGNORECASE)

Value = TypeVar("Value")


@dataclass(frozen=True)
class FileTask:
    """One photo to fill. With `keep_inks`, a CMYK photo goes to TIFF in place of `output`'s PNG."""

    image: Path
    mask: Path | None
    prompt: str
    output: Path
    keep_inks: bool = False

    @property
    def outputs(self) -> tuple[Path, ...]:
        return (self.output, self.output.with_suffix(".tif")) if self.keep_inks else (self.output,)

    def load(self, extend: tuple[int, int, int, int], grow: int) -> "LoadedTask":
        """Read and check the files. `extend` is left, top, right and bottom; the mask is for the photo before that."""
        photo = read_photo(self.image)
        hole = read_mask(self.mask, photo, grow) if self.mask else np.zeros(photo.size[::-1], bool)
        if any(extend):
            photo, hole = extend_canvas(photo, *extend, mask_image=hole)
        output = self.outputs[-1] if photo.mode == "CMYK" else self.output
        photo.check_format(output)
        return LoadedTask(self, photo, hole, output)


@dataclass(frozen=True)
class LoadedTask:
    task: FileTask
    photo: Photo
    hole: np.ndarray
    output: Path


Failures = dict[Path, str]  # a photo, and what went wrong with it


class _ByName(Generic[Value]):
    """Finds a photo's mask or prompt by its name: in full, then without the suffix, then in any letter case."""

    def __init__(self, entries: Iterable[tuple[str, Value]], what: str, where: Path | None) -> None:
        self.what, self.where = what, where
        self.found: dict[tuple[int, str], list[Value]] = defaultdict(list)
        for name, value in entries:
            for key in enumerate(self.keys(name)):
                self.found[key].append(value)

    @staticmethod
    def keys(name: str) -> list[str]:
        name = unicodedata.normalize("NFKC", name)  # macOS splits off accents, and uses unusual spaces
        stem = bare = name
        while (suffix := PurePosixPath(bare).suffix).lower() in READABLE_SUFFIXES:  # twice for cat.jpg.png
            stem, bare = bare, bare.removesuffix(suffix)
        return [name, stem, bare, bare.casefold()]

    def __getitem__(self, name: str) -> Value:
        for key in enumerate(self.keys(name)):
            if len(values := set(self.found.get(key, ()))) > 1:
                raise ValueError(f"{self.where} has more than one {self.what} for {name}")
            if values:
                return values.pop()
        raise ValueError(f"{self.where} has no {self.what} for {name}")


def list_images(folder: Path) -> list[Path]:
    """The images directly in a folder. Hidden files, such as macOS's ._ companions, are not images."""
    files = (path for path in folder.iterdir() if not path.name.startswith(".") and not path.is_dir())
    return sorted(path for path in files if path.suffix.lower() in READABLE_SUFFIXES)


def plan_tasks(
    images: Path, masks: Path | None, prompts: str | Path, output: Path, *, into_folder: bool, kind: str | None = None
) -> tuple[list[FileTask], Failures]:
    """Match a photo or a folder of photos with masks, prompts (one, or a table's path) and the results' paths.

    With `into_folder`, results go into `output`, named as their photos, with the suffix `kind` (by default lossless).
    """
    photos = list_images(images) if images.is_dir() else [images]
    mask_names = _name_masks(masks, photos) if masks and masks.is_dir() else {}
    mask_of = _ByName(((name, path) for path, name in mask_names.items()), "mask", masks)
    if images.is_dir():
        not_photos = {path.resolve() for path in [*mask_names, masks] if path}
        photos = [path for path in photos if path.resolve() not in not_photos]
    if not photos:
        raise ValueError(f"{images} holds no photos (subfolders are not searched)")
    prompt_of = None if isinstance(prompts, str) else _read_prompts(prompts, photos[0].parent)

    names = _result_names(photos, f".{kind or 'png'}")
    tasks, failures = [], {}
    for photo in photos:
        try:
            mask = mask_of[photo.name] if masks and masks.is_dir() else masks
            prompt = prompt_of[photo.name] if prompt_of else str(prompts)
        except ValueError as error:
            failures[photo] = str(error)
            continue
        result = output / names[photo] if into_folder else output
        tasks.append(FileTask(photo, mask, prompt, result, keep_inks=into_folder and kind is None))
    return tasks, failures


def check_inputs_are_safe(tasks: list[FileTask], output: Path, inputs: list[Path]) -> None:
    """Raise if a result would replace one of `inputs` or an image in one, under whatever name or link."""

    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    images = [path for folder in inputs if folder.is_dir() for path in list_images(folder)]
    protected = {identity(path) for path in [*inputs, *images] if path.exists()}
    # An input folder is refused too: a second run would take the results in it for photos or masks.
    for path in [output, *(result for task in tasks for result in task.outputs)]:
        if path.exists() and identity(path) in protected:
            raise ValueError(f"{path} is an input; choose another output, or pass --overwrite to write there")


def load_batches(
    tasks: Iterable[FileTask],
    load: Callable[[FileTask], LoadedTask],
    size: int,
    fail: Callable[[FileTask, Exception], None],
) -> Iterator[list[LoadedTask]]:
    """Read files as they are needed, `size` at a time. Those that cannot be used go to `fail`."""
    batch: list[LoadedTask] = []
    for task in tasks:
        try:
            batch.append(load(task))
        except (OSError, ValueError) as error:
            fail(task, error)
        if len(batch) == size or sum(job.hole.size for job in batch) >= BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def fill_batch(
    batch: list[LoadedTask],
    fill: Callable[[list[LoadedTask]], list[Photo]],
    fail: Callable[[FileTask, Exception], None],
) -> Iterator[LoadedTask]:
    """Fill and save a batch, yielding each job that is written. If the batch fails, its photos are tried singly."""
    try:
        results = fill(batch)
    except FloatingPointError as error:  # any other error is about the options, and would recur for every photo
        if len(batch) == 1:
            fail(batch[0].task, error)
        else:
            for job in batch:
                yield from fill_batch([job], fill, fail)
        return
    for job, result in zip(batch, results, strict=True):
        try:
            result.save(job.output)
        except (OSError, ValueError) as error:
            fail(job.task, error)
        else:
            yield job


def _name_masks(folder: Path, photos: list[Path]) -> dict[Path, str]:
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


def _read_prompts(table: Path, folder: Path) -> _ByName[str]:
    """A table may name photos with their folders. Where it covers several, the rows for this folder count."""
    rows = [(PurePosixPath(name), text) for name, text in read_captions(table).items()]
    here = [(name, text) for name, text in rows if name.parent.name in ("", folder.resolve().name)]
    return _ByName(((name.name, text) for name, text in here or rows), "prompt", table)


def _result_names(photos: list[Path], suffix: str) -> dict[Path, str]:
    """cat.jpg gives cat.png. Beside a cat.heic, they give cat.jpg.png and cat.heic.png."""
    stems = Counter(photo.stem.casefold() for photo in photos)
    return {photo: (photo.stem if stems[photo.stem.casefold()] == 1 else photo.name) + suffix for photo in photos}
