"""Writing that happens wholly or not at all."""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

SCRATCH_PREFIX = ".partial-"
LOCK, DRAFTS = "lock", "drafts"  # what a scratch folder holds


@contextmanager
def staged(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a hidden path at which to write a file or a folder; it becomes `destination` if the block succeeds.

    An existing file is replaced, and hands on its permissions; new files get the umask's. An existing folder must be
    empty. It stays in place and is filled, since a mount point, or any folder on Windows, cannot be replaced.
    """
    destination = Path(destination)
    if destination.is_char_device() or destination.is_fifo():  # such as /dev/stdout, which must not be replaced
        yield destination
        return
    destination = destination.resolve()
    _check_replaceable(destination)
    into_folder = destination.is_dir()
    with scratch_folder(destination if into_folder else destination.parent) as drafts:
        draft = drafts / destination.name
        yield draft
        _finish_files(draft, mode=drafts.stat().st_mode & 0o666)  # reads the umask without setting it
        _check_replaceable(destination)
        if into_folder:
            _move_contents(draft, destination)
        else:
            _inherit_permissions(draft, destination)
            draft.replace(destination)


def is_occupied(path: Path) -> bool:
    """Whether anything but an empty folder is there, so that a new folder cannot take its place."""
    if not path.is_dir():
        return path.exists()
    # The root of a new ext4 volume holds lost+found.
    return any(not entry.name.startswith(SCRATCH_PREFIX) and entry.name != "lost+found" for entry in path.iterdir())


def remove_abandoned_drafts(folder: Path) -> None:
    """Delete what killed writers left in `folder`. A writer that is alive holds its lock."""
    for drafts in list(folder.glob(f"{SCRATCH_PREFIX}*/{DRAFTS}")):
        with suppress(OSError):  # locked, or another user's
            with FileLock(drafts.with_name(LOCK), timeout=0):
                pass
            shutil.rmtree(drafts.parent)


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """An empty, private folder inside `folder`, and so on the same volume."""
    folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned_drafts(folder)
    scratch = folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex[:12]}"
    scratch.mkdir()  # not by tempfile, whose owner-only access list would follow the result on Windows
    try:
        with FileLock(scratch / LOCK):
            (scratch / DRAFTS).mkdir()  # only now, or it could be taken for abandoned
            _set_mode(scratch, 0o700)
            yield scratch / DRAFTS
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _check_replaceable(destination: Path) -> None:
    if destination.is_dir() and is_occupied(destination):
        raise FileExistsError(errno.ENOTEMPTY, "a folder that is not empty is in the way", str(destination))
    if destination.exists() and not os.access(destination, os.W_OK):  # a rename would not ask
        raise PermissionError(errno.EACCES, "it is write-protected", str(destination))


def _finish_files(draft: Path, mode: int) -> None:
    for path in [draft, *draft.rglob("*")]:
        if path.is_file() and not path.is_symlink():
            _set_mode(path, mode)  # safetensors writes for the owner alone
            with path.open("r+b") as file:
                os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file


def _set_mode(path: Path, mode: int) -> None:
    with suppress(OSError):  # memory cards and some network shares have no modes
        path.chmod(mode)


def _inherit_permissions(draft: Path, destination: Path) -> None:
    if not destination.is_file():
        return
    old = destination.stat()
    if hasattr(os, "chown"):
        for owner in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):  # only root may give a file away
                os.chown(draft, *owner)
    _set_mode(draft, stat.S_IMODE(old.st_mode))


def _move_contents(draft: Path, destination: Path) -> None:
    if not draft.is_dir():
        raise IsADirectoryError(errno.EISDIR, "a folder is in the way", str(destination))
    with ExitStack() as undo:
        # Files last: an index such as model_index.json then vouches for the folders beside it.
        for entry in sorted(draft.iterdir(), key=Path.is_file):
            undo.callback(entry.rename(destination / entry.name).rename, entry)
        undo.pop_all()
