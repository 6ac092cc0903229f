"""Reading files from a place that is a folder or a Hub repo."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ftfy import guess_bytes
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError

_DOWNLOAD_OPTIONS = ("revision", "cache_dir", "token", "local_files_only", "force_download")


def folder_or_repo_id(source: str | os.PathLike[str]) -> str:
    """diffusers would look for a mistyped path on the Hub, and then blame the connection."""
    name = os.fspath(source)
    if not Path(name).is_dir() and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise FileNotFoundError(f"{name} is neither a folder nor a Hub repo id such as owner/name.")
    return name


def download_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a loader's `options` that every download of the Hub's client takes."""
    return {key: options[key] for key in _DOWNLOAD_OPTIONS if options.get(key) is not None}


def fetch_file(source: str, file: str, subfolder: str | None = None, **download: Any) -> Path | None:
    """A file of a folder or a Hub repo, if it has one."""
    if Path(source).is_dir():
        path = Path(source, subfolder or "", file)
        return path if path.is_file() else None
    with suppress(EntryNotFoundError):
        return Path(hf_hub_download(source, file, subfolder=subfolder, **download))
    return None


def read_text(source: str, file: str, subfolder: str | None = None, **download: Any) -> str | None:
    """As `fetch_file`, in whichever encoding an editor left it."""
    path = fetch_file(source, file, subfolder, **download)
    return guess_bytes(path.read_bytes())[0].lstrip("\ufeff").replace("\r\n", "\n") if path else None
