"""What the inpaint command is to do: each photo with its hole, its prompt and the path of its result."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..photos import Photo, extend_canvas, read_mask, read_photo
from .ledger import Ledger, checksum, file_checksum
from .matching import ByName, list_images, name_masks, read_prompts, result_stems
from .selecting import Selection

Failures = dict[Path, str]  # a photo, and what went wrong with it


@dataclass(frozen=True)
class Preparation:
    """What is done to every photo and mask. `extend` is left, top, right and bottom; masks are for the photo before."""

    extend: tuple[int, int, int, int]
    mask_grow: int
    invert_mask: bool
    strip_metadata: bool


@dataclass(frozen=True)
class FileTask:
    """One photo to fill. With `any_format`, a photo that PNG cannot hold goes to TIFF in place of `output`."""

    image: Path
    mask: Path | None
    prompt: str
    output: Path
    preparation: Preparation
    any_format: bool = False
    selection: Selection | None = None  # in place of a mask

    @property
    def outputs(self) -> tuple[Path, ...]:
        return (self.output, self.output.with_suffix(".tif")) if self.any_format else (self.output,)

    def find_hole(self, photo: Photo) -> np.ndarray:
        """bool (H, W), before any extension. `checksum` must cover whatever this depends on."""
        source = self.selection.find_hole(photo) if self.selection else self.mask
        if source is None:
            return np.zeros(photo.pixels.shape[:2], bool)
        return read_mask(source, photo, self.preparation.mask_grow, self.preparation.invert_mask)

    def checksum(self) -> str:
        """Of what is asked of the photo."""
        hole = self.selection.settings if self.selection else self.mask and file_checksum(self.mask)
        return checksum(hole, self.prompt, vars(self.preparation))

    def load(self) -> "LoadedTask":
        """Read and check the files."""
        photo = read_photo(self.image)
        hole = self.find_hole(photo)
        share = np.count_nonzero(hole) / hole.size
        if any(self.preparation.extend):
            photo, hole = extend_canvas(photo, *self.preparation.extend, mask_image=hole)
        if self.preparation.strip_metadata:
            photo = photo.without_metadata()
        output = self.outputs[-1] if photo.needs_tiff else self.output
        photo.check_format(output)
        return LoadedTask(self, photo, hole, share, output)


@dataclass(frozen=True)
class LoadedTask:
    task: FileTask
    photo: Photo
    hole: np.ndarray
    share: float  # of the photo as it was, that is repainted
    output: Path

    @property
    def remark(self) -> str | None:
        """What its user may not have meant."""
        if self.share > 0.5:
            advice = "leave out" if self.task.preparation.invert_mask else "pass"
            return f"{self.share:.0%} of the photo is repainted; for the other part, {advice} --invert-mask"
        return None if self.hole.any() else "the mask is empty, so the photo is unchanged"


def plan_tasks(
    images: Path,
    masks: Path | None,
    prompts: str | Path,
    output: Path,
    preparation: Preparation,
    *,
    into_folder: bool,
    suffix: str | None = None,
) -> tuple[list[FileTask], Failures]:
    """Match a photo or a folder of photos with masks, prompts (one, or a table's path) and the results' paths.

    With `into_folder`, results go into `output`, named as their photos, with `suffix` (by default a lossless one).
    """
    photos = list_images(images) if images.is_dir() else [images]
    mask_names = name_masks(masks, photos) if masks and masks.is_dir() else {}
    if images.is_dir():
        not_photos = {path.resolve() for path in [*mask_names, masks, *_earlier_results(photos, output)] if path}
        photos = [path for path in photos if path.resolve() not in not_photos]
    if not photos:
        raise ValueError(f"{images} holds no photos (subfolders are not searched)")
    named_masks = ((name, path) for path, name in mask_names.items())
    mask_of = ByName(named_masks, photos, "mask", masks) if masks and masks.is_dir() else None
    prompt_of = None if isinstance(prompts, str) else read_prompts(prompts, photos)

    stems = result_stems(photos)
    tasks, failures = [], {}
    for photo in photos:
        try:
            mask = mask_of[photo] if mask_of else masks
            prompt = prompt_of[photo] if prompt_of else str(prompts)
        except ValueError as error:
            failures[photo] = str(error)
            continue
        result = output / f"{stems[photo]}.{suffix or 'png'}" if into_folder else output
        tasks.append(FileTask(photo, mask, prompt, result, preparation, any_format=into_folder and suffix is None))
    return _spare_others_inputs(tasks, photos, failures), failures


def check_inputs_are_safe(tasks: list[FileTask], output: Path, inputs: list[Path]) -> None:
    """Raise if a result would replace one of `inputs` or an image in one, under whatever name or link."""
    images = [path for folder in inputs if folder.is_dir() for path in list_images(folder)]
    protected = {_identity(path) for path in [*inputs, *images]} - {None}
    # An input folder is refused too: results would mingle with the photos or masks.
    for path in [output, *(result for task in tasks for result in task.outputs)]:
        if _identity(path) in protected:
            raise ValueError(f"{path} is an input; choose another output, or pass --overwrite to write there")


def _earlier_results(files: list[Path], output: Path) -> list[Path]:
    """Those that a run into the photos' own folder made from another file there."""
    if not files or _identity(output) != _identity(files[0].parent):
        return []
    ledger, places = Ledger(output), {checksum(path.resolve()): path for path in files}
    return [path for path in files if (origin := ledger.origin_of(path)) and places.get(origin.place, path) != path]


def _spare_others_inputs(tasks: list[FileTask], photos: list[Path], failures: Failures) -> list[FileTask]:
    """A result may take the place of its own photo, and never that of another photo or of a mask that is shared."""
    readers: dict[tuple[int, int] | None, set[Path]] = {}
    for path, photo in [*zip(photos, photos, strict=True), *((task.mask, task.image) for task in tasks if task.mask)]:
        readers.setdefault(_identity(path), set()).add(photo)
    readers.pop(None, None)
    for task in tasks:
        for result in task.outputs:
            if readers.get(_identity(result), set()) - {task.image}:
                failures[task.image] = f"its result would replace {result}, which is an input for another photo"
    return [task for task in tasks if task.image not in failures]


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of a file; None if there is no file."""
    return ((status := path.stat()).st_dev, status.st_ino) if path.exists() else None
