"""NÜWA-LIP text-guided inpainting for diffusers.

Names are imported on first use, so that the command line answers without waiting for torch.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .hub.open_clip import load_open_clip
    from .models import DFVQGANModel, MPS2SModel
    from .photos import Photo, extend_canvas
    from .pipeline import NuwaLipInpaintPipeline, NuwaLipPipelineOutput
    from .selection import Selector

__all__ = [
    "STARTER",
    "DFVQGANModel",
    "MPS2SModel",
    "NuwaLipInpaintPipeline",
    "NuwaLipPipelineOutput",
    "Photo",
    "Selector",
    "extend_canvas",
    "load_open_clip",
]

STARTER = str(Path(__file__).with_name("starter"))
"""The folder of the bundled pipeline: a small model, not the paper's, for non-commercial research use."""

_HOMES = {
    "DFVQGANModel": ".models",
    "MPS2SModel": ".models",
    "NuwaLipInpaintPipeline": ".pipeline",
    "NuwaLipPipelineOutput": ".pipeline",
    "Photo": ".photos",
    "Selector": ".selection",
    "extend_canvas": ".photos",
    "load_open_clip": ".hub.open_clip",
    # Saved pipelines name this module as their models' library, and diffusers looks for the base class here.
    "ModelMixin": "diffusers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
