"""What a GPU, and the machine around it, can run."""

import sysconfig
from functools import cache
from importlib.util import find_spec
from os import environ
from pathlib import Path
from shutil import which

import torch


def is_ampere_or_later(device: torch.device) -> bool:
    return device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) >= (8, 0)


def triton_runs_on(device: torch.device) -> bool:
    """Our kernels and `torch.compile` both need Triton on a GPU, and it needs one from Volta on."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (7, 0) and _triton_can_build()


@cache
def _triton_can_build() -> bool:
    """It is absent on Windows, and builds its launcher with a C compiler."""
    headers = Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists()
    return bool(find_spec("triton") and headers and (environ.get("CC") or which("gcc") or which("clang")))
